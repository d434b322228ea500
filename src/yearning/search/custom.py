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
    """

    score: Callable[[Any, list[Any]], Any]
    decode: Callable[..., Any] | None = None
    length_penalty: float = 0.0


class CustomSystem(System):
    def __init__(self, model: Custom, options: Mapping[str, Any]) -> None:
        self.model, self.options, self.width = model, options, options.get("num_beams")

    def batches(self, inputs: Any, size: int | None) -> Iterator[tuple[Sequence[int], Batch]]:
        return ((rows, _CustomBatch(self, part)) for rows, part in in_batches(inputs, size or _BATCH))

    def several(self, given: Any) -> list[Any]:
        """A list of words may be one sequence, so here it takes a set, or a list of lists, to be several."""
        is_nested = isinstance(given, list | tuple) and any(isinstance(item, list | tuple) for item in given)
        return list(map(_plain, sorted(given) if isinstance(given, set) else given if is_nested else [given]))

    def shown(self, tokens: Any) -> Any:
        return tokens

    def pieces(self, tokens: Any) -> list[str]:
        return super().pieces(tokens.split() if isinstance(tokens, str) else tokens if isinstance(tokens, list) else [])


class _CustomBatch(Batch):
    def __init__(self, system: CustomSystem, inputs: Any) -> None:
        self._model, self._options, self._inputs = system.model, system.options, inputs
        self._has_texts = False

    def decode(self, *, with_own_scores: bool) -> tuple[list[Hypothesis], None]:
        if self._model.decode is None:
            raise ValueError("There is nothing to verify. Give `Custom` a `decode` function, or give `outputs=`.")
        count = count_of(self._inputs)
        outputs = _one_each(self._model.decode(self._inputs, **self._options), count, "decode")
        self._has_texts = isinstance(outputs[0], str)
        return self.score(range(count), outputs), None

    def score(self, places: Sequence[int], sequences: Sequence[Any]) -> list[Hypothesis]:
        scores = self._model.score(rows_of(self._inputs, list(places)), list(sequences))
        self.is_half_precision |= isinstance(scores, Tensor) and scores.element_size() < 4
        return list(map(self._hypothesis, sequences, _one_each(scores, len(sequences), "score")))

    def reference(self, place: int, given: Any) -> Reference:
        if self._has_texts and isinstance(given, list):
            raise TypeError(f"The outputs are texts, but a reference is {given!r:.60}. Give several texts as a set.")
        return Reference(given, [given])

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


def _plain(value: Any) -> Any:
    return (
        value.tolist() if isinstance(value, Tensor | np.ndarray) else list(value) if isinstance(value, tuple) else value
    )
