"""Turning two sets of inputs, of whatever kind, into two matrices with the same columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.modes import in_eval_mode
from yearning.analysis.text import printable

Embed = Callable[[Any], Any]

_BATCH = 256
_MOST_FEATURES, _MOST_VALUES = 20_000, 2 * 10**9
_MOST_CATEGORIES = 50
_EMBED = "Give `embed=`, a function from a batch of inputs to a row of numbers for each, such as a model's features."


class Matrices(NamedTuple):
    train: Array
    dev: Array
    name_of: Callable[[int], str]


def matrices(train: Any, dev: Any, embed: Embed | None) -> Matrices:
    if embed is None and (hasattr(train, "columns") or hasattr(dev, "columns")):
        found = _of_tables(train, dev)
    else:
        first, second = _array(train, "train", embed), _array(dev, "dev", embed)
        if first.shape[1:] != second.shape[1:]:
            raise ValueError(f"An input of train has shape {first.shape[1:]}, but one of dev {second.shape[1:]}.")
        shape = first.shape[1:] or (1,)
        size = int(np.prod(shape))
        found = Matrices(
            first.reshape(len(first), size),
            second.reshape(len(second), size),
            lambda column: str([int(place) for place in np.unravel_index(column, shape)]),
        )
    for name, matrix in (("train", found.train), ("dev", found.dev)):
        if matrix.size and np.isinf([np.fmin.reduce(matrix, None), np.fmax.reduce(matrix, None)]).any():
            row, column = np.argwhere(np.isinf(matrix))[0].tolist()
            raise ValueError(f"Example {row} of {name} is infinite in {found.name_of(column)}. NaN may mark a gap.")
    return found


def _of_tables(train: Any, dev: Any) -> Matrices:
    if not (hasattr(train, "iloc") and hasattr(dev, "iloc")):
        raise TypeError("Give both `train` and `dev` as pandas DataFrames, or both as arrays.")
    import pandas

    if lone := [name for name in (*train.columns, *dev.columns) if (name in train) != (name in dev)]:
        raise ValueError(f"Only one of train and dev has the column {lone[0]!r}. Give the same inputs, and no labels.")
    both, columns = pandas.concat([train, dev], ignore_index=True), {}
    for name, column in both.items():
        if column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        if column.dtype.kind in "biuf":
            columns[printable(name)] = (column.astype("Float64") - column.mean()).to_numpy(np.float32, na_value=np.nan)
        else:
            text = column.astype("string").fillna("")
            counts = text.value_counts()
            for value in counts.index[counts > 1][:_MOST_CATEGORIES]:
                columns[printable(f"{name}={value}")] = (text == value).to_numpy(np.float32)
    if not columns:
        raise ValueError(f"No column holds numbers or categories. {_EMBED}")
    matrix = np.stack(list(columns.values()), 1)
    return Matrices(matrix[: len(train)], matrix[len(train) :], list(columns).__getitem__)


def _array(data: Any, name: str, embed: Embed | None) -> Array:
    if isinstance(data, DataLoader | Dataset):
        batches: Iterable[Any] = map(_inputs, _in_order(data))
    elif embed is not None:
        batches = (data[start : start + _BATCH] for start in range(0, len(data), _BATCH))
    else:
        return _checked(data, name, len(data), has_ids=False)
    with _runner(embed) as run, torch.no_grad():
        parts, rows = [], 0
        for batch in batches:
            parts.append(_checked(run(batch), name, rows, has_ids=embed is None))
            rows += len(parts[-1])
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"The inputs of {name} differ in shape. {_EMBED}")
    return np.concatenate(parts) if parts else np.empty((0, 0), np.float32)


def _in_order(data: Any) -> Iterable[Any]:
    """The weights go by index, so a loader's shuffling and dropping must not apply."""
    if not isinstance(data, DataLoader):
        return DataLoader(data, _BATCH, generator=torch.Generator())
    if isinstance(data.dataset, IterableDataset) or data.batch_sampler is None:
        return data
    settings: dict[str, Any] = {name: getattr(data, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    return DataLoader(data.dataset, data.batch_size or _BATCH, generator=torch.Generator(), **settings)


def _inputs(batch: Any) -> Any:
    return batch[0] if isinstance(batch, list | tuple) and not isinstance(batch[0], str) else batch


def _checked(values: Any, name: str, rows: int, *, has_ids: bool) -> Array:
    """`has_ids`: whether int64 values may be token ids, whose size means nothing."""
    array = np.empty(0, object) if isinstance(values, Mapping) else to_numpy(values)
    if array.dtype.kind not in "biuf" or not array.ndim or (has_ids and array.dtype == np.int64):
        raise TypeError(f"The inputs of {name} are not plain numbers: text, token ids or several fields. {_EMBED}")
    features = int(np.prod(array.shape[1:]))
    if features > _MOST_FEATURES or features * rows > _MOST_VALUES:
        raise ValueError(
            f"The inputs of {name} have {features:,} values each. The limits are {_MOST_FEATURES:,} for one and "
            f"{_MOST_VALUES:,} for all. {_EMBED}"
        )
    return array


@contextmanager
def _runner(embed: Embed | None) -> Iterator[Embed]:
    if not isinstance(embed, nn.Module):
        yield embed or (lambda batch: batch)
        return
    device = next(embed.parameters(), torch.empty(0)).device
    with in_eval_mode(embed):
        yield lambda batch: embed(batch.to(device) if isinstance(batch, Tensor) else batch)
