"""Any torchmetrics metric, with an interval, without keeping its inputs.

Examples are dealt into blocks and each block has its own metric state. States merge as they do across
DDP ranks, which gives the metric with each block left out, and so a jackknife interval.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import jackknife_estimate
from yearning.analysis.tasks import Task

Metrics = Metric | MetricCollection | Mapping[str, Metric] | Sequence[Metric]
State = list[dict[str, Any]]  # of the metric and of each metric inside it

BLOCKS = 20
_WHOLE = -1
_MOST_VALUES = 1_000


def named_metrics(metrics: Metrics | None) -> dict[str, Metric]:
    pairs: list[tuple[str, Any]]
    if isinstance(metrics, Mapping | MetricCollection):
        pairs = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]
        pairs = [(metric_name(metric), metric) for metric in listed]
    for _, metric in pairs:
        if not isinstance(metric, Metric):
            raise TypeError(f"`metrics` holds {metric!r}. Give torchmetrics objects, as in `[BinaryAUROC()]`.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("`metrics` has two metrics of one class. Give a dict, so that each has a name.")
    return dict(pairs)


def metric_name(metric: object) -> str:
    return ("Root" if getattr(metric, "squared", True) is False else "") + type(metric).__name__


def is_rate(metric: Metric) -> bool:
    """Whether the metric is a fraction. `1 - metric` is one if `metric` is."""
    return any(part.plot_upper_bound == 1 for part in _parts(metric))


class BlockedMetric:
    """Accumulates one split for one metric. The user's own metric object is never touched."""

    def __init__(self, metric: Metric, task: Task) -> None:
        self.states: dict[int, State] = {}
        self._task = task
        self._metric = metric.clone().to("cpu")
        self._parts = _parts(self._metric)
        for part in self._parts:
            part.sync_on_compute = part._to_sync = part.compute_with_cache = False

    def update(self, predictions: Any, targets: Any, blocks: Array) -> None:
        if isinstance(predictions, Tensor):
            predictions, targets = predictions.cpu(), targets.cpu()
        with self._speaking_for_the_metric():
            self._update(_WHOLE, predictions, targets)
            for block in np.unique(blocks).tolist():
                rows = np.flatnonzero(blocks == block).tolist()
                self._update(block, _take(predictions, rows), _take(targets, rows))

    def value(self) -> float:
        """Of a scalar metric, on what this process has seen."""
        with self._speaking_for_the_metric():
            return self._compute([self.states[_WHOLE]])[""]

    def estimates(self, shares: Sequence[Mapping[int, State]], units: int, most_trials: float) -> dict[str, Estimate]:
        """From the `states` of every rank. Keys are "" for a scalar metric, "/key" for each of several."""
        states = [(block, state) for share in shares for block, state in share.items()]

        def without(*left_out: int) -> dict[str, float]:
            return self._compute([state for block, state in states if block not in left_out])

        with self._speaking_for_the_metric():
            values = self._compute([state for block, state in states if block == _WHOLE])
        try:
            with self._speaking_for_the_metric():
                merged = without(_WHOLE)
            merges = np.allclose([merged[key] for key in values], list(values.values()), 1e-3, 1e-5, True)
        except ValueError, KeyError:
            merges = False
        if not merges:
            return {key: Estimate(value) for key, value in values.items()}

        leave_outs = []
        for block in sorted({block for block, _ in states} - {_WHOLE}):
            try:
                with self._speaking_for_the_metric():
                    leave_outs.append(without(_WHOLE, block))
            except ValueError:  # too few examples remain for this metric
                continue
        return {
            key: jackknife_estimate(
                value,
                np.array([left.get(key, np.nan) for left in leave_outs]),
                is_rate=is_rate(self._metric),
                units=units,
                most_trials=most_trials,
            )
            for key, value in values.items()
        }

    def _update(self, block: int, predictions: Any, targets: Any) -> None:
        predictions, targets = self._inputs(predictions, targets)
        if len(targets) == 0:
            return
        if block in self.states:
            self._load(self.states[block])
        else:
            for part in self._parts:  # `reset` empties lists in place, and these are another block's
                for name, value in part.metric_state.items():
                    setattr(part, name, [] if isinstance(value, list) else value)
            self._metric.reset()
        self._metric.update(predictions, targets)
        self.states[block] = [part.metric_state for part in self._parts]

    def _inputs(self, predictions: Any, targets: Any) -> tuple[Any, Any]:
        """Probabilities, never logits: torchmetrics would guess which it has, batch by batch."""
        task = self._task
        if task.name == "sequences":
            return predictions, targets
        kinds = [kind.__name__ for part in self._parts for kind in type(part).__mro__]
        counted = task.counted(targets)
        if task.name in ("binary", "multiclass", "tokens") or (task.name == "regression" and task.ignored):
            predictions, targets = predictions[counted], targets[counted]
        if task.name == "regression":
            dtype = torch.promote_types(targets.dtype, torch.float32)
            return predictions.to(dtype), targets.to(dtype)
        predictions = task.probabilities(predictions)
        if task.name == "binary" and any(kind.startswith("Multiclass") for kind in kinds):
            predictions = torch.stack([1 - predictions.float(), predictions.float()], dim=1)
        if not task.has_classes:
            return predictions, torch.where(task.counted(targets), targets > 0.5, targets.long())
        if "Perplexity" in kinds:
            return predictions.log().unsqueeze(0), targets.long().unsqueeze(0)
        if predictions.shape[1:] == (2,) and any(kind.startswith("Binary") for kind in kinds):
            predictions = predictions[:, 1]
        return predictions, targets.long()

    def _compute(self, states: Sequence[State]) -> dict[str, float]:
        self._load(states[0] if len(states) == 1 else self._merge(states))
        values = dict(_flatten(self._metric.compute(), ""))
        if len(values) > _MOST_VALUES:
            raise ValueError(f"it gives {len(values):,} values; the limit is {_MOST_VALUES:,}. Average them")
        return values

    def _merge(self, states: Sequence[State]) -> State:
        merged: State = [{} for _ in self._parts]
        for index, part in enumerate(self._parts):
            for name, reduce in part._reductions.items():
                values = [state[index][name] for state in states]
                if isinstance(values[0], list):
                    merged[index][name] = [item for value in values for item in value]
                else:
                    stacked = torch.stack(values)
                    merged[index][name] = reduce(stacked) if callable(reduce) else stacked
        return merged

    def _load(self, state: State) -> None:
        for part, values in zip(self._parts, state, strict=True):
            for name, value in values.items():
                setattr(part, name, value)

    @contextmanager
    def _speaking_for_the_metric(self) -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # small blocks lack classes that the split has
            try:
                yield
            except Exception as error:
                raise ValueError(
                    f"{type(self._metric).__name__} failed on the outputs of a {self._task.name} task: "
                    f"{error}. Choose a metric for that task, with the model's number of classes."
                ) from error


def _parts(metric: Metric) -> list[Metric]:
    return [part for part in metric.modules() if isinstance(part, Metric)]


def _take(values: Any, rows: list[int]) -> Any:
    return values[rows] if isinstance(values, Tensor) else [values[row] for row in rows]


def _flatten(result: Any, key: str) -> Iterable[tuple[str, float]]:
    if isinstance(result, Tensor):
        result = result.item() if result.numel() == 1 else result.tolist()
    if isinstance(result, Mapping | list | tuple):
        for name, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _flatten(value, f"{key}/{name}")
    else:
        yield key, float(result)
