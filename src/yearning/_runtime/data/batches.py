"""Batches of any structure: their parts, copies and content hashes."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from yearning.analysis.arrays import Array, to_numpy


class Batch(NamedTuple):
    data: Any
    rows: int
    keep: int  # fewer than `rows` if the batch was filled up for a model that needs full batches


def leaves(item: Any) -> Iterator[Any]:
    """The arrays, lists of plain values, and other single values inside a batch or an example."""
    if isinstance(item, Tensor | np.ndarray | str | bytes | Number) or is_flat_list(item):
        yield item
    elif isinstance(item, list | tuple | Mapping):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from leaves(part)
    elif hasattr(item, "__array_interface__"):
        yield np.asarray(item)
    elif dataclasses.is_dataclass(item):
        yield from leaves([getattr(item, field.name) for field in dataclasses.fields(item)])
    elif hasattr(item, "to_dict"):
        yield from leaves(item.to_dict())
    elif hasattr(item, "__dict__"):
        yield from leaves({name: part for name, part in vars(item).items() if not name.startswith("_")})
    elif item is not None and " at 0x" not in repr(item):
        yield repr(item)


def rebuilt(item: Any, change: Callable[[Any], Any]) -> Any:
    """A new batch of the same structure, with `change` applied to its arrays and lists of plain values."""
    if isinstance(item, Tensor | np.ndarray) or is_flat_list(item):
        return change(item)
    if isinstance(item, list | tuple):
        parts = [rebuilt(part, change) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if isinstance(item, MutableMapping):
        mapping = copy.copy(item)
        for key, part in item.items():
            mapping[key] = rebuilt(part, change)
        return mapping
    other = copy.deepcopy(item)
    if dataclasses.is_dataclass(item):
        for field in dataclasses.fields(item):
            object.__setattr__(other, field.name, rebuilt(getattr(item, field.name), change))
    return other


def copied(batch: Any) -> Any:
    """A copy that a step may change in place."""
    return rebuilt(batch, lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else copy.copy(leaf))


def taken(batch: Any, rows: Array, count: int) -> Any:
    """A new batch of these `rows` of one that has `count`. The examples may be on a part's second axis."""

    def take(leaf: Any) -> Any:
        if count not in shape(leaf)[:2]:
            return leaf
        if isinstance(leaf, list | tuple):
            return type(leaf)(leaf[row] for row in rows)
        return leaf[rows] if len(leaf) == count else leaf[:, rows]

    return rebuilt(batch, take)


def field_of(batch: Any, key: str | int) -> Any:
    """An item of a sequence or a mapping, or an attribute of a named tuple or a dataclass."""
    is_attribute = isinstance(key, str) and (isinstance(batch, tuple) or not hasattr(batch, "__getitem__"))
    return getattr(batch, str(key)) if is_attribute else batch[key]


def tensors_in(item: Any) -> Iterator[Tensor]:
    """Those among the arguments or results of a torch function."""
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, list | tuple):
        for part in item:
            yield from tensors_in(part)


def are_alike(batches: list[Any]) -> bool:
    """Whether batches from the default collate function differ only in their number of rows."""
    return len({tuple((type(leaf), shape(leaf)[1:]) for leaf in leaves(batch)) for batch in batches}) == 1


def concatenated(batches: list[Any]) -> Any:
    """One new batch of all the rows of batches that `are_alike`."""
    columns = zip(*map(leaves, batches), strict=True)

    def join(first: Any) -> Any:
        parts = next(columns)
        return torch.cat(parts) if isinstance(first, Tensor) else type(first)(itertools.chain(*parts))

    return rebuilt(batches[0], join)


def rotated(leaf: Any, axis: int = 0) -> Any:
    """The rows moved up by one, the first going last."""
    if isinstance(leaf, list | tuple):
        return type(leaf)([*leaf[1:], *leaf[:1]])
    return torch.roll(leaf, -1, axis) if isinstance(leaf, Tensor) else np.roll(leaf, -1, axis)


def shape(leaf: Any) -> tuple[int, ...]:
    return (len(leaf),) if isinstance(leaf, list | tuple) else tuple(getattr(leaf, "shape", ()))


def lengths(batch: Any) -> list[int]:
    """The first dimension of each part that has one."""
    return [size[0] for size in map(shape, leaves(batch)) if size]


def size_in_bytes(batch: Any) -> int:
    """Roughly: a Python value counts as 100 bytes."""
    return sum(getattr(leaf, "nbytes", 0) or 100 * sum(shape(leaf), 1) for leaf in map(_dense, leaves(batch)))


def digest(item: Any) -> int:
    """A 64-bit hash of the content, the same in every process and for tensors and arrays alike."""
    result = 0
    for leaf in leaves(item):
        if isinstance(leaf, Tensor | np.ndarray | Number) or (shape(leaf) and isinstance(leaf[0], Number)):
            array = to_numpy(_dense(leaf))
            content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        else:
            content = repr(leaf).encode()
        result = xxh3_64_intdigest(content, result)
    return result


def row_digests(parts: list[Any], rows: int) -> Array:
    """The `digest` of each row of a batch, given as its leaves."""
    results = [0] * rows
    for part in parts:
        if shape(part)[:1] != (rows,):
            continue
        array = to_numpy(_dense(part)) if isinstance(part, Tensor) or isinstance(part[0], Number) else part
        if isinstance(array, np.ndarray) and array.dtype != object:
            contents: Any = np.ascontiguousarray(array).reshape(rows, -1)
        else:
            contents = [repr(value).encode() for value in array]
        results = list(map(xxh3_64_intdigest, contents, results, strict=True))
    return np.array(results, np.uint64)


def _dense(leaf: Any) -> Any:
    return leaf.to_dense() if isinstance(leaf, Tensor) and leaf.layout != torch.strided else leaf


def is_flat_list(item: Any) -> bool:
    if not isinstance(item, list | tuple) or not item:
        return False
    return isinstance(item[0], str | int | float) and len(set(map(type, item))) == 1
