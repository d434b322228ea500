"""From the scores of a design's configurations to each part's gain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yearning.analysis import paired
from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.comparison.difference import is_right_or_wrong, mcnemar
from yearning.analysis.estimate import Estimate
from yearning.analysis.gains.design import Design

_NORMAL_QUANTILE = 1.959963984540054


class Score(NamedTuple):
    """What `evaluate` gave: a value for each example, or just one; and the variance, if it gave an interval."""

    values: Array
    variance: float = 0.0

    @staticmethod
    def of(given: Any) -> "Score":
        if isinstance(given, Estimate):
            low, high = given.bounds
            return Score(Score.of(given.value).values, ((high - low) / 2 / _NORMAL_QUANTILE) ** 2)
        values = to_numpy(given)
        if values.dtype.kind not in "biuf" or not values.size or values.size != max(values.shape, default=1):
            raise ValueError(
                f"`evaluate` returned {given!r:.60}. Return a number, or one for each example, shape (n,)."
            )
        if not np.isfinite(values).all():
            raise ValueError("`evaluate` returned a score that is not finite.")
        return Score(values.ravel().astype(np.float32 if values.dtype == bool else values.dtype))


def gains_of(design: Design, scores: Sequence[Sequence[Score]], sign: int, groups: Array | None) -> list[Estimate]:
    """`scores`: for each configuration, one for each repeat. A repeat has the same seed in all of them."""
    means = np.array([[score.values.mean(dtype=np.float64) for score in repeats] for repeats in scores])
    variances = np.array([np.mean([score.variance for score in repeats]) for repeats in scores])
    examples, repeats = len(scores[0][0].values), means.shape[1]
    is_binary = all(is_right_or_wrong(score.values) for row in scores for score in row)
    gains = []
    for part, weights in enumerate(sign * design.weights):
        by_repeat, used = weights @ means, np.flatnonzero(weights).tolist()
        spreads = [paired.Spread(float(weights**2 @ variances), 1e9)] if variances.any() else []
        if has_seeds(means):
            spreads.append(paired.Spread(float(by_repeat.var(ddof=1)) / repeats, repeats - 1))
        if design.samples is not None:
            by_pair = np.diff(means.mean(1)[design.samples[:, :, part]]).mean((1, 2))
            spreads.append(paired.Spread(float(by_pair.var(ddof=1)) / len(by_pair), len(by_pair) - 1))
        if examples > 1:
            changes = sum(weights[at] / repeats * score.values.astype(float) for at in used for score in scores[at])
            if is_binary and len(used) == 2 and groups is None and not spreads:
                gains.append(mcnemar(int(np.sum(changes > 0.5)), int(np.sum(changes < -0.5)), examples).estimate)
                continue
            spreads.append(paired.over_units(np.asarray(changes), np.ones(examples), groups, one_mistake=is_binary))
        value = float(by_repeat.mean())
        gains.append(paired.estimate(value, spreads) if spreads else Estimate(value))
    return gains


def has_seeds(means: Array) -> bool:
    """Whether the repeats, which are the columns, differ at all."""
    return bool(np.ptp(means, axis=1).any())
