"""A learning curve of any length, spacing and unit, as the fixed inputs of the forecasting network.

Only ratios of sizes and ratios of errors go in, so a forecast is the same in percents as in fractions,
and for sizes per class as for totals.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yearning.analysis.arrays import Array

_DOUBLINGS = np.arange(-4.0, 1)  # where the curve is read off, counted from its largest size
_EXPONENTS = np.geomspace(0.03, 2, 24)
_FLOOR = 0.02  # this share of the largest error is added to them all, so that zeros have a logarithm


class Description(NamedTuple):
    features: Array
    unit: float  # about the error at the largest size; the network answers in multiples of it
    floor: float


def describe(sizes: Array, dev: Sequence[Array], train: Sequence[Array] | None) -> Description:
    """`sizes` ascend, and `dev[i]` and `train[i]` hold the errors of the runs at `sizes[i]`."""
    doublings = np.log2(sizes / sizes[-1])
    first = min(int(np.searchsorted(doublings, _DOUBLINGS[0] - 0.1)), len(sizes) - 3)
    doublings, dev = doublings[first:], dev[first:]
    means, runs = np.array([errors.mean() for errors in dev]), np.array([len(errors) for errors in dev])
    floor = _FLOOR * means.max() or 1e-12
    unit = float(np.interp([-1, 0, 0, 0], doublings, means).mean() + floor)

    def logs(errors: Array) -> Array:
        return np.asarray(np.log((errors + floor) / unit))

    def read_off(values: Array) -> Array:
        return np.asarray(np.interp(_DOUBLINGS, doublings, values))

    weights = runs * 2**doublings
    slope, level = np.polyfit(doublings, logs(means), 1, w=np.sqrt(weights))
    curve = read_off(logs(means))
    scatter = np.array([errors.std(ddof=1) if len(errors) > 1 else 0 for errors in dev]) / unit
    features = [
        *curve,
        *np.diff(curve),
        slope,
        level,
        np.log(floor / unit),
        *_power_law(doublings, means / unit, weights),
        max(doublings[0], _DOUBLINGS[0]),
        1 / min(len(means), len(_DOUBLINGS)),
        1 / min(runs[-2:].mean(), 3),
        *_soft_log(read_off(scatter)[-3:]),
        _soft_log(np.average(scatter, weights=weights)),
        logs(np.array([dev[-1].min(), min(errors.min() for errors in dev)])),
    ]
    trained = np.zeros(len(_DOUBLINGS))
    if train is not None:
        trained = read_off(np.array([errors.mean() for errors in train[first:]])) / unit
    gap = np.zeros(len(_DOUBLINGS)) if train is None else read_off(means) / unit - trained
    features += [train is not None, *np.log1p(trained), *np.arcsinh(np.diff(trained) * 4), *np.arcsinh(gap * 4)]
    return Description(np.hstack(features), unit, float(floor))


def _power_law(doublings: Array, errors: Array, weights: Array) -> list[Any]:
    """What the best a + b·n^-c says: its exponent, its values now and at 4× the size, and how well it fits."""
    terms = 2 ** np.outer(-_EXPONENTS, doublings)
    weights = weights / weights.sum()
    centred = terms - (terms @ weights)[:, None]
    scales = (centred * errors) @ weights / (centred**2 @ weights)
    asymptotes = errors @ weights - scales * (terms @ weights)
    misfits = np.sqrt((errors - asymptotes[:, None] - scales[:, None] * terms) ** 2 @ weights)
    # Averaging the near-best exponents keeps the features continuous in the errors.
    shares = np.exp(-0.5 * ((misfits / (misfits.min() + 1e-3)) ** 2 - 1) * 3)
    shares /= shares.sum()
    now, later = (shares @ (asymptotes + scales * factor**-_EXPONENTS) for factor in (1, 4))
    return [shares @ np.log(_EXPONENTS), np.clip(now, 0, 2), np.clip(later, 0, 2), _soft_log(misfits.min())]


def _soft_log(spread: Array | float) -> Array:
    return np.asarray(np.log(spread + 0.003))
