"""Where examples are stored, seen through `Subset` and `ConcatDataset`, to tell when two splits share some."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from yearning.analysis.arrays import Array, to_numpy

Indices = Array | range  # a range stands for a whole dataset, which may be too long to list
Origins = list[tuple[Hashable, Indices]]


def origins(dataset: Any, indices: Indices) -> Origins:
    if not len(indices):
        return []
    if isinstance(dataset, Subset):
        return origins(dataset.dataset, through(dataset, indices))
    if isinstance(dataset, ConcatDataset):
        starts = [0, *dataset.cumulative_sizes]
        parts = zip(dataset.datasets, starts, starts[1:], strict=False)
        return [found for part, start, stop in parts for found in origins(part, _within(indices, start, stop))]
    if _is_plain(dataset, TensorDataset) and all(tensor.stride(0) for tensor in dataset.tensors):
        # Slices of one tensor are the same examples, whichever TensorDataset holds them.
        first = dataset.tensors[0].storage_offset() // dataset.tensors[0].stride(0)
        memory = tuple(
            (tensor.data_ptr() - first * tensor.stride(0) * tensor.element_size(), tensor.stride())
            for tensor in dataset.tensors
        )
        return [(memory, _within(indices, -first, len(dataset)))]
    return [(id(dataset), indices)]


def count_shared(held: Origins, trained: Origins) -> int:
    """How many of the `held` examples are among the `trained` ones."""
    count = 0
    for store, indices in held:
        rows = as_array(indices)
        is_shared = np.zeros(len(rows), bool)
        for other in (other for other_store, other in trained if other_store == store):
            is_range = isinstance(other, range)
            is_shared |= (rows >= other[0]) & (rows <= other[-1]) if is_range else np.isin(rows, other)
        count += int(is_shared.sum())
    return count


def backing_tensors(dataset: Any, indices: Array) -> tuple[tuple[Tensor, ...], Array] | None:
    """The tensors and rows that hold these examples, if a batch is just those rows of each tensor."""
    while _is_plain(dataset, Subset):
        dataset, indices = dataset.dataset, through(dataset, indices)
    return (dataset.tensors, indices) if _is_plain(dataset, TensorDataset) else None


def as_array(indices: Indices) -> Array:
    return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices


def through(subset: Subset[Any], indices: Indices) -> Array:
    rows = to_numpy(subset.indices).astype(np.int64)[as_array(indices)]
    return np.asarray(rows % len(subset.dataset))  # type: ignore[arg-type]


def _within(indices: Indices, start: int, stop: int) -> Indices:
    """Those from `start` up to `stop`, counted from `start`."""
    if isinstance(indices, range):
        return range(max(indices.start, start) - start, min(indices.stop, stop) - start)
    return np.asarray(indices[(indices >= start) & (indices < stop)] - start)


def _is_plain(dataset: Any, kind: type) -> bool:
    methods = ("__getitem__", "__getitems__")
    return all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods)
