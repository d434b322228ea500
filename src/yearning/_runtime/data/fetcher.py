"""Reading examples of an indexed dataset, in the fastest way that gives what the user's loader would."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from yearning._runtime.data.batches import copied, digest, row_digests
from yearning._runtime.data.collation import Surveyed, Surveyor
from yearning._runtime.data.origins import backing_tensors
from yearning._runtime.data.recipe import Recipe
from yearning._runtime.isolation import undisturbed
from yearning.analysis.arrays import Array

_RANDOMNESS_CHECKS = 128  # finds a transform that fires on 3% of examples 999 times in 1,000
_COLLATE_CHECKS = 8
_CHUNK_BYTES = 2**22


class Fetcher:
    """Takes positions in `indices`. Call its methods inside `with fetcher.undisturbed()`."""

    def __init__(self, dataset: Any, indices: Array, recipe: Recipe) -> None:
        self._dataset, self._indices, self._recipe = dataset, indices, recipe
        self._tensors = backing_tensors(dataset, indices) if recipe.collate is default_collate else None
        self._needs_workers = False

    @property
    def row_bytes(self) -> int | None:
        """The size of an example, if batches are cut straight out of tensors."""
        return max(sum(tensor[0].nbytes for tensor in self._tensors[0]), 1) if self._tensors else None

    def undisturbed(self) -> AbstractContextManager[None]:
        return undisturbed() if self._tensors else undisturbed(self._dataset, self._recipe.collate)

    def batches(self, groups: Sequence[Array]) -> Iterable[Any]:
        if self._tensors:
            return map(self._cut, groups)
        return self._load(groups, self._recipe.collate, in_workers=True)

    def surveyed(self, groups: Sequence[Array], *, in_workers: bool = False) -> Iterable[Surveyed]:
        return self._load(groups, Surveyor(self._recipe.collate), in_workers=in_workers)

    def examples(self, positions: Array) -> list[Any]:
        """As the dataset gives them."""
        return [copied(batch[0]) for batch in self._load(list(positions[:, None]), list, in_workers=False)]

    def hashes(self, positions: Array) -> Array:
        step = max(_CHUNK_BYTES // self.row_bytes, 1) if self.row_bytes else self._recipe.batch_size
        groups = [positions[start : start + step] for start in range(0, len(positions), step)]
        if self._tensors:
            parts = [row_digests(self._cut(group), len(group)) for group in groups]
        else:
            parts = [np.array(surveyed.hashes, np.uint64) for surveyed in self.surveyed(groups)]
        return np.concatenate([np.empty(0, np.uint64), *parts])

    def find_where_it_can_be_read(self) -> None:
        """A few examples are quicker to read here than in workers, but some datasets open only there."""
        try:
            list(self._load([np.zeros(1, int)], len, in_workers=False))
        except Exception:
            if not self._recipe.workers.get("num_workers"):
                raise
            self._needs_workers = True

    def examples_are_random(self) -> bool:
        if self._tensors:
            return False
        twice = np.resize(self.spread(_RANDOMNESS_CHECKS), _RANDOMNESS_CHECKS).repeat(2)
        digests = iter(self._load(list(twice[:, None]), digest, in_workers=False))
        return any(first != next(digests) for first in digests)

    def collation_is_random(self) -> bool:
        if self._recipe.collate is default_collate:
            return False
        groups = [self.spread(self._recipe.batch_size)] * _COLLATE_CHECKS
        return len(set(map(digest, self._load(groups, self._recipe.collate, in_workers=False)))) > 1

    def spread(self, count: int, seed: int = 0) -> Array:
        """Positions from all over the split, which may be sorted by label or have a period."""
        total = len(self._indices)
        return np.random.default_rng(seed).choice(total, min(count, total), replace=False)

    def _cut(self, positions: Array) -> list[torch.Tensor]:
        assert self._tensors
        tensors, rows = self._tensors[0], torch.from_numpy(self._tensors[1][positions])
        return [tensor.index_select(0, rows.to(tensor.device)) for tensor in tensors]

    def _load(self, groups: Sequence[Array], collate: Callable[[Any], Any], *, in_workers: bool) -> Iterable[Any]:
        if not groups:
            return ()
        workers = self._recipe.workers if in_workers or self._needs_workers else {}
        batches = [self._indices[group].tolist() for group in groups]
        return DataLoader(self._dataset, batch_sampler=batches, collate_fn=collate, **workers)


def dataset_of(source: Any) -> Any:
    return source.dataset if isinstance(source, DataLoader) else source


def examples_by_index(source: Any, ids: Array) -> list[Any]:
    if not len(ids):
        return []
    fetcher = Fetcher(dataset_of(source), ids, Recipe.of(source))
    with fetcher.undisturbed():
        fetcher.find_where_it_can_be_read()
        return fetcher.examples(np.arange(len(ids)))
