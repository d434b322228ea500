"""Suspect labels, and how much of the error they could explain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis import stored
from yearning.analysis.arrays import Array
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import ArrayResult
from yearning.analysis.text import phrase

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class LabelErrors(ArrayResult):
    """Suspects for a person to check. A model that is confidently wrong looks just like a wrong label.

    Attributes:
        indices: the flagged examples, the most suspect first.
        labels, suggestions: for each of those, its label and the class that the model prefers.
        share: of all the examples, those flagged.
        share_of_error: of the model's mistakes, those flagged. None for a training set.
        scores: (n,) from 0 to 1, higher is more suspect; above 0.5, the model prefers another class. NaN for an
            example that was never seen. A callback stores these in Parquet, not in its checkpoint.
    """

    indices: Array
    labels: Array
    suggestions: Array
    examples: int
    share: Estimate
    share_of_error: Estimate | None
    scores: Array = field(default_factory=lambda: np.empty(0), compare=False)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> LabelErrors:
        indices, labels, suggestions = (np.array(data[key], np.int64) for key in ("indices", "labels", "suggestions"))
        shares = stored.estimate(data["share"]), stored.optional_estimate(data["share_of_error"])
        return LabelErrors(indices, labels, suggestions, data["examples"], *shares)

    @property
    def headline(self) -> str:
        return self.headline_about("labels")

    def headline_about(self, kind: str) -> str:
        """Names no example."""
        if not len(self.indices):
            return f"None of {self.examples:,} {kind} looks wrong."
        found = f"Suspect {kind}: {len(self.indices):,} of {self.examples:,}, or {phrase(self.share, True)}."
        if self.share_of_error is None:
            return found
        return f"{found} They could explain {phrase(self.share_of_error, True)} of the error."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the scores, with the flagged ones marked. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        ax = pictures.new_axes(3.6) if ax is None else ax
        flagged = self.scores[self.indices] if len(self.scores) else self.scores
        for scores, colour, label in ((self.scores, pictures.SKY, "all"), (flagged, pictures.ORANGE, "flagged")):
            ax.stairs(*np.histogram(scores[np.isfinite(scores)], 40, (0, 1)), fill=True, color=colour, label=label)
        ax.set_yscale("symlog", linthresh=1)
        ax.set(xlabel="score: higher is more suspect", ylabel="examples")
        ax.legend(frameon=False)
        pictures.finish(ax, self.headline)
        return ax

    def blocks(self) -> Iterator[Block]:
        yield self.headline
        if len(self.indices):
            rows = zip(self.indices[:_SHOWN], self.labels, self.suggestions, strict=False)
            yield Table([["index", "label", "model"], *([str(cell) for cell in row] for row in rows)])
            yield "Look before you correct: a model that is confidently wrong looks the same."
