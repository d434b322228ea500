"""Hearing what the model makes of each training example, in the steps that the fit takes anyway."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.data.tracking import bar_to_tracking, tracked, untracked
from yearning._runtime.isolation import evaluating, undisturbed
from yearning._runtime.options import Options
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.reading.probe import Probe, step_of
from yearning._runtime.reading.recognition import UnreadableError, find_loss
from yearning._runtime.reading.step_reader import StepReader
from yearning._runtime.reading.steps import Choice
from yearning._runtime.reading.tap import sensitive_to_listening
from yearning._runtime.wrapping import wrapping
from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.labels.function import Beliefs

_PROBE_EXAMPLES = 64
_CHUNK_VALUES, _CHUNK_BATCHES = 2**18, 256


class Listener:
    """Taps the loss call of `training_step`. Whatever goes wrong here, the user's step goes on."""

    def __init__(self, trainer: Trainer) -> None:
        """Call it in `setup`: later, the Trainer has its loader already."""
        self._trainer = trainer
        self._bar: str | None = None  # why it can't listen
        self._fetched = self._ids = None  # the indices of the batch that the loader gave last, and of the step's
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._heard: list[tuple[Tensor, ...]] = []  # on the device, so that no step waits for it
        self._heard_ids: list[Any] = []
        self._undo = ExitStack()
        self._undo.enter_context(wrapping(trainer.strategy, "process_dataloader", self._tracked))

    def begin(self, catalog: Catalog, options: Options) -> None:
        """Raises, on every rank, if it can't listen. Call it after a step, so that it wraps the step innermost."""
        trainer = self._trainer
        if len(catalog.loaders.of("train")) != 1:
            raise UnreadableError("there are several training loaders")
        catalog.ranks.gather(self._refuse_if_barred)
        with undisturbed():
            split = catalog.train(None, _PROBE_EXAMPLES)
            catalog.ranks.gather(partial(self._learn_to_read, split, options))
        self._tap, self._sensitive = self._reader.tap(), sensitive_to_listening(trainer.lightning_module)
        self._undo.enter_context(wrapping(trainer.strategy, "batch_to_device", self._moved))
        self._undo.enter_context(wrapping(trainer.strategy, "training_step", self._tapped_step))

    def close(self) -> None:
        self._undo.close()

    def drain(self) -> list[tuple[Array, ...]]:
        """This rank's ids and `Beliefs` since it was last asked, if there are any."""
        self._refuse_if_barred()
        self._flush()
        heard, ids, self._heard, self._heard_ids = self._heard, self._heard_ids, [], []
        if not heard:
            return []
        beliefs = Beliefs(*(to_numpy(torch.cat(parts)) for parts in zip(*heard, strict=True)))
        is_counted = ~np.isin(beliefs.labels, self._reader.task.ignored)
        return [tuple(values[is_counted] for values in (np.concatenate(ids), *beliefs))]

    def _refuse_if_barred(self) -> None:
        if self._bar:
            raise UnreadableError(self._bar)

    def _learn_to_read(self, split: Split, options: Options) -> None:
        trainer = self._trainer
        if not split.has_index_ids:
            raise UnreadableError("the collate function sorts, mixes or drops examples")
        if not trainer.lightning_module.automatic_optimization or (step := step_of(trainer, "training_step")) is None:
            raise UnreadableError("training_step optimizes manually, or draws its own batches")
        with evaluating(trainer, WrittenParameters(), learn=True):
            probe = Probe(trainer, split, 0)
            trace = probe.trace(step)
            if (loss := find_loss(trace, options.ignore_index)) is None:
                raise UnreadableError("training_step calls no loss that we know")
            self._reader = StepReader(
                probe, Choice("training_step", step, trace, loss), options.task, options.ignore_index
            )
        if not self._reader.task.has_beliefs:
            raise UnreadableError("the loss of training_step is not one over classes")
        if not self._reader.can_be_tapped:
            raise UnreadableError("listening would change a compiled model")

    def _tracked(self, process: Callable[[Any], Any], loader: Any) -> Any:
        loader = process(loader)
        if self._trainer.validating or self._trainer.sanity_checking:
            return loader
        self._bar = self._bar or bar_to_tracking(loader)
        if type(untracked(loader)) is not DataLoader:
            self._bar = self._bar or f"the training loader is a {type(untracked(loader)).__name__}"
        elif vars(loader).get("_iterator") is not None:  # starting them anew would draw other random numbers
            self._bar = self._bar or "the training loader's persistent workers were running before the fit"
        return loader if self._bar else tracked(loader, self._note)

    def _note(self, indices: Any, batch: Any) -> None:
        self._fetched = indices

    def _moved(self, move: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A hook may draw from the loader too, but not between the Trainer's drawing a batch and moving it."""
        if self._trainer.training:
            self._ids, self._fetched = self._fetched, None
        return move(*args, **kwargs)

    def _tapped_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._ids is None or self._bar:
            return step(*args, **kwargs)
        try:
            with self._tap.installed(leave_before=self._sensitive):
                return self._tap.run(partial(step, *args, **kwargs), self._receive)[0]
        finally:
            self._ids = None  # an optimizer may run the step again

    def _receive(self, scores: Tensor, targets: Tensor) -> None:
        assert self._ids is not None
        try:
            scores, targets = self._reader.shaped(scores.detach(), targets.detach(), len(self._ids))
        except ValueError, RuntimeError:  # a batch that has lost an example, say
            return
        try:
            self._heard_ids.append(np.array(self._ids, np.int64))
            self._waiting.append((scores.clone(), targets.clone()))
            if len(self._waiting) >= min(_CHUNK_BATCHES, _CHUNK_VALUES // scores.numel()):
                self._flush()
        except Exception as error:
            self._bar = f"reading a batch failed with {error!r}"

    def _flush(self) -> None:
        if not self._waiting:
            return
        task, waiting, self._waiting = self._reader.task, self._waiting, []
        with torch.autocast(waiting[0][0].device.type, enabled=False):
            scores, targets = (torch.cat(parts) for parts in zip(*waiting, strict=True))
            chances = task.probabilities(scores).float()
            targets = targets.to(chances.device)
            if task.name == "binary":
                chances, targets = torch.stack([1 - chances, chances], 1), targets.round()
            labels = targets.long()
            columns = labels.clamp(0, chances.shape[1] - 1).unsqueeze(1)
            in_rival, rivals = chances.scatter(1, columns, -1.0).max(1)
            self._heard.append((labels, chances.gather(1, columns).squeeze(1), rivals, in_rival))
