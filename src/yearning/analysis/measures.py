"""The one number called "the error": the task's own, or a metric that the user chose."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torchmetrics import Metric
from torchmetrics.metric import CompositionalMetric

from yearning.analysis import metrics
from yearning.analysis.arrays import Array
from yearning.analysis.baseline import constant_answer_error, constant_answer_metric
from yearning.analysis.confusion import CountMetric
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task
from yearning.analysis.text import printable


@dataclass(frozen=True, eq=False)
class Measurements:
    """What one pass over a split gave."""

    task: Task
    outcomes: Outcomes
    groups: Array | None
    metrics: Mapping[int, Mapping[str, Estimate]]  # by the `id` of the user's metric, as metrics overload ==

    def by_name(self, named: Mapping[str, Metric]) -> dict[str, Estimate]:
        return {
            printable(title + key): estimate
            for title, metric in named.items()
            for key, estimate in self.metrics[id(metric)].items()
        }


def sure_error(measured: Measurements) -> Estimate | None:
    """The error rate on the third of the examples of which the model is surest. Wrong labels keep it from zero."""
    outcomes = measured.outcomes
    is_known = np.isfinite(outcomes.confidence + outcomes.error)
    if measured.task.name == "multilabel" or not is_known.any():
        return None
    rows = is_known & (outcomes.confidence >= np.quantile(outcomes.confidence[is_known], 2 / 3))
    groups = None if measured.groups is None else measured.groups[rows]
    return mean_estimate(outcomes.error[rows], outcomes.count[rows], groups=groups, is_rate=True)


class Measure(ABC):
    name: str
    is_rate: bool
    takes_costs = True

    @abstractmethod
    def estimate(self, measured: Measurements, costs: Array | None) -> Estimate: ...

    @abstractmethod
    def of_constant_answer(self, measured: Measurements, costs: Array | None) -> float:
        """The error of a model that ignores its input, or NaN if that can't be told."""


def choose_measure(
    error: Metric | str | None,
    named: Mapping[str, Metric],
    task: Task,
    trials: Mapping[int, Mapping[str, Estimate]],
    *,
    has_costs: bool,
) -> Measure:
    """`error` is the user's argument: a metric, the name of one in `named`, or None for the task's own."""
    if error is None:
        return TaskError(task, has_costs=has_costs)
    if isinstance(error, str) and error not in named:
        raise ValueError(
            f"`error` is {error!r}, but `metrics` holds {list(named)}. Name one, or give a torchmetrics object."
        )
    metric, name = (named[error], error) if isinstance(error, str) else (error, metrics.metric_name(error))
    return MetricError(metric, printable(name), task, trials[id(metric)], has_costs=has_costs)


class TaskError(Measure):
    def __init__(self, task: Task, *, has_costs: bool) -> None:
        self.name, self.is_rate = ("cost-weighted " if has_costs else "") + task.error_name, task.is_rate

    def estimate(self, measured: Measurements, costs: Array | None) -> Estimate:
        outcomes, weights = measured.outcomes, 1 if costs is None else costs
        totals, sizes = outcomes.error * weights, outcomes.count * weights
        return mean_estimate(totals, sizes, groups=measured.groups, is_rate=self.is_rate)

    def of_constant_answer(self, measured: Measurements, costs: Array | None) -> float:
        return constant_answer_error(measured.task, measured.outcomes, costs)


class MetricError(Measure):
    """The metric itself if lower is better, and one minus it if higher is."""

    def __init__(
        self, metric: Metric, name: str, task: Task, trial: Mapping[str, Estimate], *, has_costs: bool
    ) -> None:
        """`trial` is the metric's result on a few batches."""
        self._metric, self._counted = metric, CountMetric.matching(metric, task)
        self.takes_costs = self._counted is not None
        self._is_score = bool(metric.higher_is_better)
        self.name, self.is_rate = f"1 - {name}" if self._is_score else name, task.is_rate and metrics.is_rate(metric)
        problem = None
        if list(trial) != [""]:
            problem = "gives several values. Choose one that averages them"
        elif metric.higher_is_better is None and not isinstance(metric, CompositionalMetric):
            problem = "does not say whether higher is better. Set its `higher_is_better`"
        elif self._is_score and metric.plot_upper_bound != 1 and (metric.plot_upper_bound or trial[""].value > 1):
            problem = "is a score with no best value of 1. Give an error, which is 0 at best"
        elif trial[""].low is None and np.isfinite(trial[""].value):
            problem = "has states that don't add up, so it gets no interval. Give each a `dist_reduce_fx`"
        elif has_costs and self._counted is None:
            problem = "can't be weighted by `costs`. Accuracy, precision, recall and F-scores can"
        if problem:
            raise ValueError(f"`error` is {name}, which {problem}.")

    def estimate(self, measured: Measurements, costs: Array | None) -> Estimate:
        value = measured.metrics[id(self._metric)][""]
        if np.isnan(measured.outcomes.error).any():
            return Estimate(np.nan)
        if value.low is None or not np.isfinite(value.value):
            raise ValueError(f"`error` is {self.name}, which came out as {value} with no interval.")
        if self._counted and costs is not None:
            value = self._counted.estimate(measured.outcomes, measured.groups, costs)
        low, high = value.bounds
        return Estimate(1 - value.value, 1 - high, 1 - low) if self._is_score else value

    def of_constant_answer(self, measured: Measurements, costs: Array | None) -> float:
        if self._counted:
            value = self._counted.of_constant_answer(measured.outcomes, costs)
        else:
            value = constant_answer_metric(self._metric, measured.task, measured.outcomes)
        return 1 - value if self._is_score else value
