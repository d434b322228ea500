"""A chosen threshold, with what it gives here and what to expect of it elsewhere."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.text import cells, figure, printable
from yearning.analysis.thresholds.goal import UNDEFINED, Figures, Goal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_IN_LEGEND = 10


@dataclass(frozen=True, repr=False)
class Threshold(Result):
    """An example is positive when its score is at or above `threshold`.

    Attributes:
        chosen: the figures on these examples. The threshold was picked to suit them, so they flatter it.
        held_out: the figures when each tenth of the examples gets a threshold chosen on the others. None if there
            are too few.
        majority: the figures for always giving the commoner answer.
        curve: (recall, precision) at up to 101 thresholds.
    """

    threshold: float
    goal: Goal
    chosen: Figures
    held_out: Figures | None
    majority: Figures
    positives: int
    examples: int
    curve: tuple[tuple[float, float], ...]

    @property
    def precision(self) -> Estimate:
        return self.chosen.precision

    @property
    def recall(self) -> Estimate:
        return self.chosen.recall

    @property
    def f1(self) -> Estimate:
        return self.chosen.f1

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Threshold:
        read = {key: data[key] and Figures.from_dict(data[key]) for key in ("chosen", "held_out", "majority")}
        read |= {"threshold": float(data["threshold"]), "goal": Goal(**data["goal"])}
        return Threshold(**{**data, **read, "curve": tuple(map(tuple, data["curve"]))})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw precision against recall. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        ax = pictures.new_axes(5) if ax is None else ax
        ax.plot(*zip(*self.curve, strict=True), color=pictures.BLUE, label="every threshold")
        ax.axhline(self.positives / self.examples, color="grey", linestyle=":", label="guessing")
        points = [
            (self.chosen, "o", pictures.ORANGE, "chosen"),
            (self.held_out, "s", pictures.GREEN, "on held-out examples"),
        ]
        for figures, marker, colour, label in points:
            if figures:
                (x, across), (y, up) = pictures.whiskers([figures.recall]), pictures.whiskers([figures.precision])
                ax.errorbar(x, y, up, across, marker=marker, color=colour, linestyle="", capsize=3, label=label)
        for draw, least in ((ax.axvline, self.goal.min_recall), (ax.axhline, self.goal.min_precision)):
            if least:
                draw(least, color=pictures.INK, linestyle="--", linewidth=1, label="required")
        ax.set(xlim=(0, 1.02), ylim=(0, 1.03))
        pictures.show_errors(ax.xaxis, "recall", is_rate=True)
        pictures.show_errors(ax.yaxis, "precision", is_rate=True)
        ax.legend(frameon=False, loc="best")
        pictures.finish(ax, f"The threshold for the {self.goal}")
        return ax

    @property
    def headline(self) -> str:
        # In full: a rounded threshold may fall on the other side of the very score that it was set at.
        never = " That is, never say yes." * (self.threshold == math.inf)
        return f"Threshold {self.threshold!r}, for the {self.goal}.{never}"

    def body(self) -> Iterator[Block]:
        names = {"precision": "precision", "recall": "recall", "f1": "F1", "error": "error"}
        names |= {"objective": self.goal.objective_name} if self.goal.objective_name else {}
        majority = f"always {'yes' if 2 * self.positives > self.examples else 'no'}"
        rows = [["", "as chosen", "", "held out" if self.held_out else "", "", majority]]
        for key, name in names.items():
            here, held, constant = (getattr(item, key, None) for item in (self.chosen, self.held_out, self.majority))
            is_rate = name != "cost"
            rows.append([name, *_cells(here, is_rate), *_cells(held, is_rate), _cells(constant, is_rate)[0]])
        yield Table(rows)
        yield from self._notes()

    def _notes(self) -> list[str]:
        if self.held_out is None:
            return ["There are too few of one class to hold any out, so these figures flatter the threshold."]
        is_useless = all(
            precision <= 1.1 * self.positives / self.examples for recall, precision in self.curve if recall > 0.2
        )
        notes = ["The scores do no better than guessing. Are they those of the other class?"] * is_useless
        for name, least in (("precision", self.goal.min_precision), ("recall", self.goal.min_recall)):
            low = getattr(self.held_out, name).bounds[0]
            if least and low < least:
                notes.append(
                    f"On new examples, {name} may be as low as {figure(low, is_rate=True)}. To be sure of "
                    f"{figure(least, is_rate=True)}, ask for more, or use more examples."
                )
        return notes

    def blocks(self) -> Iterator[Block]:
        about = f"Of {self.examples:,} examples, {self.positives:,} are positive. Intervals are 95%."
        yield from (self.headline, about, *self.body())


@dataclass(frozen=True, repr=False)
class Thresholds(Result):
    """A `Threshold` for each label. The other attributes list theirs."""

    by_label: tuple[Threshold, ...]
    names: tuple[str, ...]

    @property
    def threshold(self) -> Array:
        return np.array([item.threshold for item in self.by_label])

    @property
    def precision(self) -> tuple[Estimate, ...]:
        return tuple(item.precision for item in self.by_label)

    @property
    def recall(self) -> tuple[Estimate, ...]:
        return tuple(item.recall for item in self.by_label)

    @property
    def f1(self) -> tuple[Estimate, ...]:
        return tuple(item.f1 for item in self.by_label)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each label's curve, with a dot at its threshold. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        ax = pictures.new_axes(5) if ax is None else ax
        for label, item in zip(map(printable, self.names), self.by_label, strict=True):
            (line,) = ax.plot(*zip(*item.curve, strict=True), linewidth=1, label=label.replace("$", r"\$"))
            ax.plot(item.recall.value, item.precision.value, "o", color=line.get_color())
        if len(self.names) <= _MOST_IN_LEGEND:
            ax.legend(frameon=False, loc="lower left", ncols=2)
        pictures.show_errors(ax.xaxis, "recall", is_rate=True)
        pictures.show_errors(ax.yaxis, "precision", is_rate=True)
        pictures.finish(ax, f"A threshold for each label, for the {self.by_label[0].goal}")
        return ax

    def blocks(self) -> Iterator[Block]:
        rows = [["label", "threshold", "precision", "", "recall", "", "F1", ""]]
        for label, item in zip(map(printable, self.names), self.by_label, strict=True):
            figures = item.held_out or item.chosen
            shown = (cell for part in (figures.precision, figures.recall, figures.f1) for cell in _cells(part, True))
            rows.append([f"{label}{'' if item.held_out else ' (not held out)'}", repr(item.threshold), *shown])
        yield from (f"Thresholds for the {self.by_label[0].goal}; figures on held-out examples", Table(rows))


def _cells(estimate: Estimate | None, is_rate: bool) -> list[str]:
    return ["", ""] if estimate is None else ["-", ""] if estimate == UNDEFINED else cells(estimate, is_rate)
