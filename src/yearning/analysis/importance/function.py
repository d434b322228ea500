"""`importance_weights`: weights under which the training inputs look like dev's."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import optimize, special

from yearning.analysis.arrays import Array
from yearning.analysis.importance.classifier import log_ratios
from yearning.analysis.importance.inputs import Embed, Matrices, matrices
from yearning.analysis.importance.result import Feature, ImportanceWeights, Verdict
from yearning.analysis.intervals import mean_estimate

_FEWEST_EXAMPLES = 20
_LEAST_COVERAGE = 0.75
_FEWEST_HEAVY = 10  # a few examples can't stand in for dev, whatever their weights
_COMPARED_ROWS, _COMPARED_VALUES = 5_000, 2**22


def importance_weights(
    train: Any, dev: Any, *, embed: Embed | None = None, clip: float = 20.0, seed: int = 0
) -> ImportanceWeights:
    """Estimate density in dev / density in train for each training example, and say how the two sets differ.

    It uses no labels. Weighting by it is right if an input has the same answer in both sets, and only inputs differ.

    Args:
        train, dev: inputs, as arrays, tensors or DataFrames; or datasets or loaders, whose first field is taken.
        embed: turns a batch of inputs into a row of numbers for each. A module is run in eval mode.
        clip: the largest weight. Their mean is 1.
        seed: chooses the folds.

    >>> inputs = np.random.default_rng(0).normal(size=(2000, 2))
    >>> result = importance_weights(inputs[:1000], inputs[1000:] + [0, 1])
    >>> result.verdict, result.features[0].name
    ('shifted', '[1]')
    """
    if not (isinstance(clip, int | float) and 1 < clip < math.inf):
        raise ValueError(f"`clip` is {clip!r}. Give the largest weight: a number above 1, which is their mean.")
    inputs = matrices(train, dev, embed)
    for name, matrix in (("train", inputs.train), ("dev", inputs.dev)):
        if len(matrix) < _FEWEST_EXAMPLES or not matrix.size:
            raise ValueError(f"`{name}` has shape {matrix.shape}. It takes {_FEWEST_EXAMPLES} examples or more.")
    generator = np.random.default_rng(seed)
    scores = log_ratios(inputs.train, inputs.dev, generator)
    # Where dev is denser than the largest weight can make up for, train stands in for only part of it.
    largest = min(clip, len(scores.train) / _FEWEST_HEAVY)
    covered = np.exp(np.minimum(math.log(largest) - scores.dev, 0))
    coverage = mean_estimate(covered, is_rate=True)
    verdict: Verdict = "shifted" if coverage.value >= _LEAST_COVERAGE else "too_little_overlap"
    verdict = verdict if scores.auc.bounds[0] > 0.5 else "alike"
    return ImportanceWeights(
        weights=np.ones(len(scores.train)) if verdict == "alike" else _clipped(scores.train, clip),
        verdict=verdict,
        separability=scores.auc,
        coverage=coverage,
        features=_differing_features(inputs, generator),
        train_scores=scores.train,
        dev_scores=scores.dev,
    )


def _clipped(log_ratios: Array, clip: float) -> Array:
    """Scaled so that the mean is 1 after clipping."""

    def weights(shift: float) -> Array:
        return np.asarray(np.exp(np.minimum(log_ratios + shift, math.log(clip))))

    least = math.log(len(log_ratios)) - special.logsumexp(log_ratios) - 1e-9
    return weights(optimize.brentq(lambda shift: weights(shift).mean() - 1, least, 1e-9 - log_ratios.min()))


def _differing_features(inputs: Matrices, generator: np.random.Generator) -> tuple[Feature, ...]:
    """By the Kolmogorov-Smirnov distance. The chance of naming any feature wrongly is at most 5%."""
    picks = [generator.permutation(len(side))[:_COMPARED_ROWS] for side in (inputs.train, inputs.dev)]
    (trains, devs), columns = map(len, picks), inputs.train.shape[1]
    least = math.sqrt(math.log(2 * columns / 0.05) / 2 * (1 / trains + 1 / devs))
    steps, width, features = np.repeat([1 / trains, -1 / devs], [trains, devs]), _COMPARED_VALUES // (trains + devs), []
    for start in range(0, columns, width):
        sides = [side[pick, start : start + width] for side, pick in zip(inputs[:2], picks, strict=True)]
        values = np.ascontiguousarray(np.concatenate(sides).T, np.float64)
        order = np.argsort(values)
        ranked = np.nan_to_num(np.take_along_axis(values, order, 1), nan=np.finfo(np.float64).max)
        distances = np.abs(steps[order].cumsum(1)[:, :-1] * (ranked[:, 1:] != ranked[:, :-1])).max(1)
        for column in np.flatnonzero(distances > least):
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                train, dev = values[column, :trains], values[column, trains:]
                spread = math.sqrt((np.nanvar(train) + np.nanvar(dev)) / 2)
                shift = float((np.nanmean(dev) - np.nanmean(train)) / np.float64(spread))
            features.append(Feature(inputs.name_of(start + int(column)), float(distances[column]), shift))
    return tuple(sorted(features, key=lambda feature: -feature.distance))
