"""The difference between two errors that were measured on the same examples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from yearning.analysis import paired
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import rate_estimate


class Difference(NamedTuple):
    estimate: Estimate
    p_value: float


def paired_difference(a: Array, b: Array, sizes: Array | None, groups: Array | None) -> Difference:
    """Of a minus b, each (seeds, n): the mean over the seeds of sum(errors) / sum(sizes)."""
    is_binary = is_right_or_wrong(a) and is_right_or_wrong(b)
    if is_binary and len(a) == len(b) == 1 and sizes is None and groups is None:
        return mcnemar(int(np.count_nonzero(a > b)), int(np.count_nonzero(a < b)), a.shape[1])
    sizes = np.ones(a.shape[1]) if sizes is None else sizes
    changes = a.mean(0) - b.mean(0)
    spreads = [
        paired.over_units(changes, sizes, groups, one_mistake=is_binary / min(len(a), len(b))),
        *seed_spreads([side.sum(1) / sizes.sum() for side in (a, b)]),
    ]
    value = float(changes.sum() / sizes.sum())
    return Difference(paired.estimate(value, spreads), paired.p_value(value, spreads))


def seed_spreads(sides: Sequence[Array]) -> list[paired.Spread]:
    """Of a difference of two means. A side with one seed is allowed twice the variance that the other shows."""
    several = [side for side in sides if len(side) > 1]
    alone = len(sides) - len(several)
    # The fewer seeds set the degrees of freedom, since a few may agree by chance.
    freedom = min(map(len, several), default=2) - 1
    return [paired.Spread(float(side.var(ddof=1)) * (1 / len(side) + 2 * alone), freedom) for side in several]


def mcnemar(only_a: int, only_b: int, examples: int) -> Difference:
    """The exact test. The interval excludes 0 just when p < 0.05.

    The difference is the share of examples on which the two disagree, times how one-sided the disagreements are.
    """
    count = only_a + only_b
    disagreement = rate_estimate(count / examples, examples)
    if not count:
        return Difference(Estimate(0.0, -disagreement.bounds[1], disagreement.bounds[1]), 1.0)
    larger = rate_estimate(max(only_a, only_b) / count, count)
    lead, least, most = (2 * share - 1 for share in (larger.value, *larger.bounds))
    low, high = (Estimate(lead, max(least, 0.0), most) * disagreement).bounds
    low = least * disagreement.bounds[1] if least <= 0 else low
    high = max(high, -low)
    value, p_value = abs(only_a - only_b) / examples, min(2 * float(special.bdtr(min(only_a, only_b), count, 0.5)), 1.0)
    high = min(high, 1.0)
    return Difference(Estimate(value, low, high) if only_a >= only_b else Estimate(-value, -high, -low), p_value)


def is_right_or_wrong(errors: Array) -> bool:
    return bool(((errors == 0) | (errors == 1)).all())


def unpaired_difference(a: Sequence[Estimate], b: Sequence[Estimate]) -> Estimate:
    """For each seed's estimate, where the two sides were measured on other examples."""

    def pooled(side: Sequence[Estimate]) -> Estimate:
        return Estimate(*np.mean([(item.value, *item.bounds) for item in side], 0).tolist())

    spreads = seed_spreads([np.array([item.value for item in side]) for side in (a, b)])
    difference = pooled(a) - pooled(b) - paired.estimate(0, spreads)
    return difference if math.isfinite(difference.value) else Estimate(math.nan)
