"""Accuracy, precision, recall and F-scores with intervals, from confusion counts rather than logits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torchmetrics import Metric, classification

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import count_units, jackknife_blocks, jackknife_estimate, mean_estimate
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task

_BLOCKS = 200
_MOST_COUNTS = 1_000_000


@dataclass(frozen=True)
class CountMetric:
    """hits / (w · actual + (1 − w) · predicted) for each class, then averaged.

    w is 1 for recall, 0 for precision and β² / (1 + β²) for an F-score.
    """

    recall_weight: float
    average: Literal["binary", "micro", "macro", "weighted"]

    @staticmethod
    def matching(metric: Metric, task: Task) -> CountMetric | None:
        """The equivalent of a torchmetrics metric, or None if it needs more than predicted classes."""
        kind = type(metric)
        family = next((name for name in ("Binary", "Multiclass") if kind.__name__.startswith(name)), "")
        formula = kind.__name__.removeprefix(family)
        beta = getattr(metric, "beta", 1.0)
        f_score = beta**2 / (1 + beta**2)
        weights = {
            "Accuracy": 1.0,
            "Recall": 1.0,
            "Precision": 0.0,
            "F1Score": f_score,
            "FBetaScore": f_score,
        }
        defaults = {"top_k": 1, "threshold": 0.5, "zero_division": 0, "multidim_average": "global"}
        average = getattr(metric, "average", "micro" if formula == "Accuracy" else "binary")
        if (
            task.name in ("binary", "multiclass")
            and kind is getattr(classification, kind.__name__, None)
            and family
            and formula in weights
            and average in ("binary", "micro", "macro", "weighted")
            and all(getattr(metric, name, value) == value for name, value in defaults.items())
            and getattr(metric, "ignore_index", None) in (None, *task.ignored)
        ):
            return CountMetric(weights[formula], average)  # type: ignore[arg-type]
        return None

    def estimate(self, outcomes: Outcomes, groups: Array | None, costs: Array | None = None) -> Estimate:
        prediction, label, weights = _rows(outcomes, costs)
        groups = None if groups is None else groups[outcomes.stored > 0]
        if self.average == "micro":
            return mean_estimate((prediction == label) * weights, weights, groups=groups, is_rate=True)
        classes = _classes(prediction, label)
        block = jackknife_blocks(len(label), groups, max(20, min(_BLOCKS, _MOST_COUNTS // classes)))
        by_block = _counts(prediction, label, weights, block, classes)
        counts = by_block.sum(1, keepdims=True)
        value = float(self._value(counts)[0])

        # How many independent trials the score rests on: rare classes weigh heavily in a macro average.
        shares, denominators = self._shares(counts)[0], self._denominators(counts)[0]
        scale = weights.sum() / np.square(weights).sum()
        trials = 1 / max(float((shares**2 / np.maximum(denominators * scale, 1)).sum()), 1e-12)
        leave_outs, units = self._value(counts - by_block), count_units(len(label), groups)
        # Classes with an example or two bias an average by more than the jackknife can see.
        scores, doubts = counts[0, 0] / np.maximum(denominators, 1e-12), shares / (1 + denominators * scale) ** 2
        slack = (float(doubts @ scores), float(doubts @ (1 - scores)))
        return jackknife_estimate(value, leave_outs, is_rate=True, units=units, most_trials=trials, slack=slack)

    def of_constant_answer(self, outcomes: Outcomes, costs: Array | None) -> float:
        _, label, weights = _rows(outcomes, costs)
        commonest = np.full_like(label, np.bincount(label, weights).argmax())
        if self.average == "micro":
            return float(np.average(commonest == label, weights=weights))
        counts = _counts(commonest, label, weights, np.zeros_like(label), _classes(commonest, label))
        return float(self._value(counts)[0])

    def _value(self, counts: Array) -> Array:
        """From counts (3, blocks, classes) of hits, actual and predicted, to a score for each block."""
        scores = counts[0] / np.maximum(self._denominators(counts), 1e-12)
        return np.asarray((scores * self._shares(counts)).sum(-1).clip(0, 1))

    def _denominators(self, counts: Array) -> Array:
        return np.asarray(self.recall_weight * counts[1] + (1 - self.recall_weight) * counts[2])

    def _shares(self, counts: Array) -> Array:
        if self.average == "binary":
            return np.eye(1, counts.shape[-1], 1)
        # As in torchmetrics and scikit-learn, a class that is neither present nor predicted is left out.
        weights = counts[1] if self.average == "weighted" else counts[1] + counts[2] > 1e-9
        return np.asarray(weights / np.maximum(weights.sum(-1, keepdims=True), 1e-12))


def _rows(outcomes: Outcomes, costs: Array | None) -> tuple[Array, Array, Array]:
    weights = np.ones(len(outcomes.label)) if costs is None else costs[outcomes.stored > 0] / costs.mean()
    return outcomes.prediction.astype(np.int64), outcomes.label.astype(np.int64), weights


def _classes(prediction: Array, label: Array) -> int:
    return int(max(prediction.max(), label.max(), 1)) + 1


def _counts(prediction: Array, label: Array, weights: Array, block: Array, classes: int) -> Array:
    cells = (int(block.max()) + 1) * classes
    tallies = ((label, weights * (prediction == label)), (label, weights), (prediction, weights))
    counts = [np.bincount(block * classes + column, amount, cells) for column, amount in tallies]
    return np.stack(counts).reshape(3, -1, classes)
