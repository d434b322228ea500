"""The errors of the eyeball and blackbox parts, and the verdict on them."""

from dataclasses import dataclass

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.review.eyeball import Division
from yearning.analysis.review.result import Review, Verdict


@dataclass(frozen=True, eq=False)
class Errors:
    """Of each example of a split. The error of a part is its `totals` over its `sizes`."""

    totals: Array
    sizes: Array
    is_mistake: Array
    groups: Array | None
    name: str
    is_rate: bool

    def of(self, rows: Array, *, by_group: bool = True) -> Estimate:
        if not self.sizes[rows].any():
            return Estimate(np.nan)
        groups = self.groups[rows] if by_group and self.groups is not None else None
        return mean_estimate(self.totals[rows], self.sizes[rows], groups=groups, is_rate=self.is_rate)


def judge(
    errors: Errors, division: Division, split: str, draw: int, first_gap: float | None, objection: str | None
) -> Review:
    """`first_gap`: the gap when this eyeball part was first shown; None if nobody has looked at it yet."""
    parts = {"all": np.arange(len(errors.totals)), "eyeball": division.eyeball, "blackbox": division.blackbox}
    parts = {name: rows for name, rows in parts.items() if len(rows)}
    estimates = {name: errors.of(rows) for name, rows in parts.items()}
    gap = None
    if "blackbox" in parts:
        # Examples are dealt to the parts one by one, so groups add nothing to the uncertainty of the gap.
        blackbox, eyeball = (
            estimates[name] if errors.groups is None else errors.of(parts[name], by_group=False)
            for name in ("blackbox", "eyeball")
        )
        gap = blackbox - eyeball
    verdict: Verdict = "mistakes_found" if errors.is_mistake.any() else "no_mistakes"
    if np.isnan(errors.totals).any():
        verdict = "diverged"
    elif objection:
        verdict = "withheld"
    elif gap and first_gap is not None and is_overfit(gap, first_gap):
        verdict = "eyeball_overfit"
    examples = {name: len(rows) for name, rows in parts.items()}
    mistakes = {name: int(errors.is_mistake[rows].sum()) for name, rows in parts.items()}
    notes = (objection,) if objection else ()
    return Review(verdict, split, estimates, examples, mistakes, gap, draw, errors.name, errors.is_rate, notes)


def is_overfit(gap: Estimate, first_gap: float) -> bool:
    """The eyeball part is better beyond chance, and most of its lead has come since it was first shown."""
    return gap.bounds[0] > 0 and gap.value > 2 * first_gap
