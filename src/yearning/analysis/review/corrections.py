"""`apply_corrections`: a dataset with the labels that a sheet corrects."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from yearning.analysis.arrays import to_numpy
from yearning.analysis.review.naming import Names
from yearning.analysis.review.reading import SheetError, read_sheet
from yearning.analysis.review.sheet import Row, Sheet, are_same_label, as_number

_USUAL_KEYS = ("label", "labels", "target", "targets", "y")


class Corrected(Dataset[Any]):
    """A view of `dataset`, which is left as it is. `corrections` has the new label for each index."""

    def __init__(self, dataset: Any, corrections: Mapping[int, Any], field: int | str) -> None:
        self.dataset, self.corrections, self.field = dataset, dict(corrections), field

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        example = self.dataset[index]
        if (label := self.corrections.get(int(index) % len(self))) is None:
            return example
        parts = list(example) if isinstance(example, tuple) else copy.copy(example)
        old = parts[self.field]  # type: ignore[index]
        is_array = isinstance(old, np.ndarray)
        new = (
            torch.full_like(old, label)
            if isinstance(old, Tensor)
            else np.full_like(old, label)
            if is_array
            else type(old)(label)
        )
        parts[self.field] = new  # type: ignore[index]
        return getattr(type(example), "_make", tuple)(parts) if isinstance(example, tuple) else parts


def apply_corrections(
    dataset: Any, sheet: Any, *, field: int | str | None = None, class_names: Sequence[str] | None = None
) -> Corrected:
    """A dataset with each `correct_label` in place of the old one. The source is not changed.

    Args:
        dataset: the one that the sheet was written for. Each example has one label: a class or a number.
        sheet: a CSV file from `ErrorAnalysis` or its gallery.
        field: where the label is in an example. Default: the second item, or the key `label`, `target` or `y`.
        class_names: if the sheet names its classes. Default: the dataset's `classes`.
    """
    read = read_sheet(sheet)
    _check_ids(read, len(dataset))
    field = _label_field(dataset[0], field)
    names = Names.of(class_names, dataset)
    labels = {row.id: _single(dataset[row.id][field], field) for row in read.rows}
    if row := read.row_with_another_label(lambda index: names.spellings(labels[index])):
        raise SheetError(
            f"{read.name}, row {row.number}, has the label {row.facts['label']!r}, but example {row.id} here "
            f"has {names.one(labels[row.id])!r}. Give the dataset that the sheet is from, and its `class_names=`."
        )
    corrections = {int(row.id): _label(row, labels[row.id], names, read.name) for row in read.rows if row.correct_label}
    return Corrected(dataset, corrections, field)


def _check_ids(sheet: Sheet, length: int) -> None:
    if sheet.origin and not sheet.origin.dataset:
        raise SheetError(
            f"The ids of {sheet.name} are positions in a stream of batches, not indices of a dataset. Run "
            "`ErrorAnalysis` on a loader whose collate function keeps the examples in their order."
        )
    if sheet.origin and sheet.origin.dataset != length:
        raise SheetError(
            f"{sheet.name} is from a dataset of {sheet.origin.dataset:,} examples, but this has {length:,}. Give "
            "the very dataset that the loader had, after any splitting."
        )
    if row := next((row for row in sheet.rows if not (isinstance(row.id, int) and row.id < length)), None):
        raise SheetError(f"{sheet.name}, row {row.number}: `id` is {row.id!r}, which is no index of this dataset.")


def _label_field(example: Any, field: int | str | None) -> int | str:
    if isinstance(example, Mapping):
        keys: list[Any] = list(example)
        field = next((key for key in _USUAL_KEYS if key in keys), None) if field is None else field
    else:
        keys = list(range(len(example))) if isinstance(example, tuple | list) else []
        named = getattr(example, "_fields", ())
        field = (
            1 if field is None else named.index(field) if field in named else keys[field] if field in (-1,) else field
        )
    if field is None or field not in keys:
        raise ValueError(
            f"Where is an example's label? Give `field=`, one of {keys}. Examples must be tuples or dicts."
        )
    return field


def _single(label: Any, field: int | str) -> Any:
    if (array := to_numpy(label)).size != 1:
        raise ValueError(f"Field {field!r} of an example has shape {array.shape}. Only single labels can be corrected.")
    return array.reshape(())[()]


def _label(row: Row, old: Any, names: Names, sheet: str) -> Any:
    text, classes = row.correct_label, names.classes
    if isinstance(old, str):
        return next((name for name in classes if are_same_label(name, text)), text)
    number = next((place for place, name in enumerate(classes) if are_same_label(name, text)), as_number(text))
    is_class = bool(classes) or old.dtype.kind != "f"
    if (
        number is None
        or not np.isfinite(number)
        or (is_class and (number % 1 or not 0 <= number < (len(classes) or np.inf)))
    ):
        choices = f"one of {list(classes)!r:.200}" if classes else "a number, or give `class_names=`"
        raise SheetError(f"{sheet}, row {row.number}: `correct_label` is {text!r}. Write {choices}.")
    return int(number) if is_class else number
