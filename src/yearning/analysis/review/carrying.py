"""Taking a person's work from one run's sheet into the next."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from yearning.analysis.arrays import Array
from yearning.analysis.repeats import tell_examples_apart
from yearning.analysis.review.origin import SUSPECTS, Origin
from yearning.analysis.review.reading import SheetError
from yearning.analysis.review.sheet import FIXED, MOST_OTHER_LABELS, NEW, SET_ASIDE, STILL_WRONG, Row, Sheet, column_key

_BEYOND_CHANCE = 1e-4


def checked_origin(sheet: Sheet, split: str) -> Origin | None:
    """None for the sheet of a model that made no mistakes."""
    if sheet.origin is None and sheet.rows:
        raise SheetError(
            f"{sheet.name} has no `origin` column, so its ids can't be matched to examples. Give a sheet that "
            "`ErrorAnalysis` or its gallery wrote, with that column kept."
        )
    if sheet.origin and sheet.origin.split == SUSPECTS:
        raise SheetError(
            f"{sheet.name} lists suspect training labels. It goes to `apply_corrections`, not to `sheet=`."
        )
    if sheet.origin and sheet.origin.split != split:
        raise SheetError(f"{sheet.name} is for `split={sheet.origin.split!r}`, but `split` is {split!r}.")
    return sheet.origin


def check_ids(sheet: Sheet, ids: Array) -> None:
    """What can be told without the labels."""
    if sheet.origin and sheet.origin.examples != len(ids):
        raise SheetError(
            f"{sheet.name} is from another dataset: its `origin` column says {sheet.origin.examples:,} examples, but "
            f"{sheet.origin.split} has {len(ids):,}. Give this dataset's sheet, or leave `sheet=` out to start one."
        )
    is_known = np.isin([row.id for row in sheet.rows], ids)
    if not is_known.all():
        row = sheet.rows[is_known.argmin()]
        raise SheetError(f"{sheet.name}, row {row.number}: there is no example with `id` {row.id}.")


def check_labels(
    sheet: Sheet,
    label_of: Callable[[int], Sequence[str]],
    labels: Array,
    shares: Mapping[int, float],
    *,
    is_vouched_for: bool,
) -> None:
    """For examples whose inputs have changed, as they do with new preprocessing.

    Args:
        labels: in the order of the ids.
        shares: by id, the share of the examples that have the same label.
    """
    rows, others = sheet.labelled_rows, sheet.rows_with_other_labels(label_of)
    if len(others) > MOST_OTHER_LABELS * len(rows):
        row = others[0]
        raise SheetError(
            f"{sheet.name} seems to be from another dataset: row {row.number} has the label {row.facts['label']!r}, "
            f"but example {row.id} has {label_of(int(row.id))[0]!r}. Give the same `class_names=` as before, and "
            "split with a fixed seed; or leave `sheet=` out to start a new one."
        )
    # Where one class is most of the data, other examples fit nearly as well.
    usual = float(np.mean([shares[int(row.id)] for row in rows])) if rows else 1.0
    chance = special.bdtr(len(others), len(rows), 1 - usual)
    if not (is_vouched_for or (chance < _BEYOND_CHANCE and tell_examples_apart(labels))):
        raise SheetError(
            f"The examples have changed since {sheet.name} was written. Its `label` column still fits, but labels as "
            "regular as these would fit other examples too. If only the preprocessing has changed, give "
            "`same_examples=True`; otherwise leave `sheet=` out."
        )


def carried(rows: Sequence[Row], earlier: Sheet | None, now_right: Container[int | str]) -> tuple[Row, ...]:
    """This run's mistakes with the work done on them, and then every other row that holds work."""
    if earlier is None:
        return tuple(rows)
    old = {row.id: row for row in earlier.rows}
    merged = []
    for row in rows:
        before = old.pop(row.id, None)
        facts = {**row.facts, "status": STILL_WRONG if before else NEW}
        merged.append(replace(before or row, facts=facts))
    for row in (row for row in old.values() if row.is_reviewed):
        merged.append(replace(row, facts={**row.facts, "status": FIXED if row.id in now_right else SET_ASIDE}))
    return tuple(merged)


def joined_tags(*lists: Iterable[str]) -> tuple[str, ...]:
    """Each in its first spelling."""
    tags: dict[str, str] = {}
    for tag in (tag for tags in lists for tag in tags):
        tags.setdefault(column_key(tag), tag)
    return tuple(tags.values())
