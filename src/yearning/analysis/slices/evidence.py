"""How strongly the errors say that a slice is worse than the rest."""

from functools import cached_property

import numpy as np
from scipy import special

from yearning.analysis.arrays import Array, codes

_CLIPPED = 0.99
_POINTS = 2_000


def likelihood_ratio(rows: Array, wrong: Array, all_rows: float, all_wrong: float) -> Array:
    """The log of it, for two error rates against one. Zero where the slice is no worse than the rest."""

    def fit(rows: Array | float, wrong: Array | float) -> Array:
        wrong = np.clip(wrong, 0, rows)
        return np.asarray(
            special.xlogy(wrong, wrong) + special.xlogy(rows - wrong, rows - wrong) - special.xlogy(rows, rows)
        )

    ratio = fit(rows, wrong) + fit(all_rows - rows, all_wrong - wrong) - fit(all_rows, all_wrong)
    return np.asarray(np.where(wrong * all_rows > rows * all_wrong, ratio, 0.0))


def as_chances(errors: Array) -> Array:
    """Errors on a scale of 0 to 1. The very largest are clipped, so that one wild example makes no slice."""
    if not (positive := errors[errors > 0]).size:
        return errors
    return np.asarray(np.minimum(errors / np.quantile(positive, _CLIPPED), 1))


class Null:
    """The errors of some examples, if chance alone had dealt them out."""

    def __init__(self, chances: Array, groups: Array | None) -> None:
        self._chances, self._total = chances, float(chances.sum())
        self._is_binary = bool(((chances == 0) | (chances == 1)).all())
        self._units = None if groups is None else codes(groups)

    def p_value(self, inside: Array, *, may_be_a_group: bool = True) -> float:
        """One-sided, for the slice that is True in `inside`.

        `may_be_a_group`: if it is one whole group, the finding is that this group fails, not others like it.
        """
        count, size, wrong = len(inside), int(np.count_nonzero(inside)), float(self._chances[inside].sum())
        if wrong * count <= size * self._total or size == count:
            return 1.0
        p_value = _fisher(count, self._total, size, wrong) if self._is_binary else self._chernoff(size, wrong)
        if self._units is None and self._is_binary:
            return p_value
        if may_be_a_group and self._units is not None and np.array_equal(inside, self._units == self._units[inside][0]):
            return p_value
        return max(p_value, self._by_own_spread(inside))

    def _chernoff(self, size: int, total: float) -> float:
        """From the errors' own distribution: the normal tail is far too light for losses."""
        slopes, log_moments = self._log_moments
        rate = (slopes * total / size - log_moments).max()
        return float(np.exp(-size * max(rate, 0) / (1 - size / len(self._chances))))

    @cached_property
    def _log_moments(self) -> tuple[Array, Array]:
        bins = np.rint(self._chances * _POINTS).astype(int)
        counts = np.bincount(bins)
        values = np.bincount(bins, self._chances)[counts > 0] / counts[counts > 0]
        slopes = np.geomspace(1e-4, 1e3, 160)
        return slopes, special.logsumexp(slopes[:, None] * values, 1, counts[counts > 0] / len(bins))

    def _by_own_spread(self, inside: Array) -> float:
        """Student's test over whole units, for a slice that only varies more, or whose examples fail together."""
        units = np.arange(len(inside)) if self._units is None else self._units
        sides = [
            (np.bincount(units[side], self._chances[side]), np.bincount(units[side])) for side in (inside, ~inside)
        ]
        counts = [np.count_nonzero(sizes) for _, sizes in sides]
        if min(counts) < 2:
            return 1.0
        means = [totals.sum() / sizes.sum() for totals, sizes in sides]
        variances = [
            np.square(totals - mean * sizes).sum() / sizes.sum() ** 2 * count / (count - 1)
            for (totals, sizes), mean, count in zip(sides, means, counts, strict=True)
        ]
        if self._units is not None:  # a few groups that all fail show no spread, but may be chance
            totals, sizes = np.bincount(units, self._chances), np.bincount(units)
            excess = np.square(totals - sizes * self._total / len(units)).sum() / np.square(sizes).sum()
            variances[0] = max(variances[0], excess * np.square(sides[0][1]).sum() / sides[0][1].sum() ** 2)
        return float(special.stdtr(min(counts) - 1, (means[1] - means[0]) / max(np.sqrt(sum(variances)), 1e-12)))


def _fisher(count: int, all_wrong: float, size: int, wrong: float) -> float:
    def ways(many: Array | float, few: Array | float) -> Array:
        return np.asarray(-np.log(many + 1) - special.betaln(many - few + 1, few + 1))

    more = np.arange(wrong, min(size, all_wrong) + 1)
    return float(np.exp(ways(all_wrong, more) + ways(count - all_wrong, size - more) - ways(count, size)).sum())
