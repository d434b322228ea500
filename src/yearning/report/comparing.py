"""`compare`: of two arrays of errors, or of saved runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yearning.analysis import stored
from yearning.analysis.arrays import Array
from yearning.analysis.comparison.difference import paired_difference, unpaired_difference
from yearning.analysis.comparison.function import compare_errors, compare_outcomes
from yearning.analysis.comparison.result import Comparison
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.estimate import Estimate
from yearning.analysis.text import printable
from yearning.report.runs import Location, RunError, find_folder, read_columns, read_document

_COLUMNS = ("id", "error", "count", "label", "group", "cost")
_STEMS = ("decomposition", "error_analysis")


def compare(
    errors_a: Any, errors_b: Any, *, groups: Any = None, split: str = "dev", same_examples: bool = False
) -> Comparison:
    """Is one model better than the other? They are compared example by example.

    One model a side gets McNemar's exact test, or for losses the paired t-test. Several a side count the variance
    between seeds too.

    Args:
        errors_a, errors_b: (n,) a 0 or 1, or a loss, for each example; or (seeds, n). Or the folder of a run that had
            `ErrorDecomposition` or `ErrorAnalysis`; or a list of those, one for each seed.
        groups: for arrays, (n,) labels of examples that succeed or fail together. Runs have their own.
        split: for runs, "dev", "test", or the name of a dev set.
        same_examples: for runs, vouches that the examples are the same though their preprocessing differs.

    >>> compare([1] * 12 + [0] * 88, [1] * 2 + [0] * 98).verdict
    'b_is_better'
    """
    sides = [[side] if isinstance(side, str | os.PathLike) else side for side in (errors_a, errors_b)]
    are_runs = [
        isinstance(side, list | tuple) and bool(side) and isinstance(side[0], str | os.PathLike) for side in sides
    ]
    if not any(are_runs):
        if split != "dev" or same_examples:
            raise TypeError("`split` and `same_examples` go with runs. Arrays of errors are compared as they are.")
        return compare_errors(errors_a, errors_b, groups)
    if not all(are_runs) or groups is not None:
        raise TypeError("Give either two arrays of errors, perhaps with `groups`; or two runs, which have their own.")
    a, b = ([_Run(location, split) for location in side] for side in sides)
    return _compare_runs(a, b, split, is_vouched_for=same_examples)


class _Run:
    def __init__(self, location: Location, split: str) -> None:
        self.name = printable(location)
        self.path = Path(location) if Path(location).suffix == ".json" else _document_of(find_folder(location), split)
        document = read_document(self.path)
        try:
            result = document["result"]
            self.files, self.splits = dict(document["outcomes"]), dict(document["splits"])
            self.error_name, self.is_rate = result["error_name"], document["task"] != "regression"
            self.when = f"as in {self.path.name}" if result["step"] is None else f"at its last step, {result['step']:,}"
            self.task_error = document.get("task_error", self.error_name)
            self.is_withheld, self.is_weighted = result["verdict"] == "withheld", bool(result.get("sources"))
            result = result.get("dev_sets", {}).get(split, result)
            self.gaps = stored.estimates(result.get("gaps", {}))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise RunError(f"{printable(self.path)} is damaged, or holds no outcomes to compare: {error!r}.") from error
        self.dev = next(iter(document["result"].get("dev_sets") or ["dev"]))  # what "dev" is called in its files
        self._columns: dict[str, dict[str, Array]] = {}
        if self.key(split) not in self.files:
            raise RunError(f"{self.name} has no split {split!r}. It has {list(self.files)}.")

    def key(self, split: str) -> str:
        return self.dev if split == "dev" else split

    def fingerprint(self, split: str) -> str | None:
        return self.splits.get(self.key(split), {}).get("fingerprint")  # type: ignore[no-any-return]

    def columns(self, split: str) -> dict[str, Array]:
        if split not in self._columns:
            self._columns[split] = columns = read_columns(self.path.parent, self.files[self.key(split)], _COLUMNS)
            if not {"id", "error", "count"} <= set(columns):
                raise RunError(f"{printable(self.files[self.key(split)])} of {self.name} lacks a column.")
            if not np.isfinite(columns["error"][columns["count"] > 0]).all():
                raise RunError(f"{self.name} has diverged: some of its outputs on {split} are not finite.")
        return self._columns[split]


def _document_of(folder: Path, split: str) -> Path:
    """The fit's own, or else the latest."""
    for stem in _STEMS:
        patterns = [f"{stem}.test*.json"] if split == "test" else [f"{stem}.json", f"{stem}.*.json", f"{stem}-*.json"]
        for pattern in patterns:
            if paths := sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name)):
                return paths[-1]
    stage = " Run `trainer.test` with `ErrorDecomposition`." if split == "test" else ""
    raise RunError(
        f"{printable(folder)} has no outcomes on {split} from `ErrorDecomposition` or `ErrorAnalysis`.{stage}"
    )


