"""Checking that a collate function keeps the examples it is given, in their order."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import default_collate

from yearning._runtime.data.batches import digest, leaves, lengths, rotated, row_digests, shape


class Surveyed(NamedTuple):
    data: Any
    rows: int
    hashes: list[int]
    keeps_order: bool


@dataclass(frozen=True)
class Surveyor:
    """A collate function that also hashes the examples. It runs in the loader's workers."""

    collate: Callable[[list[Any]], Any]

    def __call__(self, examples: list[Any]) -> Surveyed:
        count = len(examples)
        if self.collate is default_collate:
            batch = default_collate(examples)
            return Surveyed(batch, count, row_digests(list(leaves(batch)), count).tolist(), keeps_order=True)
        hashes = [digest(example) for example in examples]
        if len(set(hashes)) == 1:
            return Surveyed(self.collate(examples), count, hashes, keeps_order=True)
        turned = self.collate([copy.copy(example) for example in rotated(examples)])
        batch = self.collate(examples)
        if any(_is_rotation(*pair, count) for pair in zip(leaves(batch), leaves(turned), strict=False)):
            return Surveyed(batch, count, hashes, keeps_order=True)
        sizes = set(lengths(batch))
        dropped_some = len(sizes) == 1 and not all(count in shape(leaf)[:2] for leaf in leaves(batch) if shape(leaf))
        return Surveyed(batch, sizes.pop() if dropped_some else count, hashes, keeps_order=False)


def _is_rotation(before: Any, after: Any, rows: int) -> bool:
    axes = [axis for axis, size in enumerate(shape(before)[:2]) if size == rows]
    target = digest(after) if axes else None
    return any(digest(rotated(before, axis)) == target for axis in axes) and digest(before) != target
