"""Dividing a split into the part that people look at, and the part that tells whether looking has misled them."""

from typing import NamedTuple

import numpy as np

from yearning.analysis.arrays import Array

_WORST_SHARE = 0.1


class Division(NamedTuple):
    """Positions in the split, in the seeded order. What comes before `start` was an earlier eyeball part."""

    order: Array
    start: int
    stop: int

    @property
    def eyeball(self) -> Array:
        return self.order[self.start : self.stop]

    @property
    def blackbox(self) -> Array:
        return self.order[self.stop :]


def seeded_order(ids: Array, seed: int) -> Array:
    """By SplitMix64 of each id, so it depends on no library's generator, nor on the order of evaluation."""
    with np.errstate(over="ignore"):
        keys = (ids.astype(np.uint64) + np.uint64((seed % 2**32 << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)))


def divide(order: Array, is_mistake: Array, mistakes: int, start: int = 0) -> Division:
    """The shortest stretch with that many mistakes; or all, if the blackbox would keep under half as many."""
    places = np.flatnonzero(is_mistake[order[start:]])
    return Division(order, start, len(order) if len(places) < 1.5 * mistakes else start + int(places[mistakes - 1]) + 1)


def mistakes_among(totals: Array, sizes: Array, *, is_rate: bool, tolerance: float | None) -> Array:
    """An example with any wrong answer. In regression every answer is off, so by default the worst tenth."""
    errors = np.divide(totals, sizes, out=np.zeros(len(totals)), where=sizes > 0)
    if tolerance is not None:
        return np.asarray(errors > tolerance)
    least = 0 if is_rate or not np.isfinite(errors).any() else np.nanquantile(errors, 1 - _WORST_SHARE)
    return np.asarray((errors > 0) & (errors >= least))
