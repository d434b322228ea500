"""What the rules read from the evidence, and what they propose."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.estimate import Estimate
from yearning.analysis.text import figure, phrase

SUBSTANTIAL = 0.25  # of the error that could be avoided
NOTICEABLE = 0.1  # of the dev error, where it is not known how much could be avoided
EXPLAINS = 0.4  # of a gap, for a particular cause to take its place

BIAS, TO_DEV = ("avoidable_bias", "bias"), ("data_mismatch", "variance_or_mismatch")


class Tier(IntEnum):
    FIRST = 0
    CAUSE = 1
    FREE = 2
    ALSO = 3


@dataclass(frozen=True)
class Proposal:
    """`share`: of the error that `gain` is a part of. `explains`: the gaps whose place it takes; `gap`: its own."""

    key: str
    evidence: tuple[str, ...]
    gain: Estimate | None = None
    share: float = 0.0
    tier: Tier = Tier.CAUSE
    is_rate: bool = True
    what: str = ""
    gap: str | None = None
    explains: tuple[str, ...] = ()


def _worst_dev_set(whole: Decomposition | None) -> tuple[str | None, Decomposition | None]:
    if whole is None or not whole.dev_sets:
        return None, whole
    name = max(whole.dev_sets, key=lambda name: np.nan_to_num(whole.dev_sets[name].dev.value, nan=math.inf))
    return name, whole if name == next(iter(whole.dev_sets)) else whole.dev_sets[name]


class Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.curve = evidence, evidence.learning_curve
        self.dev_set, self.whole = _worst_dev_set(evidence.decomposition)
        whole, curve, review = self.whole, self.curve, evidence.error_analysis
        is_of_this_dev = review and review.split == "dev" and whole is evidence.decomposition and evidence.is_one_dev
        self.review = review if review and is_of_this_dev and review.verdict != "withheld" else None
        results = (whole or curve, review, evidence.verification, evidence.scorecard)
        self.has_diverged = any(result is not None and result.verdict == "diverged" for result in results)
        # A withheld decomposition names causes only where they stand; nothing else may be read from it.
        self.trusted = whole if whole and (whole.verdict in ("gaps_found", "cant_tell") or whole.causes) else None
        self.is_stuck = whole is not None and not whole.beats_constant

        main, nothing = whole or curve, Estimate(0.0)
        self.dev = dev = whole.dev if whole else curve.dev[-1] if curve else Estimate(math.nan)
        targets = (item.target_error for item in (whole, curve) if item and main and item.error_name == main.error_name)
        self.target = next((target for target in targets if target is not None), None)
        # Within the target, though perhaps not surely, there is nothing to fix.
        is_judged = main is not None and main.verdict != "withheld" and not self.is_stuck
        self.is_good_enough = is_judged and self.target is not None and dev.value <= self.target
        self.meets_target = self.is_good_enough and dev.bounds[1] <= (self.target or 0) + 1e-12
        self.is_rate = main.is_rate if main else True
        self.has_optimal = whole is not None and not {"optimal", "optimal_dev"}.isdisjoint(whole.errors)
        self.room = dev - (whole.errors.get("optimal_dev", whole.errors.get("optimal", nothing)) if whole else nothing)

    def proposal(
        self,
        key: str,
        said: list[str],
        gain: Estimate,
        *,
        tier: Tier = Tier.CAUSE,
        gap: str | None = None,
        explains: tuple[str, ...] = (),
    ) -> Proposal:
        share = gain.value / self.room.value if self.room.value > 0 else 0.0
        return Proposal(key, tuple(said), self.capped(gain), share, tier, self.is_rate, gap=gap, explains=explains)

    def capped(self, gain: Estimate) -> Estimate:
        """A gap can be larger than all that dev has to lose, as where dev is easier than train."""
        return self.room if gain.value > self.room.value > 0 else gain

    def end_of_fit(self) -> Decomposition | None:
        """The fit's last state, if these weights are an earlier checkpoint's and the fit went on only to memorise."""
        now, history = self.evidence.decomposition, self.evidence.history
        if not (now and history):
            return None
        end = history[-1]
        has_memorised = (now.train - end.train).bounds[0] > 0 >= (now.dev - end.dev).bounds[0]
        is_earlier = any(
            np.allclose([old.train.value, old.dev.value], [now.train.value, now.dev.value], 1e-3) for old in history
        )
        return end if is_earlier and has_memorised else None

    def explained(self, gain: Estimate, gaps: tuple[str, ...]) -> tuple[str, ...]:
        whole = self.trusted
        return tuple(
            name for name in gaps if whole and name in whole.causes and gain.value >= EXPLAINS * whole.gaps[name].value
        )

    def gap_sentence(self, name: str) -> str:
        assert self.whole
        gap, errors = GAPS[name], self.whole.errors
        ends = [
            f"{split.replace('_', '-')} error {figure(errors[split].value, is_rate=self.is_rate)}"
            for split in (gap.upper, gap.lower)
            if split
        ]
        return f"{gap.title.capitalize()} is {self.show(self.whole.gaps[name])}: {' against '.join(ends)}."

    def show(self, estimate: Estimate) -> str:
        return phrase(estimate, self.is_rate)
