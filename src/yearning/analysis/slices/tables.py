"""Counting the examples and errors of every condition, and every pair of them, in one pass."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.slices.columns import Column

_CHUNK_ROWS = 2**16
_MOST_PAIR_CELLS = 8_000_000
_MOST_PAIRED_BINS = 1_000


class Block(NamedTuple):
    """The conditions on one column, or on two."""

    columns: tuple[int, ...]
    rows: Array  # with an axis for each column's conditions
    wrong: Array


class Tables:
    """A histogram over the bins of each column and each pair. A condition's counts are a difference of its sums."""

    def __init__(self, columns: Sequence[Column], chances: Array, *, pairs: bool) -> None:
        self._columns, self._chances = columns, chances
        self._bins = [column.binned() for column in columns]
        self._sizes = [len(column.bins) for column in columns]
        self._paired = self._paired_sizes() if pairs else []
        self._pairs = list(itertools.combinations(range(len(self._paired)), 2))
        self._counts: dict[tuple[int, ...], Array] = {
            (one,): np.zeros((2, size)) for one, size in enumerate(self._sizes)
        }
        self._counts |= {(a, b): np.zeros((2, self._paired[a] * self._paired[b])) for a, b in self._pairs}

    def count(self, rows: Array, sign: int = 1) -> None:
        """Add these examples, or with `sign` -1 take them out again."""
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            is_wrong = self._chances[chunk] > 0
            chunk = np.concatenate([chunk[is_wrong], chunk[~is_wrong]])  # so that the errors are a prefix
            chances = self._chances[chunk[: np.count_nonzero(is_wrong)]]
            for key, cells in self._cells([bins[chunk] for bins in self._bins]):
                counts = self._counts[key]
                counts[0] += sign * np.bincount(cells, minlength=counts.shape[1])
                counts[1] += sign * np.bincount(cells[: len(chances)], chances, counts.shape[1])

    def blocks(self, depth: int) -> Iterator[Block]:
        for key, counts in self._counts.items():
            if len(key) == depth:
                sizes = [(self._sizes if depth == 1 else self._paired)[column] for column in key]
                sums = counts.reshape(2, *sizes)
                for axis, column in enumerate(key, 1):
                    sums = self._by_condition(sums, column, axis)
                yield Block(key, *sums)

    def within(self, rows: Array, column: int) -> Block:
        """The conditions on one column, among these examples alone."""
        bins, size = self._bins[column][rows], self._sizes[column]
        counts = np.array([np.bincount(bins, minlength=size), np.bincount(bins, self._chances[rows], size)])
        return Block((column,), *self._by_condition(counts, column, 1))

    def _by_condition(self, counts: Array, column: int, axis: int) -> Array:
        if not self._columns[column].is_ordered:
            return counts.take(np.arange(counts.shape[axis] - 1), axis)
        starts, stops = self._columns[column].spans.T
        sums = counts.cumsum(axis)
        return np.asarray(sums.take(stops - 1, axis) - (sums - counts).take(starts, axis))

    def _cells(self, bins: list[Array]) -> Iterator[tuple[tuple[int, ...], Array]]:
        for column, values in enumerate(bins):
            yield (column,), values
        capped = [
            values if size == whole else np.minimum(values, size - 1)
            for values, size, whole in zip(bins, self._paired, self._sizes, strict=False)
        ]
        for second, size in enumerate(self._paired):
            for first in range(second):
                cells = np.multiply(
                    capped[first], size, dtype=np.min_scalar_type(self._paired[first] * size), casting="unsafe"
                )
                yield (first, second), (cells + capped[second]).astype(np.intp)

    def _paired_sizes(self) -> list[int]:
        """In pairs, a column of very many categories is cut to its commonest."""
        most = _MOST_PAIRED_BINS
        while True:
            sizes = [
                size if column.is_ordered else min(size, most)
                for column, size in zip(self._columns, self._sizes, strict=True)
            ]
            if (sum(sizes) ** 2 - sum(size**2 for size in sizes)) / 2 <= _MOST_PAIR_CELLS or most < 10:
                return sizes
            most = most * 3 // 4
