"""Trying the user's code on a few batches before training."""

import inspect
from typing import Any

from lightning.pytorch import Trainer

from yearning._runtime.data.batches import Batch, copied
from yearning._runtime.data.split import Split
from yearning._runtime.isolation import batch_mover
from yearning._runtime.kinds import overrides
from yearning._runtime.reading.memory import Step, forgetful
from yearning._runtime.reading.trace import Trace
from yearning.analysis.arguments import parameters_of


class Probe:
    """Fresh copies, on the device, of a split's probe batches."""

    def __init__(self, trainer: Trainer, split: Split, dataloader_idx: int) -> None:
        self.trainer, self.dataloader_idx = trainer, dataloader_idx
        self.role = split.role
        self.is_trainers_training_data = split.role == "train" and not split.is_given
        self._batches, self._rotated = split.probe_batches(), split.rotated_probe_batch()
        self._move = batch_mover(trainer)

    def first(self) -> Batch:
        return self._fresh(self._batches[0])

    def all(self) -> list[Batch]:
        return [self._fresh(batch) for batch in self._batches]

    def rotated(self) -> Batch | None:
        return None if self._rotated is None else self._fresh(self._rotated)

    def trace(self, step: Step, *, as_in_training: bool = False) -> Trace:
        """`as_in_training`: let the transfer hooks treat the batch as they treat a training batch."""
        stage = self.trainer.state.stage
        try:
            if as_in_training:
                self.trainer.training = True
            batch = self.first()
        finally:
            self.trainer.state.stage = stage
        return Trace(self.trainer.lightning_module, batch, lambda data: step(data, self.dataloader_idx))

    def step(self, name: str) -> Step | None:
        """The module's `validation_step` or `training_step`, begun each time without any state that it carries."""
        step = step_of(self.trainer, name)
        return step and forgetful(step, self.trainer.lightning_module, self.first, self.dataloader_idx)

    def _fresh(self, batch: Batch) -> Batch:
        return batch._replace(data=self._move(copied(batch.data), self.dataloader_idx))


def step_of(trainer: Trainer, name: str) -> Step | None:
    """A step of the module, to be called with whichever indices it takes."""
    module = trainer.lightning_module
    if not overrides(module, name):
        return None
    parameters = list(parameters_of(getattr(module, name)).values())
    if parameters and parameters[0].name == "dataloader_iter":
        return None
    takes_any = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    named = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    needs_loader = len(named) > 2 and named[2].default is inspect.Parameter.empty

    def step(batch: Any, dataloader_idx: int) -> Any:
        count = 3 if needs_loader or dataloader_idx else 2
        # Not batch 0, on which steps often save samples.
        arguments = (batch, 1, dataloader_idx)[: count if takes_any else min(count, len(named))]
        with trainer.precision_plugin.val_step_context():
            return getattr(module, name)(*arguments)

    return step
