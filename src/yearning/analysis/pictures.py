"""What the results' pictures share."""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
ORANGE, SKY, BLUE, GREEN, GREY, INK = "#D55E00", "#56B4E9", "#0072B2", "#009E73", "#D9D9D9", "#222222"


class _NotebookFigure(Figure):
    """Shows itself in a notebook even if pyplot, which sets that up, was never used."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_axes(height: float) -> Axes:
    box = (0.12, 0.55 / height, 0.85, 1 - 1.2 / height)  # fixed margins: a layout engine draws twice
    return _NotebookFigure(figsize=(8, height), dpi=110).add_axes(box)


def finish(ax: Axes, title: str) -> None:
    ax.set_title(textwrap.fill(title, 85, max_lines=2), loc="left", fontsize=10.5, pad=16, y=1, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
