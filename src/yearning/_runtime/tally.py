"""Turning the batches of one pass into outcomes and metrics, in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from yearning._runtime.data.split import Split
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array
from yearning.analysis.confusion import CountMetric
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import count_units, jackknife_blocks
from yearning.analysis.measures import Measurements
from yearning.analysis.metrics import BLOCKS, BlockedMetric, State
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task

_CHUNK_VALUES = 2**18  # scoring many small batches at once saves most of the cost of each
_CHUNK_BATCHES = 256
_RECENT_PARTS = 16  # many small arrays among freed logits would keep the heap from reusing that space
_MOST_STORED_VALUES = 10_000_000

Share = tuple[list[Outcomes], list[dict[int, State]]]  # one rank's outcomes, and its states of each metric


@dataclass(frozen=True, eq=False)
class Evaluation(Measurements):
    """One pass over one split with fixed weights. It is the same on every rank."""

    split: Split


class Tally:
    def __init__(self, split: Split, task: Task, metrics: Sequence[Metric], groups: Array | None) -> None:
        self._split, self._task, self._groups = split, task, groups
        self._counted = {id(metric): CountMetric.matching(metric, task) for metric in metrics}
        self._blocked = {id(m): BlockedMetric(m, task) for m in metrics if self._counted[id(m)] is None}
        self._blocks = jackknife_blocks(len(split), groups, BLOCKS) if self._blocked else None
        self._position = split.start
        self._waiting: list[tuple[Any, Any]] = []
        self._waiting_values = 0
        self._parts: list[Outcomes] = []
        self._recent: list[Outcomes] = []
        self._stores: Array | None = None

    def add(self, predictions: Any, targets: Any) -> None:
        """Take a batch, which the caller may go on to change."""
        if not isinstance(predictions, Tensor):
            self._score(predictions, targets)
            return
        if self._waiting and self._waiting[0][0].shape[1:] != predictions.shape[1:]:
            self._flush()
        if (values := predictions.numel()) >= _CHUNK_VALUES:
            self._flush()
            rows = max(len(predictions) * _CHUNK_VALUES // values, 1)
            for pair in zip(predictions.split(rows), targets.split(rows), strict=True):
                self._score(*pair)
            return
        self._waiting.append((predictions.detach().clone(), targets.clone()))
        self._waiting_values += values
        if self._waiting_values >= _CHUNK_VALUES or len(self._waiting) >= _CHUNK_BATCHES:
            self._flush()

    def share(self) -> Share:
        """What this rank has, to be gathered and given to `finish`."""
        self._flush()
        return self._parts + self._recent, [metric.states for metric in self._blocked.values()]

    def finish(self, shares: Sequence[Share], ranks: Ranks) -> Evaluation:
        outcomes = Outcomes.join([part for parts, _ in shares for part in parts])
        name = self._split.name
        if len(outcomes) != len(self._split):
            raise ValueError(f"{name} gave {len(outcomes):,} examples, but {len(self._split):,} when first read.")
        if not outcomes.count.any():
            raise ValueError(f"Every target of {name} is ignored as padding. Check `ignore_index`.")
        if np.isnan(outcomes.error).any():
            metrics = {key: {"": Estimate(np.nan)} for key in self._counted}
            return Evaluation(self._task, outcomes, self._groups, metrics, self._split)

        metrics = {key: {"": count.estimate(outcomes, self._groups)} for key, count in self._counted.items() if count}
        units = count_units(len(outcomes), self._groups)
        # A ranking metric rests on the rarer class, however steady it looks.
        rarer = min(outcomes.label.sum(), (outcomes.label == 0).sum()) if self._task.name == "binary" else np.inf
        for place, (key, metric) in enumerate(self._blocked.items()):
            states = [by_metric[place] for _, by_metric in shares]
            metrics[key] = ranks.from_first(partial(metric.estimates, states, units, max(4 * float(rarer), 1)))
        return Evaluation(self._task, outcomes, self._groups, metrics, self._split)

    def _flush(self) -> None:
        if self._waiting:
            predictions, targets = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
            self._waiting, self._waiting_values = [], 0
            self._score(predictions, targets)

    def _score(self, predictions: Any, targets: Any) -> None:
        rows = np.arange(self._position, self._position + len(targets)) % len(self._split)
        self._position += len(rows)
        if isinstance(predictions, Tensor):
            with torch.autocast(predictions.device.type, enabled=False):
                part = Outcomes.of_tensors(self._task, predictions, targets, self._stored(targets)[rows])
                self._update_metrics(part, predictions, targets, rows)
        else:
            part = Outcomes.of_sequences(predictions, targets)
            self._update_metrics(part, predictions, targets, rows)
        self._recent.append(part)
        if len(self._recent) == _RECENT_PARTS:
            self._parts.append(Outcomes.join(self._recent))
            self._recent = []

    def _update_metrics(self, part: Outcomes, predictions: Any, targets: Any, rows: Array) -> None:
        if self._blocks is not None and not np.isnan(part.error).any():
            for metric in self._blocked.values():
                metric.update(predictions, targets, self._blocks[rows])

    def _stored(self, targets: Tensor) -> Array:
        """Which examples keep their predictions and labels: all, or a random part if they are long."""
        if self._stores is None:
            examples, width = len(self._split), targets[0].numel()
            share = _MOST_STORED_VALUES / (examples * width) if width > 1 else 1
            self._stores = np.ones(examples, bool)
            if share < 1:
                self._stores = np.random.default_rng(0).permutation(examples) < share * examples
        return self._stores
