"""Slicing an evaluated split by its labels, its inputs and what the user knows of it."""

from typing import Any

import numpy as np

from yearning._runtime.data.split import Split
from yearning._runtime.ranks import Ranks
from yearning._runtime.reviewing.examples import Inputs
from yearning._runtime.reviewing.reviewer import Reviewer
from yearning._runtime.tally import Evaluation
from yearning.analysis.arrays import Array
from yearning.analysis.review.naming import Names
from yearning.analysis.slices.columns import MOST_COLUMNS, as_arrow, check_width, named_columns
from yearning.analysis.slices.function import HumanError, Slicer, as_mask, check_human_error
from yearning.analysis.slices.result import Slices


class Slicing:
    """`metadata` and `named` hold, by name, arrays as long as the dataset, keys into the batch, or functions."""

    def __init__(self, metadata: Any, named: Any, human_error: HumanError) -> None:
        if isinstance(metadata, list | tuple) and all(isinstance(key, str) for key in metadata):
            metadata = dict(zip(metadata, metadata, strict=True))
        given = named_columns({} if metadata is None else metadata, "metadata")
        check_width(len(given))
        self._metadata = {
            name: item if _is_in_batch(item) else as_arrow(item, f"metadata[{name!r}]") for name, item in given.items()
        }
        self._named = named_columns({} if named is None else named, "slices")
        self._human_error = human_error
        self.check(is_rate=False)  # until the task is known, it may be a loss

    def check(self, *, is_rate: bool) -> None:
        check_human_error(self._human_error, self._named, is_rate=is_rate)

    def columns(self, split: Split) -> tuple[dict[str, Any], dict[str, Array]]:
        """The metadata and the masks, for the examples of the split. Raises for what doesn't fit it."""
        metadata, masks = {}, {}
        for name, given in self._metadata.items():
            option = f"metadata[{name!r}]"
            metadata[name] = (
                as_arrow(split.column(given, option), option)
                if _is_in_batch(given)
                else given.take(split.select(np.arange(len(given)), option))
            )
        for name, given in self._named.items():
            option = f"slices[{name!r}]"
            if _is_in_batch(given):
                masks[name] = as_mask(split.column(given, option), option, len(split))
            else:
                length = len(split.dataset) if split.has_index_ids else split.population
                masks[name] = split.select(as_mask(given, option, length), option)
        return metadata, masks

    def run(self, reviewer: Reviewer, ranks: Ranks, inputs: Inputs) -> Slices:
        split, errors = reviewer.evaluation.split, reviewer.errors
        given, masks = self.columns(split)
        found = _label_column(reviewer.evaluation, reviewer.names) | inputs.features(split, ranks)
        # The user's own come first, and win both a tie and a name.
        metadata = dict(list((given | found | given).items())[:MOST_COLUMNS])
        rows = np.flatnonzero(errors.sizes > 0)
        groups = None if errors.groups is None else errors.groups[rows]
        slicer = Slicer(errors.totals[rows], errors.sizes[rows], groups, errors.is_rate, split.ids[rows])
        return ranks.from_first(
            lambda: slicer.slices(
                {name: column.take(rows) for name, column in metadata.items()},
                {name: mask[rows] for name, mask in masks.items()},
                self._human_error,
            )
        )


def _is_in_batch(column: Any) -> bool:
    return isinstance(column, str | int) or callable(column)


def _label_column(evaluation: Evaluation, names: Names) -> dict[str, Any]:
    task, outcomes = evaluation.task, evaluation.outcomes
    if task.name in ("tokens", "multilabel", "sequences") or outcomes.count.max() > 1:
        return {}
    # The most extreme targets always have the largest errors, so a slice by those would say nothing.
    answers = outcomes.prediction if task.name == "regression" else outcomes.label
    labels = np.zeros(len(outcomes), answers.dtype)
    labels[outcomes.stored > 0] = answers
    if task.name == "regression":
        return {"prediction": labels}
    classes, codes = np.unique(labels, return_inverse=True)
    return {"label": as_arrow(list(map(names.one, classes)), "label").take(codes)}
