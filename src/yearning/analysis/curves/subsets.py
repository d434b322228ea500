"""Nested subsets of the training examples."""

from dataclasses import dataclass

import numpy as np

from yearning.analysis.arrays import Array, codes
from yearning.analysis.ordering import balanced_order


@dataclass(frozen=True, eq=False)
class Pool:
    """The examples to choose from: their indices in the dataset, and their classes and groups if they have any."""

    indices: Array
    labels: Array | None = None
    groups: Array | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def classes(self) -> int:
        return 0 if self.labels is None else int(codes(self.labels).max()) + 1

    def subset(self, size: int, seed: int, repeat: int) -> Array:
        """A prefix of one order for each seed and repeat, so subsets are nested whichever sizes are asked for.

        It has every class, in their proportions, and whole groups: as near to `size` examples as they allow.
        """
        unit = np.arange(len(self)) if self.groups is None else codes(self.groups)
        labels = np.zeros(len(self), int) if self.labels is None else codes(self.labels)
        order = balanced_order(unit, labels, np.random.default_rng([seed, repeat]))
        places = np.argsort(order)[unit]
        earliest = np.full(labels.max() + 1, len(order))
        np.minimum.at(earliest, labels, places)
        brings_a_class = np.isin(np.arange(len(order)), earliest)
        order = np.concatenate([order[brings_a_class], order[~brings_a_class]])
        nearest = np.abs(np.cumsum(np.bincount(unit)[order]) - size).argmin() + 1
        return np.asarray(self.indices[np.isin(unit, order[: max(nearest, brings_a_class.sum())])])
