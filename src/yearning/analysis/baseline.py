"""The error of a model that ignores its input. A model no better than this is never called fine."""

from dataclasses import replace

import numpy as np
import torch
from torchmetrics import Metric

from yearning.analysis.arrays import Array, codes
from yearning.analysis.metrics import BlockedMetric
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task

_MOST_SCORES = 2**22


def constant_answer_error(task: Task, outcomes: Outcomes, costs: Array | None) -> float:
    """The task's default error for always giving the commonest label, or the mean or median target."""
    weights = np.repeat(np.ones(len(outcomes)) if costs is None else costs, outcomes.stored)
    if not weights.any():
        return np.nan
    if task.name not in ("multilabel", "regression"):
        labels = outcomes.label if task.name != "sequences" else codes(outcomes.label)
        return float(1 - np.bincount(labels - labels.min(), weights).max() / weights.sum())

    labels = _by_column(outcomes)
    weights = weights[:: labels.shape[1]]
    mean = np.average(labels, axis=0, weights=weights)
    if task.name == "multilabel":
        return float(np.minimum(mean, 1 - mean).mean())
    errors = np.abs(labels - np.median(labels, axis=0)) if task.absolute else np.square(labels - mean)
    return float(np.average(errors.mean(1), weights=weights))


def constant_answer_metric(metric: Metric, task: Task, outcomes: Outcomes) -> float:
    """A scalar metric's value for always giving the labels' frequencies, or their mean. NaN if it has none."""
    if task.name == "sequences":
        return np.nan
    labels = torch.from_numpy(outcomes.label if task.has_classes else _by_column(outcomes)).squeeze(-1)
    if task.classes:
        labels = labels[:: 1 + len(labels) * task.classes // _MOST_SCORES]
        # Smoothed, or frequencies from few examples of many classes would know the very answers.
        answer = (labels.bincount(minlength=task.classes) + 1) / (len(labels) + task.classes)
    else:
        answer = labels.mode().values if task.has_classes else labels.float().mean(0)
    blocked = BlockedMetric(metric, replace(task, outputs="probabilities") if task.outputs == "logits" else task)
    try:
        blocked.update(answer.expand(len(labels), *answer.shape), labels, blocks=np.empty(0))
        return blocked.value()
    except ValueError:  # it needs the shape of an image, say, which outcomes don't keep
        return np.nan


def _by_column(outcomes: Outcomes) -> Array:
    """A column for each label or output, since each has its own best constant; one, if their number varies."""
    widths = np.unique(outcomes.stored[outcomes.stored > 0])
    return outcomes.label.reshape(-1, int(widths[0]) if len(widths) == 1 else 1)
