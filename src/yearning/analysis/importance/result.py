"""Importance weights, and what was learned on the way to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.blocks import Block, Remedies, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.text import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["alike", "shifted", "too_little_overlap"]

_SHOWN = 5
_HEADLINES = {
    "alike": "Train and dev can't be told apart from these inputs, so every weight is 1.",
    "shifted": "Train and dev differ, and overlap enough for weighting.",
    "too_little_overlap": "Train and dev overlap too little for weighting to work.",
}


@dataclass(frozen=True)
class Feature:
    """One that differs between the sets.

    Attributes:
        distance: the Kolmogorov-Smirnov distance, from 0 for the same distribution to 1 for no overlap.
        shift: dev's mean minus train's, in standard deviations.
    """

    name: str
    distance: float
    shift: float


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceWeights(Result):
    """Give it to `LossWeighting` as it is.

    Attributes:
        weights: (train examples,) clipped, with mean 1.
        separability: the AUC with which a classifier tells dev from train; 0.5 is not at all.
        coverage: the share of dev that the clipped weights can make train stand in for.
        features: those that differ, the most first.
        train_scores, dev_scores: log(density in dev / density in train) for each example, unclipped.
    """

    weights: Array
    verdict: Verdict
    separability: Estimate
    coverage: Estimate
    features: tuple[Feature, ...]
    train_scores: Array
    dev_scores: Array

    @property
    def effective_sample_size(self) -> float:
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    @property
    def most_like_dev(self) -> Array:
        """The indices of the training examples, those that look most like dev first."""
        return np.argsort(-self.train_scores, kind="stable")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how far the two sets overlap. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis.pictures import BLUE, INK, ORANGE, finish, new_axes

        ax = new_axes(3.6) if ax is None else ax
        train, dev = self.train_scores / np.log(10), self.dev_scores / np.log(10)
        ends = np.quantile([*np.quantile(train, [0.002, 0.998]), *np.quantile(dev, [0.002, 0.998]), -0.5, 0.5], [0, 1])
        bins = np.linspace(ends[0], ends[1], 50).tolist()
        ax.hist(train, bins, density=True, color=BLUE, alpha=0.45, label="train")
        ax.hist(dev, bins, density=True, color=ORANGE, alpha=0.45, label="dev")
        ax.hist(train, bins, weights=self.weights, density=True, color=INK, histtype="step", label="train, weighted")
        ax.set(xlabel="log10 of the density in dev over that in train", yticks=[])
        ax.legend(frameon=False)
        finish(ax, _HEADLINES[self.verdict])
        return ax

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.weights, dtype)

    def blocks(self) -> Iterator[Block]:
        low, high = self.separability.bounds
        rows = [
            ["separability (AUC)", f"{self.separability.value:.2f}", f"[{low:.2f}, {high:.2f}]"],
            ["share of dev that train covers", *cells(self.coverage, is_rate=True)],
            [f"effective size of {len(self.weights):,} examples", f"{self.effective_sample_size:,.0f}", ""],
        ]
        yield f"Train against {len(self.dev_scores):,} dev examples, with 95% intervals"
        yield from (Table(rows, has_header=False), _HEADLINES[self.verdict])
        if self.verdict == "too_little_overlap":
            helps = "collecting or synthesizing data like dev; dropping a feature that only marks the set"
            yield Remedies(helps, "weighting the examples that you have")
        if self.features:
            shown = [[item.name[:40], f"{item.distance:.2f}", f"{item.shift:+.2f}"] for item in self.features[:_SHOWN]]
            title = f"features that differ ({len(self.features):,})"
            yield Table([[title, "distance", "shift in sd"], *shown])
        if self.verdict != "alike":
            yield f"Most like dev: training examples {', '.join(map(str, self.most_like_dev[:_SHOWN]))}"
