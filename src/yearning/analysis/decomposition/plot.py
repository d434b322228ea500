"""A decomposition as a picture: a bar for each split, whose last part is the gap that the split adds."""

import math
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from yearning.analysis.decomposition.gaps import GAPS, SPLIT_TITLES, measurable
from yearning.analysis.pictures import GREEN, GREY, INK, ORANGE, SKY, finish, new_axes
from yearning.analysis.text import figure

if TYPE_CHECKING:
    from yearning.analysis.decomposition.result import Decomposition


def plot(result: "Decomposition", ax: Axes | None) -> Axes:
    splits = [split for split in SPLIT_TITLES if split in result.errors]
    if ax is None:
        ax = new_axes(1.3 + 0.5 * len(splits))
    gap_up_to = {GAPS[name].upper: name for name in measurable(result.errors)}
    marks = [mark for split in splits for mark in (result.errors[split].value, *result.errors[split].bounds)]
    reach = max((mark for mark in (*marks, result.target_error or 0) if math.isfinite(mark)), default=0) or 1

    for row, split in enumerate(splits):
        error, name = result.errors[split], gap_up_to.get(split, "")
        if not math.isfinite(error.value):
            continue
        label = figure(error.value, is_rate=result.is_rate)
        ax.barh(row, error.value, height=0.6, color=GREY)
        end = min(error.bounds[1], reach)
        if name in result.gaps:
            gap = result.gaps[name].value
            colour = ORANGE if name in result.causes else SKY
            ax.barh(row, gap, 0.6, error.value - gap, color=colour if gap > 0 else "none", edgecolor=colour)
            label += f"    {GAPS[name].title} {figure(gap, is_rate=result.is_rate, sign='+')}"
            end = max(end, error.value - gap)
        elif name and result.verdict != "diverged":
            label += f"    {GAPS[name].title} withheld"
        if error.low is not None:
            ax.plot([error.low, min(error.bounds[1], reach)], [row, row], color=INK, marker="|", linewidth=1)
        ax.text(
            end + 0.02 * reach,
            row,
            label,
            va="center",
            fontsize=9.5,
            color=INK,
            weight="bold" if name in result.causes else "normal",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )

    if result.target_error is not None:
        ax.axvline(result.target_error, color=GREEN, linestyle="--", linewidth=1.2)
        ax.text(result.target_error, -0.55, "target", color=GREEN, fontsize=9, ha="center", va="bottom")
    ax.set_yticks(range(len(splits)), [SPLIT_TITLES[split] for split in splits])
    ax.set(xlim=(0, 1.75 * reach), ylim=(len(splits) - 0.5, -0.5))
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= 1.15 * reach])
    if result.is_rate:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(result.error_name + (", with 95% intervals" if result.examples else ""), parse_math=False)
    title = f"Verdict withheld. {result.notes[0]}" if result.verdict == "withheld" else result.headline
    finish(ax, title)
    ax.tick_params(axis="y", length=0)
    return ax
