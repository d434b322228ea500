"""Charts, pictures and text for the TensorBoard writers of a Trainer's loggers."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Charts = dict[str, dict[str, list[Any]]]  # the layout that `add_custom_scalars` takes


class Board:
    def __init__(self, loggers: Iterable[Any], step: int) -> None:
        writers = (getattr(logger, "experiment", None) for logger in loggers)
        self._writers: list[Any] = [writer for writer in writers if hasattr(type(writer), "add_custom_scalars")]
        self._step = step

    def __bool__(self) -> bool:
        return bool(self._writers)

    def add_bounds(self, estimates: Mapping[str, Estimate]) -> None:
        for writer in self._writers:
            for tag, estimate in estimates.items():
                for bound_tag, bound in zip(band(tag)[1:], estimate.bounds, strict=True):
                    writer.add_scalar(bound_tag, bound, self._step)

    def add_text(self, tag: str, text: str) -> None:
        self.add_html(
            tag, textwrap.indent(text, "    ")
        )  # indented, it is a code block, which Markdown leaves as it is

    def add_html(self, tag: str, markup: str) -> None:
        for writer in self._writers:
            writer.add_text(tag, markup, self._step)

    def add_figure(self, tag: str, figure: "Figure") -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        self.add_image(tag, np.asarray(canvas.buffer_rgba())[..., :3])

    def add_image(self, tag: str, pixels: Array) -> None:
        for writer in self._writers:
            writer.add_image(tag, pixels, self._step, dataformats="HWC")

    def add_audio(self, tag: str, samples: Array, sample_rate: int) -> None:
        for writer in self._writers:
            writer.add_audio(tag, samples, self._step, sample_rate)

    def add_charts(self, charts: Charts) -> None:
        """TensorBoard shows only the first layout of a run, so give it every callback's at once."""
        for writer in self._writers:
            writer.add_custom_scalars(charts)


def lines(tags: Iterable[str]) -> list[Any]:
    """A chart with a line for each tag."""
    return ["Multiline", [f"^{re.escape(tag)}$" for tag in tags]]


def band(tag: str) -> list[str]:
    """The tags of a scalar and its bounds. Bounds have their own section, out of the way."""
    bounds = tag.replace("yearning", "yearning_interval", 1)
    return [tag, f"{bounds}/low", f"{bounds}/high"]
