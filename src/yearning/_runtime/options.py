"""The arguments that every evaluating callback takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

from torchmetrics import Metric

from yearning._runtime.data.split import Split
from yearning._runtime.reading.predict_reader import Predict
from yearning.analysis.arguments import sample_size
from yearning.analysis.arrays import Array, checked_costs
from yearning.analysis.estimate import Estimate
from yearning.analysis.measures import Measure, choose_measure
from yearning.analysis.tasks import Task, TaskName

BY_SOURCE = "train_by_source"  # a sample of train with as many of each source. What is given for train holds for it


@dataclass(frozen=True, eq=False)
class Options:
    predict: Predict | None = None
    task: TaskName | None = None
    ignore_index: int | None = None
    groups: Any = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.predict is not None and not callable(self.predict):
            raise TypeError("`predict` must be a function (module, batch) -> (predictions, targets).")
        if self.task not in (None, *get_args(TaskName)):
            raise ValueError(f"`task` is {self.task!r}. Choose from {', '.join(get_args(TaskName))}.")

    def completed_by(self, others: Sequence[Options]) -> Options:
        """Fill in what was left out from the first callback that gives it for the same outputs."""
        options = self
        for other in others:
            if options.predict in (None, other.predict):
                unset = [item.name for item in fields(self) if _is_unset(getattr(options, item.name))]
                options = replace(options, **{name: getattr(other, name) for name in unset})
        return options

    def groups_of(self, name: str, split: Split) -> Array | None:
        groups = column_of(self.groups, "groups", name, split)
        return split.own_groups() if groups is None else groups


@dataclass(frozen=True, eq=False)
class Yardstick:
    """What a callback calls the error, and on how many training examples it measures it."""

    error: Metric | str | None = None
    costs: Any = None
    train_examples: int | Literal["all"] = 2_000

    def __post_init__(self) -> None:
        sample_size(self.train_examples, "train_examples")
        if not (self.error is None or isinstance(self.error, Metric | str)):
            raise TypeError(f"`error` is {self.error!r}. Give a torchmetrics object, or the name of one in `metrics`.")

    @property
    def sample(self) -> int | None:
        return sample_size(self.train_examples, "train_examples")

    def extra_metrics(self) -> list[Metric]:
        return [self.error] if isinstance(self.error, Metric) else []

    def measure(self, options: Options, task: Task, trials: Mapping[int, Mapping[str, Estimate]]) -> Measure:
        return choose_measure(self.error, options.metrics, task, trials, has_costs=self.costs is not None)

    def costs_of(self, name: str, split: Split) -> Array | None:
        costs = column_of(self.costs, "costs", name, split)
        return None if costs is None else checked_costs(costs, f"costs for {name}")


def column_of(given: Any, option: str, name: str, split: Split) -> Array | None:
    """The values of an option that is a batch key, a function of the batch, or a dict by split name."""
    if isinstance(given, Mapping):
        given = given.get("train" if name == BY_SOURCE else name)
    elif not (given is None or isinstance(given, str | int) or callable(given)):
        raise TypeError(
            f"`{option}` must be a key into the batch, a function of the batch, or a dict by split name, "
            f"as in `{option}={{'dev': values}}`."
        )
    return None if given is None else split.column(given, option)


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and not value)
