"""Intervals for a difference that is measured on the same examples, and varies for more than one reason."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from yearning.analysis.arrays import Array, codes
from yearning.analysis.estimate import Estimate


class Spread(NamedTuple):
    """The variance that one cause gives an estimate, and the degrees of freedom with which that is known."""

    variance: float
    freedom: float


def over_units(totals: Array, sizes: Array, units: Array | None = None, *, one_mistake: float = 0.0) -> Spread:
    """Of sum(totals) / sum(sizes), if other examples, or other whole `units`, had been drawn.

    `one_mistake` is what a single changed answer adds to a total, for each unit of size. One is always allowed for,
    since a few examples may show none.
    """
    if units is not None:
        unit = codes(units)
        totals, sizes = np.bincount(unit, totals), np.bincount(unit, sizes)
    if (count := int(np.count_nonzero(sizes))) < 2:
        return Spread(math.inf, 1)
    squares = np.square(totals - sizes * totals.sum() / sizes.sum()).sum() * count / (count - 1)
    return Spread(float(squares / sizes.sum() ** 2 + (one_mistake / count) ** 2), count - 1)


def estimate(value: float, spreads: Iterable[Spread], *, among: int = 1) -> Estimate:
    """Student's interval with Satterthwaite's degrees of freedom. Those of `among` estimates all hold at once."""
    variance, freedom = _combined(spreads)
    margin = float(special.stdtrit(freedom, 1 - 0.025 / among)) * math.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin))


def p_value(value: float, spreads: Iterable[Spread]) -> float:
    """Two-sided, for a true value of 0. It is below 0.05 just when `estimate` excludes 0."""
    variance, freedom = _combined(spreads)
    return 2 * float(special.stdtr(freedom, -abs(value) / math.sqrt(variance))) if variance else float(not value)


def _combined(spreads: Iterable[Spread]) -> Spread:
    spreads = [spread for spread in spreads if spread.variance > 0]
    variance = sum(spread.variance for spread in spreads)
    if not 0 < variance < math.inf:
        return Spread(variance, 1)
    return Spread(variance, 1 / sum((spread.variance / variance) ** 2 / spread.freedom for spread in spreads))


def widened(error: Estimate, spread: Spread, *, is_rate: bool) -> Estimate:
    """An error's interval over examples, allowing for one more cause."""
    low, high = (error - estimate(0, [spread])).bounds
    return Estimate(error.value, max(low, 0.0), min(high, 1.0) if is_rate else high)
