"""From the scores of a design's configurations to each part's gain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from yearning.analysis import paired
from yearning.analysis.arrays import Array, per_example, to_numpy
from yearning.analysis.comparison.difference import is_right_or_wrong, mcnemar
from yearning.analysis.estimate import Estimate
from yearning.analysis.gains.design import Design
from yearning.analysis.intervals import NORMAL_QUANTILE


class Score(NamedTuple):
    """What `evaluate` gave: a value for each example, or just one; and the variance, if it gave an interval."""

    values: Array
    variance: float = 0.0

    @staticmethod
    def of(given: Any) -> Score:
        if isinstance(given, Estimate):
            low, high = given.bounds
            return Score(Score.of(given.value).values, ((high - low) / 2 / NORMAL_QUANTILE) ** 2)
        values = to_numpy(given)
        if values.dtype.kind not in "biuf" or not values.size or values.size != max(values.shape, default=1):
            raise ValueError(
                f"`evaluate` returned {given!r:.60}. Return a number, or one for each example, shape (n,)."
            )
        if not np.isfinite(values).all():
            raise ValueError("`evaluate` returned a score that is not finite.")
        return Score(values.ravel().astype(np.float32 if values.dtype == bool else values.dtype))


class Scores:
    """For each configuration of a design, one for each repeat. A repeat has the same seed in all of them."""

    def __init__(self, design: Design, scores: Sequence[Sequence[Score]], groups: Any) -> None:
        self._design, self._scores, self.examples = design, scores, len(scores[0][0].values)
        self._groups = None if groups is None else per_example(groups, "groups", self.examples)
        self.means = np.array([[score.values.mean(dtype=np.float64) for score in row] for row in scores])
        self.has_seeds = bool(np.ptp(self.means, axis=1).any())
        self._variances = np.array([np.mean([score.variance for score in row]) for row in scores])
        self._is_binary = all(is_right_or_wrong(score.values) for row in scores for score in row)

    def gain(self, of_parts: Array) -> Estimate:
        """A weighted sum of the parts' steps: one part's, or the difference of two."""
        weights, repeats, samples = of_parts @ self._design.weights, self.means.shape[1], self._design.samples
        by_repeat, used = weights @ self.means, np.flatnonzero(weights).tolist()
        spreads = [paired.Spread(float(weights**2 @ self._variances), 1e9)] if self._variances.any() else []
        if self.has_seeds:
            spreads.append(paired.Spread(float(by_repeat.var(ddof=1)) / repeats, repeats - 1))
        if samples is not None:
            by_pair = np.diff(self.means.mean(1)[samples]).mean((1, 3)) @ of_parts
            spreads.append(paired.Spread(float(by_pair.var(ddof=1)) / len(by_pair), len(by_pair) - 1))
        if (count := self.examples) > 1:
            changes = np.zeros(count)
            for place in used:
                changes += weights[place] / repeats * sum(score.values.astype(float) for score in self._scores[place])
            if self._is_binary and len(used) == 2 and self._groups is None and not spreads:
                return mcnemar(int(np.sum(changes > 0.5)), int(np.sum(changes < -0.5)), count).estimate
            spreads.append(paired.over_units(changes, np.ones(count), self._groups, one_mistake=self._is_binary))
        return paired.estimate(float(by_repeat.mean()), spreads) if spreads else Estimate(float(by_repeat.mean()))

    def leaders(self, gains: Sequence[Estimate], sign: int) -> list[int]:
        """The part of the largest gain, and those that can't be told from it; none unless that gain is clear."""
        order, each = np.argsort([-gain.value for gain in gains], kind="stable").tolist(), sign * np.eye(len(gains))
        if not is_clear(gains[order[0]], among=len(gains)):
            return []
        return [part for part in order if part == order[0] or self.gain(each[order[0]] - each[part]).bounds[0] <= 0]


def is_clear(gain: Estimate, *, among: int) -> bool:
    """Whether it is positive, allowing for its being the largest of several."""
    widening = float(special.ndtri(1 - 0.025 / among)) / NORMAL_QUANTILE
    return gain.value > widening * (gain.value - gain.bounds[0])
