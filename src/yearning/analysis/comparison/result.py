"""The result of comparing two models."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from yearning.analysis.arrays import Array
from yearning.analysis.blocks import Block, Table
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import ArrayResult
from yearning.analysis.text import cells, figure, phrase

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["a_is_better", "b_is_better", "cant_tell"]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(ArrayResult):
    """Every difference is a minus b, so a positive one means that b has less error.

    Attributes:
        fixed, broke: the examples on which b has less error than a, and more. With several seeds, those on which the
            seeds' mean differs by half a mistake or more.
        by_seed: the error of each model of A, and of B.
        disagreement: the share of examples that just one of a pair of models gets right. None for losses.
        detectable: the least difference that would be detected four times in five.
        gaps: for runs, the difference in each gap.
    """

    difference: Estimate
    p_value: float
    a: Estimate
    b: Estimate
    fixed: Array
    broke: Array
    examples: int
    by_seed: tuple[tuple[float, ...], tuple[float, ...]]
    disagreement: float | None
    detectable: float
    is_rate: bool
    error_name: str = "error"
    gaps: Mapping[str, Estimate] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def seeds(self) -> tuple[int, int]:
        return len(self.by_seed[0]), len(self.by_seed[1])

    @property
    def verdict(self) -> Verdict:
        return "cant_tell" if self.p_value >= 0.05 else "b_is_better" if self.difference.value > 0 else "a_is_better"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the differences with their intervals. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        shown = {self.error_name: self.difference} | {GAPS[name].title: gap for name, gap in self.gaps.items()}
        ax = pictures.new_axes(1.6 + 0.45 * len(shown), left=0.25) if ax is None else ax
        values, lengths = pictures.whiskers(shown.values())
        ax.axvline(0, color=pictures.INK, linewidth=1)
        ax.errorbar(values, range(len(shown)), xerr=lengths, fmt="o", color=pictures.BLUE, capsize=3)
        ax.set_yticks(range(len(shown)), list(shown), parse_math=False)
        ax.set_ylim(len(shown) - 0.5, -0.5)
        pictures.show_errors(ax.xaxis, "A minus B: to the right, B is better", is_rate=self.is_rate)
        pictures.finish(ax, self.headline)
        return ax

    @property
    def headline(self) -> str:
        p_value = "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"
        if self.verdict == "cant_tell":
            return f"Can't tell which is better ({p_value})."
        lead = self.difference if self.difference.value > 0 else Estimate(0.0) - self.difference
        return f"{self.verdict[0].upper()} is better, by {phrase(lead, self.is_rate)} ({p_value})."

    def blocks(self) -> Iterator[Block]:
        rows = [["A", *cells(self.a, self.is_rate)], ["B", *cells(self.b, self.is_rate)]]
        rows.append(["A minus B", *cells(self.difference, self.is_rate, "+")])
        rows += [[f"  in {GAPS[name].title}", *cells(gap, self.is_rate, "+")] for name, gap in self.gaps.items()]
        changes = f"B fixes {len(self.fixed):,} of A's mistakes, and makes {len(self.broke):,} new ones."
        if self.disagreement is None:
            changes = f"B is better on {len(self.fixed):,} examples, and worse on {len(self.broke):,}."
        finding = f"{self.headline} {'Over the seeds, ' * (self.seeds != (1, 1))}{changes}"
        if self.verdict == "cant_tell" and math.isfinite(self.detectable) and self.detectable:
            finding += f" It would take a difference of about {figure(self.detectable, is_rate=self.is_rate)} to show."
        yield f"{self.error_name[0].upper()}{self.error_name[1:]} on {self.examples:,} examples, with 95% intervals"
        yield Table(rows, has_header=False)
        yield from (finding, self._scope(), *self.notes)

    def _scope(self) -> str:
        if self.seeds == (1, 1):
            return (
                "This speaks only of these two models. Another seed may move the error as much: to compare the "
                "recipes, give several runs of each."
            )
        alone = " The side with one is allowed twice the variance of the other." * (1 in self.seeds)
        a, b = (", ".join(figure(error, is_rate=self.is_rate) for error in side) for side in self.by_seed)
        return f"The interval counts the examples and the seeds. A's errors are {a}; B's are {b}.{alone}"
