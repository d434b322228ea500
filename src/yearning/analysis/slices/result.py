"""Slices, with their errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis import stored
from yearning.analysis.arrays import Array, distinct
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import ArrayResult
from yearning.analysis.text import cells, figure, phrase

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Slice(ArrayResult):
    """Some examples, and how the model does on them.

    Attributes:
        description: the conditions, or the name that the slice was given.
        error: its interval allows for the slice having been picked from many. NaN for an empty slice.
        gain: how far the whole error would fall if the model did as well here as on the rest. A found slice gets
            nothing for examples that a clearer one explains, so their gains add up.
        is_worse: than the rest, beyond chance. Every found slice is.
        is_behind_humans: whether the whole interval of its error is above `human_error`.
    """

    description: str
    indices: Array
    error: Estimate
    gain: Estimate
    is_worse: bool
    is_rate: bool
    human_error: float | None = None

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def is_behind_humans(self) -> bool:
        return self.human_error is not None and self.error.bounds[0] > self.human_error

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Slice:
        estimates = {key: stored.estimate(data[key]) for key in ("error", "gain")}
        return Slice(**{**data, **estimates, "indices": np.array(data["indices"], np.int64)})

    def __repr__(self) -> str:
        return f"{self.description}: {self.size:,} examples, error {phrase(self.error, self.is_rate)}"


@dataclass(frozen=True, repr=False, eq=False)
class Slices(ArrayResult):
    """The result of `find_slices`.

    Attributes:
        slices: those that were found, the largest gain first.
        named: those that the user named, whether worse than the rest or not.
        error: on all the examples.
        columns: the names of those that were searched.
    """

    slices: tuple[Slice, ...]
    named: Mapping[str, Slice]
    error: Estimate
    examples: int
    columns: tuple[str, ...]
    is_rate: bool

    @property
    def behind_humans(self) -> tuple[Slice, ...]:
        return tuple(item for item in (*self.slices, *self.named.values()) if item.is_behind_humans)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Slices:
        named = {name: Slice.from_dict(item) for name, item in data["named"].items()}
        found, error = tuple(map(Slice.from_dict, data["slices"])), stored.estimate(data["error"])
        return Slices(found, named, error, data["examples"], tuple(data["columns"]), data["is_rate"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each slice's error beside the whole's. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        shown = (item for item in (*self.slices, *self.named.values()) if item.size)
        errors = {f"{item.description} ({item.size:,})".replace(" and ", "\nand "): item.error for item in shown}
        errors = {f"all examples ({self.examples:,})": self.error} | errors
        title = "Where the model does worst" if self.slices else "No slice is worse than chance explains"
        return pictures.bars(ax, errors, title, "error", is_rate=self.is_rate, left=0.36)

    def body(self) -> Iterator[Block]:
        if self.slices:
            yield self._table("slice", self.slices)
            ids = np.concatenate([item.indices for item in self.slices])
            if len(distinct(ids)) < len(ids):
                yield "Where slices overlap, the clearer one gets the win."
        elif self.columns:
            searched = ", ".join(self.columns) if len(self.columns) <= 6 else f"{len(self.columns)} columns"
            yield f"No slice by {searched} is worse than chance explains."
        elif not self.named:
            yield "No column varies enough to slice by."
        if self.named:
            yield self._table("named slice", tuple(self.named.values()))
        for level in dict.fromkeys(item.human_error or 0 for item in self.behind_humans):
            behind = "; ".join(item.description for item in self.behind_humans if item.human_error == level)
            yield f"Behind people, whose error is {figure(level, is_rate=self.is_rate)}: {behind}."

    def _table(self, title: str, slices: tuple[Slice, ...]) -> Table:
        rows = [[title, "examples", "error", "", "fixing wins", "", ""]]
        for item in slices:
            name = item.description.replace(" and ", "\n  and ") if title == "slice" else item.description
            figures = [*cells(item.error, self.is_rate), *cells(item.gain, self.is_rate)] if item.size else [""] * 4
            rows.append([name, f"{item.size:,}", *figures, "worse" if item.is_worse and title != "slice" else ""])
        return Table(rows)

    def blocks(self) -> Iterator[Block]:
        yield f"Error on all {self.examples:,} examples: {phrase(self.error, self.is_rate)}"
        yield from self.body()
