"""A learning curve in words: a short table, the verdict, and what to do."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.curves.forecast import HORIZON
from yearning.analysis.curves.runs import by_size
from yearning.analysis.text import cells, figure

if TYPE_CHECKING:
    from yearning.analysis.curves.result import Curve

_HEADLINES = {
    "meets_target": "Dev error meets the target of {target}.",
    "high_bias": "High bias: more data won't {reach}.",
    "high_variance": "High variance: more data helps.",
    "both": "High bias and high variance: more data can narrow the gap, but not {reach}.",
    "train_longer": "Train longer before buying data: the train error falls as the set grows, so it is steps "
    "that the fits lack.",
    "plateau": "Plateau: the gap is wide, but more of the same data hardly narrows it.",
    "cant_tell": "Can't tell whether more data helps.",
    "withheld": "Verdict withheld; the first note says why.",
    "diverged": "No verdict: the model has diverged. Its outputs are not finite.",
}
_ADVICE = {  # what helps, and what won't
    "high_bias": ("longer training, a larger model, better features, less regularization", "more training data alone"),
    "high_variance": ("more training data, augmentation, regularization", None),
    "both": ("longer training, a larger model or better features, along with more data", "more training data alone"),
    "train_longer": (
        "more epochs or a higher learning rate; then draw the curve again",
        "buying data on this evidence: more epochs may gain as much",
    ),
    "plateau": (
        "finding out whether dev differs from train (`ErrorDecomposition` with `train_dev=`), checking the labels, "
        "regularization",
        "more of the same training data",
    ),
    "cant_tell": ("a larger dev set or more `repeats`, to narrow the intervals", None),
}


def summarize(curve: "Curve") -> Iterator[Block]:
    name = curve.error_name[0].upper() + curve.error_name[1:]
    yield f"{name} by training examples, at equal {curve.budget}, with 95% intervals"
    yield Table(_rows(curve))
    yield " ".join([headline(curve), *_needed(curve)])
    if curve.verdict in _ADVICE:
        yield Remedies(*_ADVICE[curve.verdict])
    yield Notes(curve.notes)


def headline(curve: "Curve") -> str:
    """The verdict in one sentence."""
    if curve.budget == "steps" and curve.verdict in ("high_bias", "both"):
        steps = max(run.steps for run in curve.runs)
        return f"At {steps:,} steps the train error is too high for more data to fix. Longer training may lower it."
    if curve.target_error is None:
        return _HEADLINES[curve.verdict].format(reach="help much")
    target = figure(curve.target_error, is_rate=curve.is_rate)
    return _HEADLINES[curve.verdict].format(target=target, reach=f"reach the {target} target")


def _rows(curve: "Curve") -> list[list[str]]:
    has_repeats = len(curve.runs) > len(curve.sizes)
    rows = [["examples", "fits" if has_repeats else "", "steps", "train", "", "dev", "", ""]]
    for size, train, dev, runs in zip(curve.sizes, curve.train, curve.dev, by_size(curve.runs), strict=True):
        steps = [run.steps for run in runs if run.has_errors]
        row = [f"{size:,}", str(len(steps)) if has_repeats else ""]
        if steps:
            row += [f"{sum(steps) / len(steps):,.0f}", *cells(train, curve.is_rate), *cells(dev, curve.is_rate), ""]
        else:
            row += [""] * 5 + ["diverged" if runs[0].has_diverged else "left out"]
        rows.append(row)
    for size in () if curve.no_forecast else (2 * curve.sizes[-1], 4 * curve.sizes[-1]):
        rows.append([f"{size:,}", "", "", "", "", *cells(curve.forecast(size), curve.is_rate), "forecast"])
    width = max(len(row[0]) for row in rows)
    return [[row[0].rjust(width), *row[1:]] for row in rows]


def _needed(curve: "Curve") -> list[str]:
    """A sentence on the examples that the target takes, where buying them is in question."""
    target = curve.target_error
    if target is None or curve.no_forecast or curve.dev[-1].value <= target:
        return []
    if curve.verdict in ("high_bias", "both", "train_longer"):
        return []
    needed, horizon = curve.examples_needed(), HORIZON * curve.sizes[-1]
    (low, high), start = needed.bounds, f"The {figure(target, is_rate=curve.is_rate)} target"
    if math.isinf(needed.value):
        least = f", though {_rounded(low)} might do" if curve.verdict == "high_variance" and low < horizon else ""
        return [f"{start} likely takes more examples than can be told from here, over {_rounded(horizon)}{least}."]
    most = _rounded(high) if math.isfinite(high) else "more than can be told from here"
    return [f"{start} takes about {_rounded(needed.value)} examples: from {_rounded(low)} to {most}."]


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
