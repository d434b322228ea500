"""The pictures of a report, as SVG."""

import base64
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from yearning.analysis import pictures
from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.decomposition.gaps import SPLIT_TITLES
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.review.result import Review

_MOST_POINTS = 500
_LINES = {
    "train": (pictures.BLUE, ":"),
    "train_dev": (pictures.GREEN, "--"),
    "dev": (pictures.ORANGE, "-"),
}


class Chart(NamedTuple):
    source: str
    description: str


def charts_of(result: Any, evidence: Evidence) -> list[Chart]:
    return [_chart(ax) for draw in _drawings(result, evidence) if (ax := _drawn(draw)) is not None]


def _drawings(result: Any, evidence: Evidence) -> Iterator[Callable[[], Axes]]:
    if getattr(result, "verdict", None) == "diverged":
        return
    if isinstance(result, Review):
        slices = result.slices if result.slices and (result.slices.slices or result.slices.named) else None
        yield from (part.plot for part in (result.tally, slices, result.confusions) if part)
    elif isinstance(result, Decomposition):
        yield from (item.plot for item in result.dev_sets.values() or [result])
        if result is evidence.decomposition and len(evidence.history) > 1:
            yield lambda: _history(evidence)
        yield from [result.threshold.plot] if result.threshold else []
    elif hasattr(result, "plot"):
        yield result.plot


def _drawn(draw: Callable[[], Axes]) -> Axes | None:
    try:
        return draw()
    except ValueError:  # it has nothing to draw, and its summary says why
        return None


def _history(evidence: Evidence) -> Axes:
    history = evidence.history[::-1][:: 1 + len(evidence.history) // _MOST_POINTS][::-1]
    ax, last = pictures.new_axes(3.6), history[-1]
    for split, (colour, style) in _LINES.items():
        points = [
            (old.step, old.errors[split].value, *old.errors[split].bounds) for old in history if split in old.errors
        ]
        if points:
            steps, values, lows, highs = np.array(points, float).T
            ax.plot(steps, values, style, color=colour, label=SPLIT_TITLES[split])
            ax.fill_between(steps, lows, highs, color=colour, alpha=0.15, linewidth=0)
    if last.target_error is not None:
        ax.axhline(last.target_error, color=pictures.INK, linewidth=0.8, label="target")
    ax.set(xlabel="step", ylim=(0, None))
    ax.legend(frameon=False, ncols=4, loc="upper right")
    ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
    pictures.show_errors(ax.yaxis, last.error_name, is_rate=last.is_rate)
    pictures.finish(ax, "The errors as the fit went on, with 95% bands")
    return ax


def _chart(ax: Axes) -> Chart:
    # Text as text is a tenth of the size; a fixed salt and no date make the same run give the same page.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "yearning"}):
        cast("Figure", ax.figure).savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return Chart(f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}", ax.get_title("left"))
