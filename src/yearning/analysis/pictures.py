"""What the results' pictures share."""

import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
ORANGE, SKY, BLUE, GREEN, GREY, INK = "#D55E00", "#56B4E9", "#0072B2", "#009E73", "#D9D9D9", "#222222"


class _NotebookFigure(Figure):
    """Shows itself in a notebook even if pyplot, which sets that up, was never used."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_axes(height: float, left: float = 0.12, bottom: float = 0.55) -> Axes:
    """With fixed margins, since a layout engine draws twice. `left` is a share of the width; the rest are inches."""
    box = (left, bottom / height, 0.97 - left, 1 - (bottom + 0.65) / height)
    return _NotebookFigure(figsize=(8, height), dpi=110).add_axes(box)


def finish(ax: Axes, title: str) -> None:
    ax.set_title(textwrap.fill(title, 85, max_lines=2), loc="left", fontsize=10.5, pad=16, y=1, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def show_errors(axis: Axis, name: str, *, is_rate: bool) -> None:
    axis.set_label_text(name, parse_math=False)
    if is_rate:
        axis.set_major_formatter(PercentFormatter(1))


def whiskers(estimates: Iterable[Estimate]) -> tuple[Array, Array]:
    """Values, and the (2, n) lengths of their intervals, as `errorbar` takes them."""
    value, low, high = np.array([(item.value, *item.bounds) for item in estimates]).T
    return value, np.nan_to_num([value - low, high - value], posinf=0)


def against(ax: Axes, level: float, name: str, differences: Iterable[Estimate], ticks: Sequence[str]) -> None:
    """Settings side by side, each drawn as `level` plus its difference from the one that is named."""
    changes, lengths = whiskers(differences)
    ax.axhline(level, color=GREEN, linestyle="--", linewidth=1.2, label=name)
    label = "each setting, with the interval of its difference"
    ax.errorbar(
        range(len(ticks)), level + changes, lengths, color=ORANGE, marker="o", markersize=4, capsize=3, label=label
    )
    ax.set_xticks(range(len(ticks)), ticks)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + (high - low) / 4)  # room for the legend
    ax.legend(frameon=False, loc="upper left")


def bars(
    ax: Axes | None, errors: Mapping[str, Estimate], title: str, name: str, *, is_rate: bool, left: float = 0.25
) -> Axes:
    ax = new_axes(1.4 + 0.45 * len(errors), left=left) if ax is None else ax
    values, lengths = whiskers(errors.values())
    ax.barh(range(len(errors)), values, xerr=lengths, height=0.6, color=SKY, ecolor=INK, capsize=3)
    ax.set_yticks(range(len(errors)), list(errors), parse_math=False)
    ax.invert_yaxis()
    ax.set_xlim(0, None)
    show_errors(ax.xaxis, name, is_rate=is_rate)
    finish(ax, title)
    return ax
