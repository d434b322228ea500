"""Any decoder, given as two functions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from yearning.search.space import BANNED, Hypothesis, NotFiniteError
from yearning.search.system import Batch, Reference, System, count_of, in_batches, rows_of

_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class Custom:
    """A model for `verify_search`, with a search of your own. Sequences may be texts, lists, or any other values.

    Args:
        score: `(inputs, sequences)` to what the search maximises, for each pair: a number, or one for each token,
            the end token included. -inf marks a sequence that the search can't reach.
        decode: `(inputs, **generate)` to a sequence for each. Not needed with `outputs=`.
        length_penalty: scores for each token are summed, and divided by their count to this power.
        pad: what is to be taken off the end of outputs and references, if they are padded.
    """

    score: Callable[[Any, list[Any]], Any]
    decode: Callable[..., Any] | None = None
    length_penalty: float = 0.0
    pad: Any = None


class CustomSystem(System):
    def __init__(self, model: Custom, options: Mapping[str, Any]) -> None:
        self.model, self.options, self.width = model, options, options.get("num_beams")

    def batches(self, inputs: Any, size: int | None) -> Iterator[tuple[Sequence[int], Batch]]:
        return ((rows, _CustomBatch(self, part)) for rows, part in in_batches(inputs, size or _BATCH))

    def several(self, given: Any) -> list[Any]:
        given = _plain(given, self.model.pad)
        return [_plain(item, self.model.pad) for item in sorted(given, key=repr)] if isinstance(given, set) else [given]

    def shown(self, tokens: Any) -> Any:
        return tokens

    def pieces(self, tokens: Any) -> list[str]:
        return super().pieces(tokens.split() if isinstance(tokens, str) else tokens if isinstance(tokens, list) else [])


class _CustomBatch(Batch):
    def __init__(self, system: CustomSystem, inputs: Any) -> None:
        self._model, self._options, self._inputs = system.model, system.options, inputs
        self._depth: int | None = None  # of lists within lists, in the outputs

    def decode(self, *, with_own_scores: bool) -> tuple[list[Hypothesis], None]:
        if self._model.decode is None:
            raise ValueError("There is nothing to verify. Give `Custom` a `decode` function, or give `outputs=`.")
        count = count_of(self._inputs)
        outputs = _one_each(self._model.decode(self._inputs, **self._options), count, "decode")
        return self.score(range(count), [_plain(output, self._model.pad) for output in outputs]), None

    def score(self, places: Sequence[int], sequences: Sequence[Any]) -> list[Hypothesis]:
        if self._depth is None:  # the outputs are scored first
            self._depth = max(map(_depth, sequences))
        scores = self._model.score(rows_of(self._inputs, list(places)), list(sequences))
        self.is_half_precision |= isinstance(scores, Tensor) and scores.element_size() < 4
        return list(map(self._hypothesis, sequences, _one_each(scores, len(sequences), "score"), strict=True))

    def reference(self, place: int, given: Any) -> Reference:
        return Reference(given, [given])

    def split(self, references: list[Any]) -> list[Any]:
        """A list of words is one reference if the outputs are lists of words, and several if they are texts."""
        is_several = len(references) == 1 and _depth(references[0]) > (self._depth or 0)
        return [_plain(item, self._model.pad) for item in references[0]] if is_several else references

    def _hypothesis(self, sequence: Any, scores: Any) -> Hypothesis:
        each = list(map(float, scores)) if isinstance(scores, list) else []
        score = math.fsum(each) / len(each) ** self._model.length_penalty if each else float(scores)
        if math.isnan(score):
            raise NotFiniteError
        return Hypothesis(sequence, each, score, banned_by="the score" if score <= BANNED else None)


def _one_each(values: Any, count: int, function: str) -> list[Any]:
    values = _plain(values)
    if not isinstance(values, list) or len(values) != count:
        raise ValueError(
            f"`{function}` returned {values!r:.60} for {count} inputs. Return a list with an item for each."
        )
    return list(map(_plain, values))


def _plain(value: Any, pad: Any = None) -> Any:
    value = value.tolist() if isinstance(value, Tensor | np.ndarray) else value
    if not isinstance(value, list | tuple):
        return value
    items = [item.tolist() if isinstance(item, Tensor | np.generic) else item for item in value]
    while pad is not None and items and items[-1] == pad:
        items.pop()
    return items


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list | tuple) else 0
