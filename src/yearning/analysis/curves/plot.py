"""A learning curve as a picture: both errors with their bands, the forecast and the target."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from yearning.analysis.pictures import BLUE, GREEN, ORANGE, finish, new_axes

if TYPE_CHECKING:
    from yearning.analysis.curves.result import Curve

_AHEAD = 4
_MOST_TICKS = 9


def plot(curve: "Curve", ax: Axes | None) -> Axes:
    ax = new_axes(4.4) if ax is None else ax
    sizes, ticks = np.array(curve.sizes), list(curve.sizes)
    train_name = "train, augmented" if any("train" in run.augmented for run in curve.runs) else "train"
    for name, errors, colour in (("dev", curve.dev, ORANGE), (train_name, curve.train, BLUE)):
        value, low, high = np.array([(error.value, *error.bounds) for error in errors]).T
        known = np.isfinite(value)
        ax.plot(sizes[known], value[known], color=colour, marker="o", markersize=4, label=name, clip_on=False)
        ax.fill_between(sizes[known], low[known], high[known], color=colour, alpha=0.2, linewidth=0)
    if not curve.no_forecast:
        later = np.geomspace(sizes[-1], _AHEAD * sizes[-1], 40)
        low, value, high = curve.forecaster.along(later).T
        ax.plot(later, value, color=ORANGE, linestyle=":", label="dev, forecast")
        ax.fill_between(later, low, high, color=ORANGE, alpha=0.1, linewidth=0)
        ticks += [2 * ticks[-1], _AHEAD * ticks[-1]]
    if curve.target_error is not None:
        ax.axhline(curve.target_error, color=GREEN, linestyle="--", linewidth=1.2, label="target")

    ax.set_xscale("log")
    ax.set_xlim(ticks[0] / 1.15, ticks[-1] * 1.15)
    ticks = _spaced(ticks)
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_ylim(bottom=0)
    if curve.is_rate:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"training examples, at equal {curve.budget}")
    ax.set_ylabel(f"{curve.error_name}, with 95% intervals", parse_math=False)
    ax.legend(frameon=False, fontsize=9)
    finish(ax, f"Verdict withheld. {curve.notes[0]}" if curve.verdict == "withheld" else curve.headline)
    return ax


def _spaced(ticks: list[int]) -> list[int]:
    """Those whose labels don't run into each other."""
    least_ratio, kept = (ticks[-1] / ticks[0]) ** (1 / _MOST_TICKS), ticks[-1:]
    for tick in ticks[-2::-1]:
        if kept[-1] / tick >= least_ratio:
            kept.append(tick)
    return kept[::-1]
