"""The class and the group of every training example, read as cheaply as the dataset allows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

from yearning._runtime.data.batches import digest, field_of, leaves, shape
from yearning._runtime.data.fetcher import Fetcher
from yearning._runtime.data.origins import through
from yearning._runtime.data.recipe import Recipe
from yearning._runtime.tally import Evaluation
from yearning.analysis.arrays import Array, codes, per_example, to_numpy
from yearning.analysis.curves.subsets import Pool
from yearning.analysis.splitting import Part

_LABEL_ATTRIBUTES = ("targets", "labels")
_CHUNK_BYTES = 2**22


class Census(NamedTuple):
    pool: Pool
    content: int | None  # a hash of every example, if they were all read and don't change at random
    notes: tuple[str, ...]


def take_census(glance: Evaluation, indices: Array, groups: Any) -> Census:
    """`glance` evaluates a few of the examples. Whichever field agrees with its labels holds the classes."""
    split = glance.split
    assert isinstance(split.source, DataLoader)
    dataset: Any = split.source.dataset
    recipe = Recipe.of(split.source)
    columns: dict[str, Array] = {}
    readers: dict[str, Callable[[Any, int], Any]] = {}

    has_classes = glance.task.name in ("binary", "multiclass")
    if has_classes and split.has_index_ids:
        ids, labels = split.ids[glance.outcomes.stored > 0], glance.outcomes.label
        stored = _stored_columns(dataset)
        if (name := _matching({name: column[ids] for name, column in stored.items()}, labels)) is not None:
            columns["labels"] = stored[name][indices]
        elif (place := _matching(_read_fields(dataset, ids, recipe), labels)) is not None:
            readers["labels"] = lambda batch, rows: _field(list(leaves(batch))[place], rows)

    groups = groups.get("train") if isinstance(groups, Mapping) else groups
    groups = dataset.groups if groups is None and isinstance(dataset, Part) else groups
    if isinstance(groups, str | int) or callable(groups):
        if not split.has_index_ids:
            raise ValueError("The collate function sorts or drops examples, so `groups` can't be matched to them.")
        readers["groups"] = lambda batch, rows: groups(batch) if callable(groups) else field_of(batch, groups)
    elif groups is not None:
        columns["groups"] = per_example(groups, "groups for train", len(dataset))[indices]

    content = None
    fetcher = Fetcher(dataset, indices, recipe)
    if readers or fetcher.row_bytes:
        parts: dict[str, list[Array]] = {name: [] for name in readers}
        hashes = []
        for batch, rows in _batches(fetcher, len(indices), recipe):
            hashes.append(digest(batch))
            for name, read in readers.items():
                parts[name].append(per_example(read(batch, rows), name, rows))
        columns |= {name: np.concatenate(values) for name, values in parts.items()}
        content = None if split.is_random or split.has_random_collate else digest(np.array(hashes, np.uint64))
    is_unstratified = has_classes and "labels" not in columns
    note = "The subsets are not stratified: no field of a batch holds each example's class, in order."
    return Census(Pool(indices, **columns), content, (note,) * is_unstratified)


def _batches(fetcher: Fetcher, count: int, recipe: Recipe) -> Iterator[tuple[Any, int]]:
    size = max(_CHUNK_BYTES // fetcher.row_bytes, 1) if fetcher.row_bytes else recipe.batch_size
    groups = np.split(np.arange(count), range(size, count, size))
    with fetcher.undisturbed():
        yield from zip(fetcher.batches(groups), map(len, groups), strict=True)


def _stored_columns(dataset: Any) -> dict[Any, Array]:
    """Arrays that may hold the labels, and cost no reading of examples."""
    if isinstance(dataset, Subset):
        rows = through(dataset, range(len(dataset)))
        return {name: column[rows] for name, column in _stored_columns(dataset.dataset).items()}
    if isinstance(dataset, ConcatDataset):
        parts = [_stored_columns(part) for part in dataset.datasets]
        return {name: np.concatenate([p[name] for p in parts]) for name in parts[0] if all(name in p for p in parts)}
    found = {name: getattr(dataset, name, None) for name in _LABEL_ATTRIBUTES}
    candidates = dict(enumerate(dataset.tensors)) if isinstance(dataset, TensorDataset) else found
    columns = {name: _field(item, len(dataset), one_hot=False) for name, item in candidates.items()}
    return {name: column for name, column in columns.items() if column is not None}


def _read_fields(dataset: Any, ids: Array, recipe: Recipe) -> dict[int, Array]:
    """By their place among a batch's leaves, the fields that have a value for each example."""
    batches = [
        [_field(leaf, rows) for leaf in leaves(batch)]
        for batch, rows in _batches(Fetcher(dataset, ids, recipe), len(ids), recipe)
    ]
    fields = enumerate(zip(*batches, strict=False))
    return {place: np.concatenate(parts) for place, parts in fields if all(part is not None for part in parts)}


def _field(leaf: Any, rows: int, *, one_hot: bool = True) -> Any:
    """A value for each row, or None."""
    if shape(leaf)[:1] != (rows,):
        return None
    if not isinstance(leaf, Tensor | np.ndarray) and hasattr(leaf, "__iter__") and any(map(shape, leaf)):
        return None
    if shape(leaf)[1:] in ((), (1,)):
        return to_numpy(leaf).reshape(rows)
    return to_numpy(leaf).argmax(1) if one_hot and len(shape(leaf)) == 2 else None


def _matching(candidates: Mapping[Any, Array], labels: Array) -> Any:
    """The key of the last candidate that equals the labels, or else that only names the classes differently."""
    classes = len(np.unique(labels))
    equal = [key for key, values in candidates.items() if np.array_equal(values, labels)]
    renamed = [
        key
        for key, values in candidates.items()
        if 1 < classes < len(labels) / 2
        and codes(values).max() + 1 == classes == len(np.unique(codes(values) * classes + codes(labels)))
    ]
    return (equal or renamed or [None])[-1]
