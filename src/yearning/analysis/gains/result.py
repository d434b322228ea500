"""What each stage or component is worth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.gains.design import Order
from yearning.analysis.gains.estimation import is_clear
from yearning.analysis.result import Result
from yearning.analysis.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ORDERS = {"given": "in the given order", "alone": "one at a time", "average": "averaged over orders"}


@dataclass(frozen=True, repr=False)
class Gains(Result):
    """A gain is positive if the part is worth something, whether the score is maximized or not.

    Attributes:
        gains: by name, in the given order: what a perfect stage would win, or what a component's removal loses.
        leaders: the part that is worth the most, then any that can't be told from it. Empty if no gain is clear.
        evaluated: each configuration's changed parts, and its mean score. The first is the system as it is.
    """

    kind: Literal["ceiling", "ablation"]
    order: Order
    maximize: bool
    gains: Mapping[str, Estimate]
    leaders: tuple[str, ...]
    evaluated: tuple[tuple[tuple[str, ...], float], ...]
    notes: tuple[str, ...] = ()

    @property
    def baseline(self) -> float:
        return self.evaluated[0][1]

    @property
    def scores(self) -> dict[frozenset[str], float]:
        return {frozenset(names): score for names, score in self.evaluated}

    @property
    def ranking(self) -> tuple[str, ...]:
        return tuple(sorted(self.gains, key=lambda name: -self.gains[name].value))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the waterfall from the system as it is. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        names = [f"{printable(name)[:36]}  {self._shown(gain.value, '+')}" for name, gain in self.gains.items()]
        ax = pictures.new_axes(1.5 + 0.45 * len(names), left=0.04 + 0.0105 * max(map(len, names))) if ax is None else ax
        (values, lengths), rows = pictures.whiskers(self.gains.values()), np.arange(len(self.gains))
        ends = self._levels()
        starts = ends - self._direction * values
        colours = [pictures.ORANGE if name in self.leaders else pictures.SKY for name in self.gains]
        ax.use_sticky_edges = False
        ax.barh(rows, ends - starts, 0.6, starts, color=colours)
        ax.errorbar(
            ends,
            rows,
            xerr=lengths[:: self._direction],
            fmt="none",
            color=pictures.INK,
            capsize=3 * bool(lengths.any()),
        )
        ax.axvline(self.baseline, color=pictures.INK, linestyle="--", linewidth=1)
        if self.order != "alone":
            ax.vlines(ends[:-1], rows[:-1], rows[1:], color="grey", linewidth=0.8)
        ax.set_yticks(rows, names, parse_math=False)
        ax.invert_yaxis()
        ax.set_xlabel(
            f"score as parts are {'made perfect' if self.kind == 'ceiling' else 'removed'}, {_ORDERS[self.order]}"
        )
        pictures.finish(ax, self.headline)
        return ax

    @property
    def headline(self) -> str:
        is_ceiling, (best, *rivals) = self.kind == "ceiling", list(map(printable, self.leaders)) or [""]
        lead = f"A perfect {best!r} would win the most" if is_ceiling else f"{best!r} is worth the most"
        lead += f", but can't be told from {', '.join(rivals)}." if rivals else "."
        lead = (
            lead
            if best
            else f"No {'stage would clearly win' if is_ceiling else 'component is clearly worth'} anything."
        )
        losses = {name: Estimate(0.0) - gain for name, gain in self.gains.items()}
        if harmful := ", ".join(printable(name) for name, loss in losses.items() if is_clear(loss, among=len(losses))):
            return f"{lead} The system is {'worse with a perfect' if is_ceiling else 'better without'} {harmful}."
        return lead

    @property
    def _direction(self) -> int:
        return 1 if (self.kind == "ceiling") == self.maximize else -1

    def _levels(self) -> np.ndarray:
        steps = self._direction * np.array([gain.value for gain in self.gains.values()])
        return np.asarray(self.baseline + (steps if self.order == "alone" else steps.cumsum()))

    def _shown(self, value: float, sign: str = "") -> str:
        """With the decimals that give the largest gain three digits."""
        largest = max(abs(gain.value) for gain in self.gains.values()) or abs(self.baseline) or 1
        return f"{round(value, digits := max(2 - int(np.floor(np.log10(largest))), 0)) + 0.0:{sign},.{digits}f}"

    def blocks(self) -> Iterator[Block]:
        is_ceiling, has_levels = self.kind == "ceiling", self.order != "average"
        rows = [["made perfect" if is_ceiling else "removed", "score", "wins" if is_ceiling else "is worth", ""]]
        rows.append(["(nothing)", self._shown(self.baseline), "", ""])
        for (name, gain), level in zip(self.gains.items(), self._levels(), strict=True):
            interval = "" if gain.low is None else "[{}, {}]".format(*map(self._shown, gain.bounds))
            rows.append([printable(name), self._shown(level) * has_levels, self._shown(gain.value, "+"), interval])
        intervals = ", with 95% intervals" * any(gain.low is not None for gain in self.gains.values())
        yield f"{'Ceiling analysis' if is_ceiling else 'Ablation'}, {_ORDERS[self.order]}{intervals}"
        yield Table(rows)
        yield from (self.headline, *self.notes)
