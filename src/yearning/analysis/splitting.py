"""Seeded splits of a dataset."""

from collections.abc import Sized
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, Subset

from yearning.analysis.arrays import Array, codes, per_example
from yearning.analysis.ordering import balanced_order


class Part[Example](Subset[Example]):
    """A `Subset` that remembers its examples' groups, so that intervals respect them unasked."""

    def __init__(self, dataset: Dataset[Example], indices: Array, groups: Array | None) -> None:
        super().__init__(dataset, indices.tolist())
        self.groups = None if groups is None else groups[indices]


def hold_out[Example](
    dataset: Dataset[Example], size: int | float, *, stratify: Any = None, groups: Any = None, seed: int = 0
) -> tuple[Part[Example], Part[Example]]:
    """Split a dataset into `(rest, held)`. The split depends on `seed` alone, so every rank gets the same.

    Args:
        dataset: anything with a length and integer indexing.
        size: how much to hold out: a count, or a fraction below 1.
        stratify: a label for each example; both parts keep the labels' proportions.
        groups: a group for each example; no group is divided, so `size` is met as nearly as groups allow.
        seed: chooses the split.

    >>> train, train_dev = hold_out(range(100), 0.1)
    >>> len(train), len(train_dev)
    (90, 10)
    """
    if (
        isinstance(dataset, IterableDataset)
        or hasattr(dataset, "iloc")
        or not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__"))
    ):
        raise TypeError(
            f"`hold_out` needs a dataset with a length and indexing, not a {type(dataset).__name__}. "
            "For a DataLoader, pass its `.dataset`; make a DataFrame a dataset first; split "
            "a stream where it is stored."
        )
    total = len(dataset)
    count = _count(size, total)
    if groups is not None:
        groups = per_example(groups, "groups", total)
    elif isinstance(dataset, Part):
        groups = dataset.groups
    unit = np.arange(total) if groups is None else codes(groups)
    if unit.max() == 0:
        raise ValueError("`groups` has one distinct value, so nothing can be held out. Give two or more.")
    labels = np.zeros(total, int) if stratify is None else codes(per_example(stratify, "stratify", total))

    order = balanced_order(unit, labels, np.random.default_rng(seed))
    taken = np.cumsum(np.bincount(unit)[order])[:-1]
    is_held = np.isin(unit, order[: np.abs(taken - count).argmin() + 1])
    return Part(dataset, np.flatnonzero(~is_held), groups), Part(dataset, np.flatnonzero(is_held), groups)


def _count(size: int | float, total: int) -> int:
    if isinstance(size, bool) or not isinstance(size, Real) or not (isinstance(size, Integral) or 0 < size < 1):
        raise ValueError(f"`size` is {size!r}. Give a whole count, or a fraction such as 0.1 for 10%.")
    count = int(size) if isinstance(size, Integral) else round(size * total)
    if not 0 < count < total:
        raise ValueError(
            f"`size={size}` holds out {count:,} of {total:,} examples, which leaves one part empty. "
            "Choose a size that leaves examples in both."
        )
    return count
