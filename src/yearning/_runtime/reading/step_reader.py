"""Reading an unchanged module: run its own step, and take the arguments of its loss."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn

from yearning._runtime.data.batches import leaves, rotated
from yearning._runtime.isolation import StopStep
from yearning._runtime.reading.losses import Loss
from yearning._runtime.reading.probe import Probe, Step, step_of
from yearning._runtime.reading.reader import Pair, Read, Reader, by_example, needs_predict
from yearning._runtime.reading.recognition import UnreadableError, are_close, find_loss
from yearning._runtime.reading.tap import Site, Tap
from yearning._runtime.reading.trace import Call, Finish, Trace, batch_parts
from yearning.analysis.tasks import IGNORED, Task, TaskName

_RANDOMNESS_CHECKS = 8


class StepReader(Reader):
    def __init__(self, probe: Probe, task: TaskName | None, ignore_index: int | None) -> None:
        try:
            self._name, self._step, trace, call, loss = _choose_step(probe)
            self.task = task_of(call, loss, trace.rows, ignore_index)
            if task not in (None, self.task.name):
                raise UnreadableError(f"its loss is that of a {self.task.name} task, but `task` is {task!r}")
            self._sites = Site.of(call)
            self._is_time_major = self._find_layout(probe, call)
        except UnreadableError as reason:
            raise needs_predict(str(reason), probe.first().data) from reason.__cause__
        # A hook in a compiled model is ignored or recompiles it; one in a transformer layer changes it.
        is_untouchable = trace.is_compiled or _is_in_transformer_layer(probe, self._sites[0].trigger)
        self.can_watch_validation = self._name == "validation_step" and not is_untouchable

    def tap(self) -> Tap:
        return Tap(self._sites[0])

    def shaped(self, predictions: Tensor, targets: Tensor, rows: int) -> Pair:
        return by_example(self.task, predictions, targets, rows, time_major=self._is_time_major)

    @contextmanager
    def reading(self) -> Iterator[Read]:
        def read(batch: Any, rows: int, dataloader_idx: int) -> Pair:
            predictions, targets = take(batch, dataloader_idx)
            return self.shaped(predictions, targets, rows)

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
            is_steady = all(all(map(are_close, first, take(probe.first().data, index))) for _ in range(repeats))
            turned = None
            with suppress(Exception):  # a step may rely on the order, as packing sorted sequences does
                turned = (batch := probe.rotated()) and take(batch.data, index)
        if not is_steady and self._name == "training_step":
            raise UnreadableError("training_step gives the same batch different outputs each time, even in eval mode")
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
            raise UnreadableError("its loss does not get the same number of targets for each example") from error
        if time_major is None:
            raise UnreadableError("an example's loss depends on the other examples or on chance")
        return time_major


def _choose_step(probe: Probe) -> tuple[str, Step, Trace, Call, Loss]:
    """`validation_step`, unless it has no loss: then `training_step`, if that runs the model the same way."""
    traces: dict[str, Trace] = {}
    for name in ("validation_step", "training_step"):
        if (step := step_of(probe.trainer, name)) is None:
            continue
        trace = traces[name] = probe.trace(step)
        if found := find_loss(trace):
            validation = traces.get("validation_step", trace)
            if validation is trace or _ends_alike(validation, found[0].after):
                return name, step, trace, *found
            if validation.failure is None:
                raise UnreadableError("validation_step has no loss that we know, and runs the model its own way")
    for name, trace in traces.items():
        if trace.failure is not None:
            raise UnreadableError(f"a trial of {name} failed with {trace.failure!r}") from trace.failure
    raise UnreadableError("its step calls no loss that we know on a batch")


def task_of(call: Call, loss: Loss, rows: int, ignore_index: int | None) -> Task:
    ignored = {ignore_index, call.options.get("ignore_index"), None if loss.kind == "values" else IGNORED}
    name: TaskName = "regression"
    classes = call.predictions.shape[-1] if loss.kind == "classes" else None
    if classes:
        name = "multiclass" if call.predictions.shape[:-1].numel() == rows else "tokens"
    elif loss.kind == "yes_or_no":
        name = "binary" if call.predictions.numel() == rows else "multilabel"
    return Task(
        name,
        loss.outputs,
        tuple(sorted(value for value in ignored if value is not None)),
        loss.absolute,
        classes,
    )


def _ends_alike(validation: Trace, training: Finish | None) -> bool:
    """Whether a `validation_step` without a loss gets from the network what `training_step` does."""
    if (finish := validation.last_finish) is None:
        return validation.failure is None
    if training is None or (finish.module, finish.is_first_time) != (training.module, training.is_first_time):
        return False
    ours, theirs = (
        [leaf for leaf in leaves(end.output) if isinstance(leaf, Tensor) and leaf.ndim] for end in (finish, training)
    )
    return len(ours) == len(theirs) and all(map(are_close, ours, theirs))


def _is_in_transformer_layer(probe: Probe, trigger: nn.Module | None) -> bool:
    layers = (part for part in probe.trainer.lightning_module.modules() if isinstance(part, nn.TransformerEncoderLayer))
    return any(trigger is None or trigger in layer.modules() for layer in layers)
