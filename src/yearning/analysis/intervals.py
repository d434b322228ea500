"""95% intervals that hold for small samples, zero errors, weights and groups."""

import math

import numpy as np
from scipy import special

from yearning.analysis.arrays import Array, codes
from yearning.analysis.estimate import Estimate

_TAIL = 0.025
NORMAL_QUANTILE = 1.959963984540054


def mean_estimate(
    totals: Array, sizes: Array | None = None, *, groups: Array | None = None, is_rate: bool, among: float = 1
) -> Estimate:
    """Estimate sum(totals) / sum(sizes), where examples, or whole `groups`, are the independent units.

    Each bound imagines one more unit, about as extreme as the data make plausible, and takes a quantile
    of the beta distribution with the mean and variance that would then result. For plain right-or-wrong
    outcomes this is exactly the Clopper-Pearson interval.

    Args:
        totals: (n,) non-negative error of each example: 0 or 1, wrong tokens, a squared error.
        sizes: (n,) what each example adds to the denominator: its tokens, its cost. Default: 1.
        groups: (n,) labels of examples that succeed or fail together.
        is_rate: whether the ratio cannot pass 1.
        among: how many estimates this one was picked from. The intervals of them all hold at once.
    """
    totals = totals.astype(np.float64)
    sizes = np.ones(len(totals)) if sizes is None else sizes.astype(np.float64)
    if groups is not None:
        unit = codes(groups)
        totals, sizes = np.bincount(unit, totals), np.bincount(unit, sizes)
    totals, sizes = totals[sizes > 0], sizes[sizes > 0]
    value = float(totals.sum() / sizes.sum())
    if not math.isfinite(value):
        return Estimate(math.nan)
    if len(totals) == 1:
        return Estimate(value, 0.0, 1.0 if is_rate else math.inf)

    rates = totals / sizes
    best, worst = max(2 * float(rates.min()) - value, 0.0), 2 * float(rates.max()) - value
    if is_rate:
        # The fewer units show a mistake, the less is known about how bad a unit can be.
        worst = min(max(worst, 1 / (1 + np.count_nonzero(rates))), 1.0)
        best = min(best, 1 - 1 / (1 + np.count_nonzero(rates < 1)))
    is_binomial = is_rate and np.ptp(sizes) == 0 and bool(((rates == 0) | (rates == 1)).all())
    widening = 1.0 if is_binomial else _student_widening(len(totals))
    extra_size = np.square(sizes).sum() / sizes.sum()
    size = sizes.sum() + extra_size
    ceiling = 1.0 if is_rate else worst

    def bound(extra_rate: float, quantile: float) -> float:
        mean = (totals.sum() + extra_rate * extra_size) / size
        spread = np.square(totals - mean * sizes).sum() + ((extra_rate - mean) * extra_size) ** 2
        variance = spread / size**2 * (len(totals) + 1) / (len(totals) + 2) * widening
        if variance <= (1e-9 * mean) ** 2:
            return float(mean)
        share = mean / ceiling
        strength = share * (1 - share) / (variance / ceiling**2) - 1
        if strength <= 0:
            return float(ceiling * round(quantile))
        return float(ceiling * special.betaincinv(share * strength, (1 - share) * strength, quantile))

    tail = _TAIL / among
    return Estimate(value, min(bound(best, tail), value), max(bound(worst, 1 - tail), value))


def rate_estimate(rate: float, trials: float) -> Estimate:
    """The Clopper-Pearson interval."""
    low = special.betaincinv(rate * trials, (1 - rate) * trials + 1, _TAIL) if rate > 0 else 0.0
    high = special.betaincinv(rate * trials + 1, (1 - rate) * trials, 1 - _TAIL) if rate < 1 else 1.0
    return Estimate(rate, float(low), float(high))


def jackknife_blocks(examples: int, groups: Array | None, most: int) -> Array:
    """Deal the examples, or whole groups, at random into at most `most` blocks. Returns (n,) block numbers."""
    unit = np.arange(examples) if groups is None else codes(groups)
    return np.asarray(np.random.default_rng(0).permutation(int(unit.max()) + 1)[unit] % most)


def count_units(examples: int, groups: Array | None) -> int:
    return examples if groups is None else int(codes(groups).max()) + 1


def jackknife_estimate(
    value: float,
    leave_outs: Array,
    *,
    is_rate: bool,
    units: int,
    most_trials: float,
    slack: tuple[float, float] = (0, 0),
) -> Estimate:
    """An interval for any statistic, from its values with each block of examples left out in turn.

    A rate gets the Clopper-Pearson interval of the number of trials that explains its variance, up to
    `most_trials`. A perfect score has no variance, and counts the independent `units` instead.
    The interval also spans the bias that the jackknife finds, or `slack` (below, above) if that is more.
    """
    leave_outs = leave_outs[np.isfinite(leave_outs)]
    blocks = len(leave_outs)
    if not math.isfinite(value):
        return Estimate(math.nan)
    if blocks < 2:
        return Estimate(value, *((0.0, 1.0) if is_rate else (-math.inf, math.inf)))
    variance = float((blocks - 1) * leave_outs.var()) * _student_widening(blocks)
    bias = (blocks - 1) * (float(leave_outs.mean()) - value)
    least, most = min(value - slack[0], value - bias), max(value + slack[1], value - bias)

    if is_rate and 0 <= value <= 1:
        least, most = max(least, 0.0), min(most, 1.0)
        trials = min(most_trials, value * (1 - value) / variance if variance > 1e-18 and 0 < value < 1 else units)
        return Estimate(value, rate_estimate(least, trials).low, rate_estimate(most, trials).high)

    margin = NORMAL_QUANTILE * math.sqrt(variance)
    # Losses are skewed: a sample that missed the rare large ones looks both smaller and steadier.
    skew = margin**2 / value if value > margin else margin
    return Estimate(value, least - margin, most + margin + skew)


def _student_widening(units: int) -> float:
    """The factor on a variance that was itself estimated from few units."""
    return float(special.stdtrit(units - 1, 1 - _TAIL) / NORMAL_QUANTILE) ** 2
