"""From fits to a verdict. Every rule about what a curve may say is in this file."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yearning.analysis.curves.forecast import FEWEST_SIZES, HORIZON
from yearning.analysis.curves.plan import Budget
from yearning.analysis.curves.result import Curve, Verdict
from yearning.analysis.curves.runs import Run, by_size, points
from yearning.analysis.estimate import Estimate
from yearning.analysis.text import figure, printable

_SUBSTANTIAL_SHARE = 0.25
_BRISK_SHARE = 0.15  # of the gap, closed by the last fourfold growth

AUGMENTED = (
    "The training examples change from one read to the next, as random augmentation makes them, which distorts "
    "the train error. The dev errors and the forecast hold. For a verdict, pass a copy of the training set without "
    "the random transform as `clean_train=`."
)


def judge(
    runs: Sequence[Run],
    *,
    target: float | None,
    error_name: str,
    is_rate: bool,
    budget: Budget,
    objection: str | None = None,
    notes: Sequence[str] = (),
) -> Curve:
    rows = by_size(runs)
    measured = [[run for run in row if run.has_errors] for row in rows]
    objection = objection or _objection_to_dev(runs)
    too_few = f"It takes fits at {FEWEST_SIZES} sizes or more." if sum(map(bool, measured)) < FEWEST_SIZES else None
    no_largest = None if measured[-1] else "No fit of the largest size gave an error."
    curve = Curve(
        sizes=tuple(round(np.mean([run.examples for run in row])) for row in rows),
        train=points([[run.train for run in row] for row in measured], is_rate=is_rate),
        dev=points([[run.dev for run in row] for row in measured], is_rate=is_rate),
        runs=tuple(run for row in rows for run in row),
        verdict="withheld",
        notes=(*_losses(runs), *notes),
        no_forecast=objection or no_largest or too_few,
        target_error=None if target is None else float(target),
        error_name=error_name,
        is_rate=is_rate,
        budget=budget,
    )
    verdict: Verdict = "withheld"
    if no_largest and any(run.has_diverged for run in rows[-1]):
        verdict, reasons = "diverged", []
    elif bar := objection or no_largest:
        reasons = [bar]
    else:
        verdict, reasons = _Reading(curve).verdict()
    return replace(curve, verdict=verdict, notes=(*reasons, *curve.notes))


class _Reading:
    """The shape of a curve at its large end, which is all that says anything about more data."""

    def __init__(self, curve: Curve) -> None:
        known = [place for place, error in enumerate(curve.dev) if math.isfinite(error.value)]
        self.curve, self.target = curve, curve.target_error
        self.sizes = [curve.sizes[place] for place in known]
        self.trains, self.devs = [curve.train[place] for place in known], [curve.dev[place] for place in known]
        self.train, self.dev = self.trains[-1], self.devs[-1]
        self.gap = self.dev - self.train
        self.substantial = _SUBSTANTIAL_SHARE * (self.dev.value - (self.target or 0))

    def verdict(self) -> tuple[Verdict, list[str]]:
        notes = self._no_better_than_constant()
        if self.target is not None and self.dev.value <= self.target:
            if notes:
                return "withheld", notes
            if self.dev.bounds[1] <= self.target:
                return "meets_target", []
            return "cant_tell", ["The dev error looks within the target, but it takes more dev examples to be sure."]
        if any(run.augmented for run in self.curve.runs):
            return "withheld", [AUGMENTED, *notes]
        if self.curve.no_forecast:
            return "withheld", [f"There is no curve to read. {self.curve.no_forecast}", *notes]
        verdict, reasons = self._from_shape()
        if self.target is not None and self.dev.bounds[0] <= self.target:
            notes.append("The target lies within the dev error's interval, so it may be met already.")
        return verdict, reasons + notes

    def _from_shape(self) -> tuple[Verdict, list[str]]:
        notes = []
        if self._is_starved_of_steps():
            if self.train.value >= self.substantial:
                return "train_longer", []
            notes.append(
                "The smaller fits got too few steps to learn their own examples, so the curve is steeper than data "
                "alone makes it, and the forecast may be too hopeful. `budget='steps'` removes that."
            )
        if self.gap.bounds[1] < 0:
            notes.append("Dev is easier than the training data, so the train error is no floor for the dev error.")
            return "high_bias" if self._is_out_of_reach() else "cant_tell", notes

        is_wide = self.gap.bounds[0] > 0 and self.gap.value >= self.substantial
        fall = self._recent_fall(self.devs)
        brisk = _BRISK_SHARE * self.gap.value
        is_falling = fall.value >= brisk and (fall.bounds[0] > brisk / 2 or (self.devs[0] - self.dev).bounds[0] > brisk)
        is_flat = not is_falling and fall.bounds[1] < _SUBSTANTIAL_SHARE * self.gap.value
        if self.target is None:
            # With nothing to reach, "data won't help" must rest on the gap being surely the lesser part.
            has_bias = self.train.bounds[0] >= self.substantial and (is_wide or self.gap.bounds[1] < self.train.value)
            notes += ["The train error may all be unavoidable. Give `target_error=` for a firmer verdict."] * has_bias
        else:
            has_bias = self.train.bounds[0] > self.target
            if not has_bias and self.train.bounds[1] > self.target:
                notes.append("The train error is near the target, so more data alone may not reach it.")
        if has_bias:
            notes += ["The gap is wide, but more of the same data has hardly narrowed it."] * (is_wide and is_flat)
            return "both" if is_wide else "high_bias", notes
        if is_wide and is_flat:
            return "plateau", notes
        return "high_variance" if is_wide and is_falling else "cant_tell", notes

    def _is_starved_of_steps(self) -> bool:
        """A train error can only fall with more examples if it is the steps that come with them that count."""
        fall, start = self._recent_fall(self.trains), self._quarter()
        is_steady = all(self.train.value < earlier.value for earlier in self.trains[start:-1])
        explains_dev = fall.value >= _SUBSTANTIAL_SHARE * self._recent_fall(self.devs).value
        return self.curve.budget == "epochs" and fall.bounds[0] > 0 and is_steady and explains_dev

    def _is_out_of_reach(self) -> bool:
        return self.target is not None and self.curve.forecast(HORIZON * self.sizes[-1]).bounds[0] > self.target

    def _quarter(self) -> int:
        """The place of the size nearest to a quarter of the largest."""
        return int(np.abs(np.log2(np.array(self.sizes[:-1]) * 4 / self.sizes[-1])).argmin())

    def _recent_fall(self, errors: Sequence[Estimate]) -> Estimate:
        """By how much the error fell for the last fourfold growth."""
        start = self._quarter()
        fall, scale = errors[start] - errors[-1], 2 / math.log2(self.sizes[-1] / self.sizes[start])
        return Estimate(fall.value * scale, *(bound * scale for bound in fall.bounds))

    def _no_better_than_constant(self) -> list[str]:
        constant = next((run.constant_answer_error for run in self.curve.runs[::-1] if run.has_errors), None)
        if constant is None or self.dev.bounds[1] < constant:
            return []
        return [
            "On dev the model is not clearly better than always giving one answer, whose error is "
            f"{figure(constant, is_rate=self.curve.is_rate)}."
        ]


def _objection_to_dev(runs: Sequence[Run]) -> str | None:
    if any("dev" in run.augmented for run in runs):
        return "The dev examples change from one read to the next. Take the random transform off the dev set."
    if len({run.dev_fingerprint for run in runs} - {None}) > 1:
        return "The dev examples differed between the fits, so their errors can't be compared. Give a fixed `dev=`."
    return None


def _losses(runs: Sequence[Run]) -> list[str]:
    """A note for each way in which fits were lost."""
    sizes: dict[str, list[int]] = {}
    for run in runs:
        if not run.has_errors:
            sizes.setdefault(run.failure or "It diverged: its outputs are not finite.", []).append(run.examples)
    return [
        f"Left out: {len(lost)} of {len(runs)} fits, on {', '.join(f'{n:,}' for n in sorted(set(lost)))} examples. "
        + printable(reason)
        for reason, lost in sizes.items()
    ]
