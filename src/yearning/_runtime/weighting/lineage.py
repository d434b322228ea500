"""Matching what was given for one dataset to the subsets and concatenations that are made of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, Subset

from yearning._runtime.data.origins import through
from yearning._runtime.data.recipe import is_indexed
from yearning.analysis.arrays import Array


def aligned(values: Array, dataset: Any, *, is_train: bool) -> Array | None:
    """`values` for the examples of a dataset, if they were given for it, or for one that it was split from."""
    found = [
        values[rows]
        for item, rows in _lineage(dataset)
        if len(item) == len(values) and (is_train or item is not dataset)
    ]
    if any(not np.array_equal(other, found[0]) for other in found[1:]):
        raise ValueError(
            f"The dataset reorders another of as many examples, so which of the two are these {len(values):,} values "
            "for? Give them in the order of the `Subset`, and train on `ConcatDataset([subset])`."
        )
    return found[0] if found else None


class Parts:
    """The parts of the `ConcatDataset` that a training set is, or was split from."""

    def __init__(self, dataset: Any, expected: int | None) -> None:
        """`expected`: how many weights or names were given, if that is known."""
        self.parts: list[Any] = []
        if (found := _concatenation(dataset)) is not None:
            self.parts = list(found[0].datasets)
            added = _terms(found[0])
            if len(added) > len(self.parts) and expected is None:
                raise ValueError(
                    f"`a + b + c` nests its parts, so are there 2 sources or {len(added)}? Write `ConcatDataset([a, b, "
                    "c])`, or give `sources` a name for each."
                )
            self.parts = added if expected == len(added) else self.parts
        self._ends = np.cumsum([len(part) for part in self.parts])

    def __len__(self) -> int:
        return len(self.parts)

    def of(self, dataset: Any) -> Array | None:
        """The part of each example of a concatenation of these parts, of copies of them, or of subsets of them."""
        if (found := _concatenation(dataset)) is None:
            return None
        whole, rows = found
        for others in (whole.datasets, _terms(whole)):
            ends = np.cumsum([len(other) for other in others])
            places = [self._place(other) for other in others]
            if None not in places:
                return np.asarray(np.array(places)[np.searchsorted(ends, rows, side="right")])
            if np.array_equal(ends, self._ends):
                return np.asarray(np.searchsorted(ends, rows, side="right"))
        return None

    def _place(self, other: Any) -> int | None:
        """The part that shares its nearest ancestor, if only one does."""
        for ancestor in _ancestors(other):
            if kin := [n for n, part in enumerate(self.parts) if any(item is ancestor for item in _ancestors(part))]:
                return kin[0] if len(kin) == 1 else None
        return None


def _ancestors(dataset: Any) -> Iterator[Any]:
    yield dataset
    while isinstance(dataset, Subset):
        yield (dataset := dataset.dataset)


def _lineage(dataset: Any) -> Iterator[tuple[Any, Array]]:
    """The dataset and those that it is a subset of, each with the rows that its examples have there."""
    if is_indexed(dataset) and not isinstance(dataset, DataLoader):
        rows = np.arange(len(dataset))
        for item in _ancestors(dataset):
            yield item, rows
            rows = through(item, rows) if isinstance(item, Subset) else rows


def _concatenation(dataset: Any) -> tuple[Any, Array] | None:
    return next(((item, rows) for item, rows in _lineage(dataset) if isinstance(item, ConcatDataset)), None)


def _terms(whole: Any) -> list[Any]:
    """What was added up with +, which makes pairs of the sum so far and the next."""
    first, *rest = whole.datasets
    return [*_terms(first), *rest] if len(rest) == 1 and isinstance(first, ConcatDataset) else [first, *rest]
