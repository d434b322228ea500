"""`check_splits`: read the splits as they are stored, and compare them."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from yearning._runtime.data import batches, place
from yearning._runtime.data.fetcher import dataset_of, examples_by_index
from yearning._runtime.data.origins import as_array, backing_tensors, origins
from yearning._runtime.data.recipe import is_indexed, population
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.importance.function import importance_weights
from yearning.analysis.importance.inputs import Embed
from yearning.analysis.split_check import SplitCheck, labels_p_value

_COMPARED, _FEWEST_COMPARED = 5_000, 20
_CHUNK = 1_024
_TOKEN_BUCKETS = 512
_MOST_EXAMPLES = 20_000_000


class _Read(NamedTuple):
    hashes: Array
    inputs: Any  # a sample
    labels: Array | None
    kind: str  # only inputs of one kind can be found equal


def check_splits(
    *,
    train: Any = None,
    train_dev: Any = None,
    dev: Any = None,
    test: Any = None,
    field: Any = None,
    embed: Embed | None = None,
) -> SplitCheck:
    """Check that no input is in two splits, and that dev and test look like one distribution.

    Args:
        train, train_dev, dev, test: any two or more. Datasets or loaders; or inputs alone, as arrays, DataFrames or
            lists of texts.
        field: where the input is in an example. Default: the first item, or the field that is plainly the input.
        embed: turns a batch of inputs into a row of numbers for each, as in `importance_weights`.

    >>> check_splits(train=["a", "b"], dev=["c", "a"]).shared
    {'dev': {'train': (1,)}}
    """
    given = {"train": train, "train_dev": train_dev, "dev": dev, "test": test}
    splits = {name: data for name, data in given.items() if data is not None}
    if len(splits) < 2:
        raise ValueError("Give two or more of `train`, `train_dev`, `dev` and `test`.")
    tables = [data for data in splits.values() if hasattr(data, "columns")]
    splits = {name: _as_examples(name, data, field, tables[:1]) for name, data in splits.items()}
    read = {name: _read(data, None if tables else field) for name, data in splits.items()}
    if len({item.kind for item in read.values()}) > 1:
        kinds = ", ".join(f"{item.kind} in {name}" for name, item in read.items())
        raise ValueError(f"The inputs are of different kinds: {kinds}. Give them all in one form.")
    shared: dict[str, dict[str, tuple[int, ...]]] = {}
    for earlier, later in itertools.combinations(splits, 2):
        is_shared = np.isin(read[later].hashes, read[earlier].hashes) | _is_stored_in(splits[later], splits[earlier])
        shared.setdefault(later, {})[earlier] = tuple(np.flatnonzero(is_shared).tolist())
    result = SplitCheck({name: len(item.hashes) for name, item in read.items()}, shared)
    if "dev" in read and "test" in read:
        return _compared(result, read["dev"], read["test"], embed)
    return replace(result, notes=("No distributions were compared: that takes `dev` and `test`.",))


def _compared(result: SplitCheck, dev: _Read, test: _Read, embed: Embed | None) -> SplitCheck:
    if min(len(dev.hashes), len(test.hashes)) < _FEWEST_COMPARED:
        return replace(result, notes=(f"It takes {_FEWEST_COMPARED} examples each to compare dev with test.",))
    if dev.labels is not None and test.labels is not None:
        result = replace(result, labels_p_value=labels_p_value(dev.labels, test.labels))
    sides, has_names = (dev.inputs, test.inputs), embed is None
    if isinstance(dev.inputs, list):
        is_text = isinstance(dev.inputs[0], str)
        shapes = {batches.shape(item) for side in sides for item in side}
        if embed is None and (is_text or (to_numpy(dev.inputs[0]).dtype == np.int64 and max(map(len, shapes)) == 1)):
            sides, has_names = (_bags(dev.inputs), _bags(test.inputs)), False
        elif len(shapes) == 1 and () not in shapes:
            sides = (torch.as_tensor(to_numpy(dev.inputs)), torch.as_tensor(to_numpy(test.inputs)))
    try:
        found = importance_weights(*sides, embed=embed)
    except (TypeError, ValueError) as error:
        if embed is not None:
            raise
        raise ValueError(
            "The inputs of dev and test can't be compared as they are. Give `embed=`, a function from a list of inputs "
            "to a row of numbers for each; or `field=`, if the wrong part is taken for the input."
        ) from error
    result = replace(result, separability=found.separability)
    features = tuple(feature.name for feature in found.features[:3])
    return replace(result, features=features) if has_names and result.inputs_differ else result


def _as_examples(name: str, data: Any, field: Any, first_table: list[Any]) -> Any:
    """Only what a loader draws; a table's one column, or its columns in the first table's order."""
    if isinstance(data, tuple) and all(hasattr(part, "shape") for part in data):
        raise TypeError(f"`{name}` is a tuple of arrays. Give the inputs alone, or a `TensorDataset` of them all.")
    if not (is_indexed(data) and not isinstance(data, str | Mapping) and 0 < len(dataset_of(data)) <= _MOST_EXAMPLES):
        raise ValueError(
            f"`{name}` must be a dataset, an array or a list of 1 to {_MOST_EXAMPLES:,} examples; not a stream."
        )
    if isinstance(data, DataLoader):
        drawn = population(data, Ranks(), None)
        return data.dataset if len(drawn) == len(dataset_of(data)) else Subset(data.dataset, list(drawn))
    if hasattr(data, "columns"):
        wanted = list(first_table[0].columns) if field is None else field if isinstance(field, list) else [field]
        if not set(wanted) <= set(data.columns) or (field is None and len(wanted) != len(data.columns)):
            raise ValueError(
                f"`{name}` has the columns {list(data.columns)}, not {wanted}. Name the inputs with `field=`."
            )
        data = data[wanted if len(wanted) > 1 else wanted[0]]
    return data.tolist() if hasattr(data, "iloc") and not hasattr(data, "columns") else data


def _read(dataset: Any, field: Any) -> _Read:
    count = len(dataset)
    picks = np.sort(np.random.default_rng(0).permutation(count)[:_COMPARED])
    if hasattr(dataset, "columns"):
        if all(dtype.kind in "biuf" for dtype in dataset.dtypes):
            return _read(dataset.to_numpy(float, na_value=np.nan), None)._replace(inputs=dataset.iloc[picks])
        from pandas.util import hash_pandas_object

        table = dataset.astype(dict.fromkeys(dataset.select_dtypes("floating").columns, np.float32))
        return _Read(hash_pandas_object(table, index=False).to_numpy(), dataset.iloc[picks], None, "table rows")
    backing = backing_tensors(dataset, np.arange(count)) if field is None else None
    if hasattr(dataset, "shape") and to_numpy(dataset[:1]).dtype.kind in "biuf":
        backing = (dataset,), np.arange(count)
    if backing:
        (inputs, *others), rows = backing
        chunks = np.split(rows, range(_CHUNK, count, _CHUNK))
        hashes = np.concatenate([batches.row_digests([_canonical(inputs[part])], len(part)) for part in chunks])
        return _Read(hashes, list(inputs[rows[picks]]), _single(others[0][rows]) if others else None, "numbers")
    hashed, sample, labels, wanted = [], [], [], set(picks.tolist())
    for index, example in enumerate(_examples(dataset)):
        found = _input(example, field)
        hashed.append(batches.digest([{"": _canonical(leaf)} for leaf in batches.leaves(found)]))
        sample += [found] * (index in wanted)
        label = _label(example)
        labels.append(label if sum(batches.shape(label)) <= 1 else None)
    single = _single(default_collate(labels)) if all(label is not None for label in labels) else None
    return _Read(np.array(hashed, np.uint64), sample, single, "texts" if isinstance(sample[0], str) else "numbers")


def _canonical(values: Any) -> Any:
    """Single precision, whatever the numbers are stored as; but large whole numbers as they are."""
    if isinstance(values, str | bytes) or (array := to_numpy(values)).dtype.kind not in "biuf":
        return str(values) if isinstance(values, str) else values
    is_large = array.dtype.kind != "f" and np.abs(array.astype(float)).max(initial=0) > 2**24
    return array if is_large else array.astype(np.float32)


def _examples(dataset: Any) -> Iterator[Any]:
    for start in range(0, len(dataset), _CHUNK):
        yield from examples_by_index(dataset, np.arange(start, min(start + _CHUNK, len(dataset))))


def _input(example: Any, field: Any) -> Any:
    if field is None and isinstance(example, Mapping) and not set(example) & set(place.USUAL_NAMES):
        others = [part for key, part in example.items() if key not in place.USUAL_LABELS]
        if len(others) == 1:
            return others[0]
    path = [0] if field is None and isinstance(example, tuple) else place.path_in(example, field)
    return (
        example
        if field is None and batches.is_flat_list(example) and isinstance(example, list)
        else place.read(example, path, "field")
    )


def _label(example: Any) -> Any:
    if isinstance(example, Mapping):
        return next((example[key] for key in place.USUAL_LABELS if key in example), None)
    is_pair = isinstance(example, tuple) or (isinstance(example, list) and not batches.is_flat_list(example))
    return example[1] if is_pair and len(example) > 1 else None


def _single(labels: Any) -> Array | None:
    array = to_numpy(labels)
    return array.ravel() if array.size == len(array) else None


def _is_stored_in(later: Any, earlier: Any) -> Array | bool:
    """Finds a shared index even where augmentation makes the two look different."""
    datasets = later, earlier
    if not all(isinstance(dataset, Dataset) for dataset in datasets):
        return False
    ours, theirs = (origins(dataset, range(len(dataset))) for dataset in datasets)
    if len(ours) != 1:
        return False
    return np.isin(as_array(ours[0][1]), [index for store, found in theirs if store == ours[0][0] for index in found])


def _bags(inputs: list[Any]) -> Array:
    """Counts of hashed words or token ids, and the length."""
    from sklearn.feature_extraction import FeatureHasher

    tokens = [item.split() if isinstance(item, str) else list(map(str, to_numpy(item).tolist())) for item in inputs]
    counts = FeatureHasher(_TOKEN_BUCKETS, input_type="string", alternate_sign=False).transform(tokens).toarray()
    return np.asarray(np.log1p(np.column_stack([counts, list(map(len, inputs))])))
