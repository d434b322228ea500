"""The dev error to expect from more examples, and the examples needed for an error."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.curves import network
from yearning.analysis.curves.features import describe
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import rate_estimate

FEWEST_SIZES = 3
HORIZON = 16  # times the largest size: as far as the intervals have been checked
_EASIER_DEV = 1.25


def forecast(
    sizes: Any, dev_errors: Any, *, at: float, train_errors: Any = None, dev_size: int | None = None
) -> Estimate:
    """The dev error to expect from training on `at` examples, with a 95% interval that widens with distance.

    The forecast is a + b·n^-c, but a network that has seen thousands of real curves chooses a, b and c.

    Args:
        sizes: three or more training-set sizes.
        dev_errors: for each size, an error, or the errors of several runs. Rates or losses.
        at: the size to forecast for.
        train_errors: like `dev_errors`. They make the forecast about a tenth better.
        dev_size: how many examples the error rates were measured on. The interval then allows for the
            luck of the dev set, which a curve measured on one dev set doesn't show.

    >>> print(f"{forecast([100, 400, 1600], [0.30, 0.20, 0.15], at=6400).value:.0%}")
    12%
    """
    sizes, dev, train = _checked(sizes, dev_errors, train_errors)
    is_rate = max(errors.max() for errors in dev) <= 1
    means = [errors.mean() for errors in dev]
    if is_rate and means[0] > 0.5 and (np.diff(means) > 0).all():
        raise ValueError("`dev_errors` are above one half and rise with size, as accuracies do. Give 1 minus them.")
    measured = [Estimate(float(mean)) for mean in means]
    if dev_size is not None:
        if not isinstance(dev_size, Integral) or dev_size < 1:
            raise ValueError(f"`dev_size` is {dev_size!r}. Give the number of dev examples.")
        if not is_rate:
            raise ValueError(
                "`dev_size` is for error rates, but `dev_errors` pass 1. Give fractions, not percents, "
                "or leave it out for a loss."
            )
        measured = [rate_estimate(error.value, int(dev_size)) for error in measured]
    return Forecast(sizes, dev, train, measured, is_rate=is_rate).at(at)


class Forecast:
    def __init__(
        self,
        sizes: Array,
        dev: Sequence[Array],
        train: Sequence[Array] | None,
        measured: Sequence[Estimate],
        *,
        is_rate: bool,
        weights: network.Weights | None = None,
    ) -> None:
        """`measured` is the dev error at each size, with an interval if one is known."""
        if train is not None and train[-1].mean() > _EASIER_DEV * dev[-1].mean():
            train = None  # of harder examples than dev's, so it says nothing of where the dev error will settle
        features, unit, floor = describe(sizes, dev, train)
        band = network.band(weights or network.shipped_weights(), features)
        starts = band.starts * unit - floor
        points = np.array([(error.bounds[0], error.value, error.bounds[1]) for error in measured])
        # No forecast is surer than the last measurement, nor at odds with it.
        starts[[0, 2]] = min(starts[0], points[-1, 0]), max(starts[2], points[-1, 2])
        self._band = band._replace(starts=starts, falls=band.falls * unit)
        self._sizes, self._ceiling = sizes, 1.0 if is_rate else math.inf
        # Among the measured sizes, the curve passes through the means, and is as unsure as where the band starts.
        around = points[:, 1:2] + (starts - starts[1])
        points[:, 0], points[:, 2] = np.minimum(points[:, 0], around[:, 0]), np.maximum(points[:, 2], around[:, 2])
        self._points = np.vstack([points[:-1], starts])

    def at(self, size: float) -> Estimate:
        if isinstance(size, bool) or not isinstance(size, Real) or not self._sizes[0] <= size < math.inf:
            raise ValueError(f"Can't forecast for {size!r} examples. Give one size, of {self._sizes[0]:,g} or more.")
        low, value, high = self.along(np.array([size], float))[0].tolist()
        return Estimate(value, low, high)

    def along(self, sizes: Array) -> Array:
        """(n, 3): the low bound, the value and the high bound at each size."""
        growth = sizes[:, None] / self._sizes[-1]
        ahead = self._band.at(np.maximum(growth, 1))
        # Past the horizon nothing is known: the high bound stops falling, and the low one heads for zero.
        ahead[:, 2] = np.maximum(ahead[:, 2], np.where(growth[:, 0] > HORIZON, self._band.at(HORIZON)[2], 0))
        ahead[:, 0] *= np.minimum(HORIZON / growth[:, 0], 1) ** 0.25
        among = np.stack([np.interp(np.log(sizes), np.log(self._sizes), column) for column in self._points.T], 1)
        return np.asarray(np.where(growth < 1, among, ahead).clip(0, self._ceiling))

    def size_for(self, error: float) -> Estimate:
        """Where each of the three curves first reaches `error`. Infinite if that is past the horizon."""
        sizes = np.geomspace(self._sizes[0], HORIZON * self._sizes[-1], 4_000)
        is_reached = np.vstack([self.along(sizes) <= error, [True] * 3])
        low, value, high = np.append(np.ceil(sizes.round(6)), math.inf)[is_reached.argmax(0)].tolist()
        return Estimate(value, min(low, HORIZON * float(self._sizes[-1])), high)


def _checked(sizes: Any, dev_errors: Any, train_errors: Any) -> tuple[Array, list[Array], list[Array] | None]:
    """Sorted by size. A size that is given several times counts as several runs."""
    sizes = to_numpy(sizes)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iuf" or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise ValueError("`sizes` must be a list of positive numbers of examples.")
    distinct = np.unique(sizes)
    if len(distinct) < FEWEST_SIZES:
        raise ValueError(f"A forecast takes {FEWEST_SIZES} or more different `sizes`, but there are {len(distinct)}.")

    def by_size(errors: Any, name: str) -> list[Array]:
        rows = errors if isinstance(errors, list | tuple) else np.atleast_1d(to_numpy(errors))
        runs = [to_numpy(row).astype(float).ravel() for row in rows]
        if len(runs) != len(sizes) or not all(map(len, runs)):
            raise ValueError(f"`{name}` must have an error, or a list of runs' errors, for each of {len(sizes)} sizes.")
        if not all((np.isfinite(run) & (run >= 0)).all() for run in runs):
            raise ValueError(f"`{name}` must be finite and not negative. Leave out the runs that diverged.")
        return [np.concatenate([runs[place] for place in np.flatnonzero(sizes == size)]) for size in distinct]

    dev = by_size(dev_errors, "dev_errors")
    return distinct.astype(float), dev, None if train_errors is None else by_size(train_errors, "train_errors")
