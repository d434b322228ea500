"""Reading a module through the user's `predict=`, and telling from its outputs what task it does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yearning._runtime.reading.losses import LOSSES
from yearning._runtime.reading.padding import declared_padding, masked_padding
from yearning._runtime.reading.probe import Probe, step_of
from yearning._runtime.reading.reader import Pair, Read, Reader, by_example, refuse_one_hot
from yearning._runtime.reading.recognition import Recognised, are_close, sums_to_one
from yearning._runtime.reading.step_reader import task_of
from yearning._runtime.reading.trace import MODEL, SQUASHED
from yearning.analysis.tasks import IGNORED, Task, TaskName

Predict = Callable[[Any, Any], Any]


class PredictReader(Reader):
    def __init__(self, probe: Probe, predict: Predict, task: TaskName | None, ignore_index: int | None) -> None:
        self._trainer, self._predict = probe.trainer, predict
        self._class_axis = -1
        pairs = [_as_tensors(self._call(batch.data, 0), task) for batch in probe.all()]
        predictions, targets = pairs[0]
        if not isinstance(predictions, Tensor):
            self.task = Task("sequences", "answers")
            return

        hint = _Hint.of_training_step(probe, predictions, targets, ignore_index)
        padding = {*hint.padding, *([] if ignore_index is None else [ignore_index])}
        name = task or (hint.task and hint.task.name) or _name_from_outputs(pairs, probe.first().rows, padding)
        if name == "multilabel" and task is None:
            refuse_one_hot([part for _, part in pairs])
        ignored = tuple(sorted(padding if name == "regression" else padding | {IGNORED}))
        self.task = Task(name, "answers", ignored, absolute=bool(hint.task and hint.task.absolute))
        if name != "regression" and predictions.is_floating_point():
            self._settle_scores(probe, pairs, hint)

    def _settle_scores(self, probe: Probe, pairs: list[Pair], hint: _Hint) -> None:
        predictions, targets = pairs[0]
        if self.task.has_classes:
            if predictions.numel() == targets.numel() and (self.task.name == "tokens" or predictions.ndim == 1):
                return  # class numbers, as floats
            self._class_axis = _class_axis(predictions, targets)
            self.task = replace(self.task, classes=predictions.shape[self._class_axis])
        if hint.task and hint.task.name in ("binary", "multilabel"):
            self.task = replace(self.task, outputs=hint.task.outputs)
        else:
            are_probabilities = self._look_like_probabilities(probe, [part for part, _ in pairs])
            self.task = replace(self.task, outputs="probabilities" if are_probabilities else "logits")

    @contextmanager
    def reading(self) -> Iterator[Read]:
        yield self._read

    def _read(self, batch: Any, rows: int, dataloader_idx: int) -> Pair:
        predictions, targets = _as_tensors(self._call(batch, dataloader_idx), self.task.name)
        if self.task.name == "sequences":
            if not len(predictions) == len(targets) == rows:
                raise ValueError(
                    f"`predict` gave {len(predictions)} predictions and {len(targets)} targets for a batch "
                    f"of {rows} examples. Return one of each for every example."
                )
            return predictions, targets
        if self._class_axis != -1:
            predictions = predictions.movedim(self._class_axis, -1)
        if self.task.has_classes and self.task.outputs != "answers" and predictions.shape == targets.shape:
            targets = targets.argmax(-1)
        return by_example(self.task, predictions, targets.to(predictions.device), rows)

    def _call(self, batch: Any, _: int) -> Pair:
        with self._trainer.precision_plugin.val_step_context():
            result = self._predict(self._trainer.lightning_module, batch)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"`predict` must return (predictions, targets), not a {type(result).__name__}.")
        return result[0], result[1]

    def _look_like_probabilities(self, probe: Probe, predictions: list[Tensor]) -> bool:
        """The range is not enough: an untrained model's logits often lie between 0 and 1."""
        if any(((part < 0) | (part > 1)).any() for part in predictions):
            return False
        if self.task.has_classes:
            return sums_to_one(predictions[0], self._class_axis)
        trace = probe.trace(self._call)
        sources = trace.sources(trace.result[0]) if trace.result else frozenset()
        return SQUASHED in sources or MODEL not in sources


def _as_tensors(pair: Pair, task: TaskName | None) -> Pair:
    """Two tensors, or two lists if the predictions are texts or sequences of their own lengths."""
    predictions = pair[0]
    is_sequences = isinstance(predictions, list | tuple | np.ndarray) and not _is_numeric(predictions)
    if task == "sequences" or (task is None and is_sequences):
        return list(pair[0]), list(pair[1])
    try:
        return torch.as_tensor(pair[0]), torch.as_tensor(pair[1])
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"`predict` returned a {type(pair[0]).__name__} and a {type(pair[1]).__name__}. Return two tensors "
            "(of a Hugging Face output, its `.logits`), or two lists of texts."
        ) from error


def _is_numeric(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind in "biuf"
    return all(isinstance(value, Number) for value in values)


class _Hint(NamedTuple):
    """What the loss of `training_step` says about the outputs of `predict`."""

    task: Task | None  # if it gets the very same predictions and targets
    padding: set[int]

    @staticmethod
    def of_training_step(probe: Probe, predictions: Tensor, targets: Tensor, ignore_index: int | None) -> _Hint:
        if (step := step_of(probe.trainer, "training_step")) is None:
            return _Hint(None, set())
        trace, task, padding = probe.trace(step), None, set()
        for call in (call for call in trace.calls if not LOSSES[call.function].by_hand):
            loss, device = LOSSES[call.function], call.targets.device
            if are_close(call.targets, targets.to(device)):
                padding |= declared_padding(call, is_tokens=targets.numel() > trace.rows)
                padding |= masked_padding(trace, call, ignore_index) or set()
                if are_close(call.predictions, predictions.to(device)):
                    task = task or task_of(Recognised(call, loss, padding), trace.rows, None)
            elif targets.numel() > trace.rows and _is_a_column_of(targets.to(device), call.targets):
                padding |= declared_padding(call, is_tokens=True)  # a loss for each time step
        return _Hint(task, padding)


def _is_a_column_of(targets: Tensor, column: Tensor) -> bool:
    return targets.ndim == 2 and column.shape == targets.shape[:1] and bool((column == targets.T).all(1).any())


def _name_from_outputs(pairs: list[Pair], rows: int, padding: set[int]) -> TaskName:
    predictions, targets = pairs[0]
    is_single = targets.numel() == rows
    if predictions.is_floating_point() and predictions.numel() > targets.numel():
        return "multiclass" if is_single else "tokens"
    values = {value for _, part in pairs for value in part.unique().tolist()} - {*padding, IGNORED}
    if not predictions.is_floating_point() and all(float(value).is_integer() for value in values):
        return "multiclass" if is_single else "multilabel" if values <= {0, 1} else "tokens"
    if values == {-1, 1}:
        raise ValueError("`predict` returned the targets -1 and 1. Return 0 and 1, or set `task='regression'`.")
    if not values <= {0, 1}:
        return "regression"
    return "binary" if is_single else "multilabel"


def _class_axis(scores: Tensor, targets: Tensor) -> int:
    if scores.ndim < 3:
        return -1
    is_last = scores.shape[:-1] == targets.shape
    is_second = (scores.shape[0], *scores.shape[2:]) == targets.shape
    if is_last and is_second:
        raise ValueError(
            f"`predict` returned scores of shape {tuple(scores.shape)}, whose class axis can't be told. "
            "Return them as (examples × positions, classes), or return their `argmax`."
        )
    return 1 if is_second else -1