def _compare_runs(a: Sequence[_Run], b: Sequence[_Run], split: str, *, is_vouched_for: bool) -> Comparison:
    runs, notes = [*a, *b], []
    first = runs[0]
    if len({run.path.resolve() for run in runs}) < len(runs) > 2:
        raise RunError("A run is given twice, which would count as another seed. Give each once.")
    for run in runs[1:]:
        if run.task_error != first.task_error:
            raise RunError(
                f"{first.name} measures {first.task_error}, but {run.name} {run.task_error}. Use one for both."
            )
        if not _are_the_same(first, run, split):
            _check_other_inputs(first, run, split, is_vouched_for=is_vouched_for)
            notes.append(
                f"The runs' {split} inputs differ, and are taken to be the same examples, preprocessed otherwise."
            )
    if any(run.error_name != run.task_error for run in runs):
        notes.append(
            f"A run's own error is a metric that has no value for each example, so {first.task_error} is compared."
        )
    if withheld := [run.name for run in runs if run.is_withheld]:
        notes.append(f"The verdict of {withheld[0]} was withheld. Read its notes before you trust this.")
    outcomes = _outcomes(a, b, split)
    if any(len(side) > 1 and (side == side[0]).all() and side.any() for side in outcomes[:2]):
        raise RunError("The runs of one side make exactly the same mistakes. Give each its own seed, or give just one.")
    result = compare_outcomes(*outcomes, is_rate=first.is_rate)
    ids = first.columns(split)["id"]
    for title, side in (("A", a), ("B", b)):
        when = " or ".join(dict.fromkeys(run.when for run in side))
        notes.append(f"{title} is {', '.join(run.name for run in side)}, on {split} {when}.")
    return replace(
        result,
        fixed=ids[result.fixed],
        broke=ids[result.broke],
        error_name=first.task_error,
        gaps=_gaps(a, b, split),
        notes=tuple(dict.fromkeys(notes)),
    )


def _are_the_same(first: _Run, other: _Run, split: str) -> bool:
    is_alike = first.fingerprint(split) == other.fingerprint(split)
    return is_alike and np.array_equal(first.columns(split)["id"], other.columns(split)["id"])


def _check_other_inputs(first: _Run, other: _Run, split: str, *, is_vouched_for: bool) -> None:
    ours, theirs = first.columns(split), other.columns(split)
    which = f"{first.name} and {other.name} are on different {split} sets"
    fix = "Evaluate both on the same one, with `trainer.validate`, and give the JSON files that it writes."
    if not np.array_equal(ours["id"], theirs["id"]):
        raise RunError(f"{which}, of {len(ours['id']):,} and {len(theirs['id']):,} examples. {fix}")
    labels = ours.get("label"), theirs.get("label")
    has_labels = labels[0] is not None and labels[1] is not None
    if has_labels and (others := np.flatnonzero((labels[0] != labels[1]) & (ours["count"] > 0))).size:
        raise RunError(f"{which}: {len(others):,} labels differ, the first at id {ours['id'][others[0]]}. {fix}")
    if not is_vouched_for:
        raise RunError(
            f"{which}: the inputs differ. {fix} If only their preprocessing does, give "
            "`same_examples=True`, or `--same-examples`."
        )


def _outcomes(a: Sequence[_Run], b: Sequence[_Run], split: str) -> tuple[Array, Array, Array | None, Array | None]:
    tables = [run.columns(split) for run in (*a, *b)]
    sizes = [table["count"] * table.get("cost", 1.0) for table in tables]
    if not all(np.array_equal(sizes[0], other) for other in sizes):
        raise RunError(f"The runs weigh the examples of {split} otherwise, by costs or by tokens. Measure both alike.")
    totals = np.stack([np.nan_to_num(table["error"]) * sizes[0] for table in tables])
    groups = next((table["group"] for table in tables if "group" in table), None)
    return totals[: len(a)], totals[len(a) :], None if (sizes[0] == 1).all() else sizes[0], groups


def _gaps(a: Sequence[_Run], b: Sequence[_Run], split: str) -> dict[str, Estimate]:
    """Paired, where both runs measured a gap's two ends on the same examples. The optimal error is no run's doing."""
    runs = [*a, *b]

    def change(role: str | None) -> Estimate | None:
        if role in (None, "optimal"):
            return Estimate(0.0)
        name = split if role == "dev" and split != "test" else str(role)
        if any(run.is_weighted or not _are_the_same(runs[0], run, name) for run in runs):
            return None
        return paired_difference(*_outcomes(a, b, name)).estimate

    gaps = {}
    for name in runs[0].gaps if all(run.error_name == run.task_error for run in runs) else ():
        if all(name in run.gaps for run in runs):
            upper, lower = change(GAPS[name].upper), change(GAPS[name].lower)
            gaps[name] = (
                upper - lower
                if upper and lower
                else unpaired_difference(*([run.gaps[name] for run in side] for side in (a, b)))
            )
    return gaps
