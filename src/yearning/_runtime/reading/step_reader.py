"""Reading an unchanged module: run its own step, and take the arguments of its loss."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from yearning._runtime.data.batches import copied, rotated
from yearning._runtime.isolation import StopStep
from yearning._runtime.reading.memory import Forgetful, Step
from yearning._runtime.reading.probe import Probe
from yearning._runtime.reading.reader import Pair, Read, Reader, by_example, needs_predict, refuse_one_hot
from yearning._runtime.reading.recognition import MaskedError, Recognised, UnreadableError, are_close
from yearning._runtime.reading.steps import Choice
from yearning._runtime.reading.tap import Site, Tap
from yearning._runtime.reading.trace import Call, batch_parts
from yearning.analysis.tasks import IGNORED, Task, TaskName

_RANDOMNESS_CHECKS = 8
_UNSTEADY = "training_step gives the same batch different outputs each time, even in eval mode"


class StepReader(Reader):
    def __init__(self, probe: Probe, choice: Choice, task: TaskName | None, ignore_index: int | None) -> None:
        self._name, self._step, trace, found = choice
        self._sites = Site.of(found.call)
        self.task = task_of(found, trace.rows, ignore_index)
        if self.task.name == "multilabel" and task == "multiclass":  # one class each, trained as many yes-or-nos
            self.task = replace(self.task, name=task, classes=found.call.predictions.shape[-1])
        elif self.task.name == "multilabel" and task is None:
            with self._tapping() as take:
                refuse_one_hot([take(batch.data, probe.dataloader_idx)[1] for batch in probe.all()])
        if task not in (None, self.task.name):
            raise UnreadableError(f"its loss is that of a {self.task.name} task, but `task` is {task!r}")
        self._is_time_major = self._find_layout(probe, found.call)
        # A hook in a compiled model is ignored or recompiles it; one in a transformer layer changes it.
        self.can_be_tapped = not (trace.is_compiled or _is_in_transformer_layer(probe, self._sites[0].trigger))
        is_as_validated = self._name == "validation_step" and not isinstance(self._step, Forgetful)
        self.can_watch_validation = is_as_validated and self.can_be_tapped

    def tap(self) -> Tap:
        return Tap(self._sites[0])

    def shaped(self, predictions: Tensor, targets: Tensor, rows: int) -> Pair:
        return by_example(self.task, predictions, targets, rows, time_major=self._is_time_major)

    @contextmanager
    def reading(self) -> Iterator[Read]:
        is_checked = self._name != "training_step"  # whose augmentation may begin after a warm-up

        def read(batch: Any, rows: int, dataloader_idx: int) -> Pair:
            nonlocal is_checked
            before = None if is_checked else take(copied(batch), dataloader_idx)
            pair, is_checked = take(batch, dataloader_idx), True
            if before is not None and not all(map(are_close, before, pair, strict=True)):
                raise needs_predict(_UNSTEADY, batch)
            return self.shaped(pair[0], pair[1], rows)

        with self._tapping() as take:
            yield read

    @contextmanager
    def _tapping(self) -> Iterator[Step]:
        pairs: list[Pair] = []

        def receive(predictions: Tensor, targets: Tensor) -> None:
            pairs.append((predictions, targets))
            raise StopStep  # what follows the loss is logging, metrics and optimization

        def take(batch: Any, dataloader_idx: int) -> Pair:
            for tap in taps:
                if tap.run(partial(self._step, batch, dataloader_idx), receive)[1]:
                    return pairs.pop()
            raise needs_predict(f"{self._name} computes its loss for some batches only", batch)

        with ExitStack() as stack:
            taps = [stack.enter_context(Tap(site).installed()) for site in self._sites]
            yield take

    def _find_layout(self, probe: Probe, call: Call) -> bool:
        """Whether the loss gets its rows time first. Turn the batch by one row: outputs must follow their examples."""
        rows, index = probe.first().rows, probe.dataloader_idx
        with self._tapping() as take:
            first = take(probe.first().data, index)
            repeats = _RANDOMNESS_CHECKS if self._name == "training_step" else 1
            is_steady = all(
                all(map(are_close, first, take(probe.first().data, index), strict=True)) for _ in range(repeats)
            )
            turned = None
            with suppress(Exception):  # a step may rely on the order, as packing sorted sequences does
                turned = (batch := probe.rotated()) and take(batch.data, index)
        if not is_steady and self._name == "training_step":
            raise UnreadableError(_UNSTEADY)
        if not turned and not batch_parts(call.target_sources):
            raise UnreadableError("the targets of its loss don't come from the batch")

        def follows(time_major: bool) -> bool:
            before, after = (
                by_example(self.task, pair[0], pair[1], rows, time_major=time_major)
                for pair in (first, turned or first)
            )
            compared = (0, 1) if is_steady else (1,)  # a model that samples, such as a VAE, is held to its targets
            return not turned or all(are_close(rotated(before[part]), after[part]) for part in compared)

        try:
            time_major = next(filter(follows, (False, True)), None)
        except ValueError as error:
            raise MaskedError("its loss does not get the same number of targets for each example") from error
        if time_major is None:
            raise UnreadableError("an example's loss depends on the other examples or on chance")
        return time_major


def task_of(found: Recognised, rows: int, ignore_index: int | None) -> Task:
    predictions, loss = found.call.predictions, found.loss
    ignored = {*found.padding, ignore_index, None if loss.kind == "values" else IGNORED}
    name: TaskName = "regression"
    classes = predictions.shape[-1] if loss.kind == "classes" else None
    if classes:
        name = "multiclass" if predictions.shape[:-1].numel() == rows else "tokens"
    elif loss.kind == "yes_or_no":
        name = "binary" if predictions.numel() == rows else "multilabel"
    padding = tuple(sorted(value for value in ignored if value is not None))
    return Task(name, loss.outputs, padding, loss.absolute, classes)


def _is_in_transformer_layer(probe: Probe, trigger: nn.Module | None) -> bool:
    layers = (part for part in probe.trainer.lightning_module.modules() if isinstance(part, nn.TransformerEncoderLayer))
    return any(trigger is None or trigger in layer.modules() for layer in layers)
