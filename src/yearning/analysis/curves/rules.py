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
from yearning.analysis.misleading import FAVOURS_RARE, counts_mistakes, no_better_note
from yearning.analysis.text import printable

_SUBSTANTIAL_SHARE = 0.25
_FEWEST_FOR_PLATEAU = 100  # examples. With fewer, which ones were drawn matters more than how many
_NOTICEABLE_SHARE = 0.05  # of what dev has to lose, lost in the last fourfold growth
_BRISK_SHARE = 0.15  # of the gap, closed by the last fourfold growth
_ABOUT_THE_GAP = ("high_variance", "plateau")

AUGMENTED = (
    "The training examples change from one read to the next, as random augmentation makes them, which distorts "
    "the train error. The dev errors and the forecast hold. For a verdict, pass a copy of the training set without "
    "the random transform as `clean_train=`."
)
_UNTRAINED = (
    "The largest fit learned, but the smaller ones did no better than a constant answer. They may not have followed "
    "its recipe, as when a `rank_zero_only` hook steers training, or they had too few steps."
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
    objection = objection or _objection_to_errors(runs)
    too_few = f"It takes fits at {FEWEST_SIZES} sizes or more." if sum(map(bool, measured)) < FEWEST_SIZES else None
    no_largest = None if measured[-1] else "No fit of the largest size gave an error."
    curve = Curve(
        sizes=tuple(round(np.mean([run.examples for run in row])) for row in rows),
        train=points([[run.train for run in row] for row in measured], is_rate=is_rate),
        dev=points([[run.dev for run in row] for row in measured], is_rate=is_rate),
        runs=tuple(run for row in rows for run in row),
        verdict="withheld",
        notes=(*_left_out(runs), *notes),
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
        self.constant = next(run.constant_answer_error for run in curve.runs[::-1] if run.has_errors)
        self.room = self.dev.value - (self.target or 0)

    def verdict(self) -> tuple[Verdict, list[str]]:
        notes = self._no_better_than_constant()
        if self.target is not None and self.dev.value <= self.target:
            if notes:
                return "withheld", notes
            if self.dev.bounds[1] <= self.target:
                is_lax = self.curve.is_rate and self.target > 0.5
                return "meets_target", ["The target allows most answers to be wrong. Is it an accuracy?"] * is_lax
            return "cant_tell", ["The dev error looks within the target, but it takes more dev examples to be sure."]
        if any(run.augmented for run in self.curve.runs):
            return "withheld", [AUGMENTED, *notes]
        if self.curve.no_forecast:
            return "withheld", [f"There is no curve to read. {self.curve.no_forecast}", *notes]
        if self._only_the_largest_learned():
            return "withheld", [_UNTRAINED, *notes]
        verdict, reasons = self._from_shape()
        if self.curve.favours_rare and counts_mistakes(self.curve.error_name) and verdict not in _ABOUT_THE_GAP:
            return "withheld", [FAVOURS_RARE, *notes]
        if self.target is not None and self.dev.bounds[0] <= self.target and self.room < self.target:
            notes.append("The target lies within the dev error's interval, so it may be met already.")
        return verdict, reasons + notes

    def _from_shape(self) -> tuple[Verdict, list[str]]:
        notes = []
        is_above_target = self.target is not None and self.train.bounds[0] > self.target
        if self._is_starved_of_steps():
            if is_above_target or self.train.value >= _SUBSTANTIAL_SHARE * self.dev.value:
                return "train_longer", []
            notes.append(
                "The smaller fits got too few steps to learn their own examples, so the curve is steeper than data "
                "alone makes it, and the forecast may be too hopeful. `budget='steps'` removes that."
            )
        if self.gap.bounds[1] < 0:
            notes.append("Dev is easier than the training data, so the train error is no floor for the dev error.")
            return "high_bias" if self._is_out_of_reach() else "cant_tell", notes

        is_wide = self.gap.bounds[0] > 0 and self.gap.value >= _SUBSTANTIAL_SHARE * self.room
        if is_above_target:
            return "both" if is_wide else "high_bias", notes
        if not is_wide:
            # With nothing to reach, "data won't help" must rest on the gap being surely the lesser part.
            is_mostly_bias = self.gap.bounds[1] < self.train.bounds[0]
            if self.target is None and is_mostly_bias:
                return "high_bias", [*notes, "The train error may all be unavoidable; `target_error=` would tell."]
            return "cant_tell", notes
        if self.target is not None and self.train.value > self.target:
            return "cant_tell", [*notes, "The train error is about at the target, so more data may not reach it."]
        if self._is_falling():
            return "high_variance", notes
        return "plateau" if self.sizes[-1] >= _FEWEST_FOR_PLATEAU and self._is_flat() else "cant_tell", notes

    def _is_falling(self) -> bool:
        """Briskly of late, and beyond chance: of late, or else over the whole curve and its last step."""
        fall, brisk = self._recent_fall(self.devs), _BRISK_SHARE * min(self.gap.value, self.room)
        has_trend = (self.devs[0] - self.dev).bounds[0] > brisk and self.dev.value < self.devs[-2].value
        return fall.value >= brisk and (fall.bounds[0] > brisk / 2 or has_trend)

    def _is_flat(self) -> bool:
        is_reached = self.target is not None and math.isfinite(self.curve.examples_needed().value)
        little = _SUBSTANTIAL_SHARE * min(self.gap.value, self.room)
        return self._recent_fall(self.devs).bounds[1] < little and not is_reached

    def _is_starved_of_steps(self) -> bool:
        """A train error can only fall with more examples if it is the steps that come with them that count."""
        fall, start = self._recent_fall(self.trains), self._quarter()
        is_steady = all(self.train.value < earlier.value for earlier in self.trains[start:-1])
        # Small sets are easier to fit, so a train error that fell all the way is telling even if each fall is slight.
        # But not once dev has levelled off: then only the small fits lacked steps.
        dev_fall = self._recent_fall(self.devs).value
        has_trend = (
            start > 0 and (self.trains[0] - self.train).bounds[0] > 0 and dev_fall > _NOTICEABLE_SHARE * self.room
        )
        is_clear = has_trend or (fall.bounds[0] > 0 and is_steady)
        explains_dev = fall.value > max(_SUBSTANTIAL_SHARE * dev_fall, 0)
        return self.curve.budget == "epochs" and is_clear and explains_dev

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

    def _only_the_largest_learned(self) -> bool:
        if self.constant is None or self.dev.bounds[1] >= self.constant / 2:
            return False
        return all(dev.bounds[1] >= self.constant for dev in self.devs[:-1])

    def _no_better_than_constant(self) -> list[str]:
        if self.constant is None or self.curve.beats_constant:
            return []
        return [no_better_note(self.dev, self.constant, is_rate=self.curve.is_rate)]


def _objection_to_errors(runs: Sequence[Run]) -> str | None:
    if any(run.dev.value < 0 or run.train.value < 0 for run in runs):
        return "An error is negative, but a curve is read as falling towards zero. Add a constant to it."
    if any("dev" in run.augmented for run in runs):
        return "The dev examples change from one read to the next. Take the random transform off the dev set."
    if len({run.dev_fingerprint for run in runs} - {None}) > 1:
        return "The dev examples differed between the fits, so their errors can't be compared. Give a fixed `dev=`."
    return None


def _left_out(runs: Sequence[Run]) -> list[str]:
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
