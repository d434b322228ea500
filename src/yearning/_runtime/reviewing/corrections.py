"""`apply_corrections`: a dataset with the labels that a sheet corrects."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from yearning._runtime.data import place
from yearning._runtime.data.batches import field_of
from yearning._runtime.data.fetcher import examples_by_index
from yearning._runtime.data.recipe import is_indexed
from yearning._runtime.reviewing.examples import checks_by_index
from yearning.analysis.arrays import to_numpy
from yearning.analysis.review.naming import Names
from yearning.analysis.review.reading import SheetError, read_sheet
from yearning.analysis.review.sheet import MOST_OTHER_LABELS, Row, Sheet, are_same_label, as_number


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
        return place.replaced(example, [self.field], _like(field_of(example, self.field), label))

    def __repr__(self) -> str:
        return f"{type(self.dataset).__name__} with {len(self.corrections):,} of {len(self):,} labels corrected"


def apply_corrections(
    dataset: Any,
    sheet: Any,
    *,
    label_field: int | str | None = None,
    class_names: Sequence[str] | None = None,
    same_examples: bool = False,
) -> Corrected:
    """A dataset with each `correct_label` in place of the old one. The source is not changed.

    Args:
        dataset: the one that the sheet was written for. Each example has one label: a class or a number.
        sheet: a CSV file from `ErrorAnalysis` or its gallery.
        label_field: where the label is in an example. Default: the second item, or the key `label`, `target` or `y`.
        class_names: if the sheet names its classes. Default: the dataset's `classes`.
        same_examples: vouches that the sheet's examples are these, where the inputs have changed or are random.
    """
    if isinstance(dataset, DataLoader) or not is_indexed(dataset):
        raise TypeError(f"`dataset` is a {type(dataset).__name__}. Give a dataset with a length and indexing.")
    read, names = read_sheet(sheet), Names.of(class_names, dataset)
    if not any(row.correct_label for row in read.rows):
        raise SheetError(
            f"No row of {read.name} has a `correct_label`; the tag `mislabeled` does not say what it should be. If you "
            "wrote them in the gallery, press 'Save sheet' there, and give the file that the browser downloads."
        )
    _check_ids(read, len(dataset))
    examples = examples_by_index(dataset, np.array([row.id for row in read.rows]))
    field = _found_field(examples[0], label_field)
    labels = {
        row.id: _single(field_of(example, field), field) for row, example in zip(read.rows, examples, strict=True)
    }
    if not read.has_the_inputs(partial(checks_by_index, dataset)):
        _check_other_inputs(read, labels, names, is_vouched_for=same_examples)
    corrections = {int(row.id): _label(row, labels[row.id], names, read) for row in read.rows if row.correct_label}
    return Corrected(dataset, corrections, field)


def _check_other_inputs(sheet: Sheet, labels: Mapping[Any, Any], names: Names, *, is_vouched_for: bool) -> None:
    others = sheet.rows_with_other_labels(lambda index: names.spellings(labels[index]))
    if len(others) > MOST_OTHER_LABELS * len(sheet.labelled_rows):
        row = others[0]
        raise SheetError(
            f"{sheet.name}, row {row.number}, has the label {row.facts['label']!r}, but example {row.id} here has "
            f"{names.one(labels[row.id])!r}. Give the dataset that the sheet is from, and its `class_names=`."
        )
    if sheet.origin and not is_vouched_for:
        raise SheetError(
            f"The inputs of this dataset are not those in the `check` column of {sheet.name}. Give the one that the "
            "sheet is from. If this is it, with other preprocessing or random augmentation, give `same_examples=True`."
        )


def _like(old: Any, label: Any) -> Any:
    if isinstance(old, Tensor):
        return torch.full_like(old, label)
    return np.full_like(old, label) if isinstance(old, np.ndarray) else type(old)(label)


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


def _found_field(example: Any, field: int | str | None) -> int | str:
    if field is None and isinstance(example, Mapping):
        field = next((key for key in place.USUAL_LABELS if key in example), "label")
    field = 1 if field is None else field
    place.read(example, [field], "label_field")
    return field


def _single(label: Any, field: int | str) -> Any:
    if (array := to_numpy(label)).size != 1:
        raise ValueError(f"Field {field!r} of an example has shape {array.shape}. Only single labels can be corrected.")
    return array.reshape(())[()]


def _label(row: Row, old: Any, names: Names, sheet: Sheet) -> Any:
    text, classes = row.correct_label, names.classes
    if isinstance(old, str):
        return next((name for name in classes if are_same_label(name, text)), text)
    number = next((place for place, name in enumerate(classes) if are_same_label(name, text)), as_number(text))
    count = len(classes) or (sheet.origin.classes if sheet.origin else 0)
    is_class = bool(count) or old.dtype.kind != "f"
    if number is None or not np.isfinite(number) or (is_class and (number % 1 or not 0 <= number < (count or np.inf))):
        numbers = f"a number{f' below {count}' * bool(count)}, or give `class_names=`"
        choices = f"one of {list(classes)!r:.200}" if classes else numbers
        raise SheetError(f"{sheet.name}, row {row.number}: `correct_label` is {text!r}. Write {choices}.")
    return int(number) if is_class else number
