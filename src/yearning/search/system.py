"""A decoder and its objective, as verification needs them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from yearning.search.space import Hypothesis, Space


class Reference(NamedTuple):
    """`spellings`: the ways in which the decoder could emit it. If there is none, `bar` says why."""

    shown: Any
    spellings: list[Any]
    bar: str | None = None


class Batch(ABC):
    """Some inputs, made ready for decoding and scoring."""

    space: Space | None = None  # for exact search
    is_half_precision = False

    @abstractmethod
    def decode(self, *, with_own_scores: bool) -> tuple[list[Hypothesis], list[float] | None]:
        """The outputs; and, if they are asked for and the decoder has such, the scores that it gave them itself."""

    @abstractmethod
    def score(self, places: Sequence[int], sequences: Sequence[Any]) -> list[Hypothesis]: ...

    @abstractmethod
    def reference(self, place: int, given: Any) -> Reference: ...

    def split(self, references: list[Any]) -> list[Any]:
        """For references that only the outputs show to be several."""
        return references


class System(ABC):
    """It is made for one set of the decoder's options."""

    width: int | None = None  # of the beam

    @abstractmethod
    def batches(self, inputs: Any, size: int | None) -> Iterator[tuple[Sequence[int], Batch]]:
        """Each batch, after the numbers of its inputs."""

    @abstractmethod
    def shown(self, tokens: Any) -> Any:
        """A sequence as the user reads it and `is_correct` gets it: text if possible, with no markers."""

    def pieces(self, tokens: Any) -> list[str]:
        return list(map(str, tokens))

    def shown_input(self, item: Any) -> str:
        if isinstance(item, Mapping):
            return self.shown_input(next(iter(item.values())))
        if isinstance(item, Tensor | np.ndarray):
            is_ids = item.ndim == 1 and np.asarray(item[:1].tolist()).dtype.kind == "i"
            return str(item.tolist()) if is_ids else f"values of shape {tuple(item.shape)}"
        return str(item)

    def examples(self, inputs: Any) -> Any:
        """The inputs in the form that `batches` takes. Raises for bad ones."""
        return inputs

    def outputs(self, inputs: Any, outputs: Any) -> Any:
        """Those that the user has already, as the decoder's own part of each."""
        return outputs

    def several(self, given: Any) -> list[Any]:
        """The references of one input."""
        given = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
        is_several = isinstance(given, list | tuple | set) and any(
            isinstance(item, str) or np.ndim(item) for item in given
        )
        return (sorted(given) if isinstance(given, set) else list(given)) if is_several else [given]

    def is_empty(self, reference: Any) -> bool:
        return reference is None or (hasattr(reference, "__len__") and not len(_stripped(reference)))


def count_of(inputs: Any) -> int:
    if isinstance(inputs, str) or not hasattr(inputs, "__len__"):
        raise TypeError(f"Give lists, with an item for each example, not a {type(inputs).__name__}.")
    if isinstance(inputs, Mapping) or _is_fields(inputs):
        return count_of(next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs[0])
    return len(inputs)


def rows_of(inputs: Any, rows: Any) -> Any:
    """Some examples, in the structure that they all have; or, for one number, that example."""
    if isinstance(inputs, Mapping):
        return {name: rows_of(part, rows) for name, part in inputs.items()}
    if _is_fields(inputs):
        return tuple(rows_of(part, rows) for part in inputs)
    if isinstance(inputs, Tensor | np.ndarray) or isinstance(rows, int):
        return inputs[rows]
    return [inputs[row] for row in rows]


def in_batches(inputs: Any, size: int) -> Iterator[tuple[Sequence[int], Any]]:
    order = list(range(count_of(inputs)))
    if isinstance(inputs, list) and all(isinstance(item, str | list) for item in inputs):
        order.sort(key=lambda row: len(inputs[row]))
    for start in range(0, len(order), size):
        yield order[start : start + size], rows_of(inputs, order[start : start + size])


def _is_fields(inputs: Any) -> bool:
    """A tuple of tensors is one batch's fields, such as (tokens, lengths). A list of them is examples."""
    return isinstance(inputs, tuple) and bool(inputs) and all(isinstance(part, Tensor) for part in inputs)


def _stripped(reference: Any) -> Any:
    return reference.strip() if isinstance(reference, str) else reference
