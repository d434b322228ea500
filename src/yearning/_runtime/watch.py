"""Getting dev outcomes from the validation pass that the Trainer runs anyway."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from yearning._runtime.evaluator import Evaluator, Job
from yearning._runtime.isolation import undisturbed
from yearning._runtime.ranks import Ranks
from yearning._runtime.reading.step_reader import StepReader
from yearning._runtime.reading.tap import sensitive_to_listening
from yearning._runtime.wrapping import wrapping


class Watch:
    """Taps `validation_step` for one validation run. Whatever goes wrong here, the user's step goes on."""

    def __init__(self, trainer: Trainer, evaluator: Evaluator, jobs: Sequence[Job]) -> None:
        self.evaluator = evaluator
        self.jobs = {job.validation_index: job for job in jobs if _can_watch(trainer, evaluator, job)}
        self.position = (0, 0)  # the `dataloader_idx` and `batch_idx` of the step about to run
        self._tallies = {index: evaluator.tally(job) for index, job in self.jobs.items()}
        self._undo = ExitStack()
        if self.jobs and isinstance(reader := evaluator.readers["dev"], StepReader):
            self._reader, strategy = reader, trainer.strategy
            leave_before = sensitive_to_listening(trainer.lightning_module)
            self._tap = self._undo.enter_context(self._reader.tap().installed(leave_before=leave_before))
            self._undo.enter_context(wrapping(strategy, "validation_step", self._watched_step))

    def close(self) -> None:
        self._undo.close()

    def finish(self) -> bool:
        """Hand the evaluations to the evaluator. False if any is incomplete."""
        self.close()
        try:
            with undisturbed():
                for index, job in self.jobs.items():
                    tally = self._tallies[index]
                    self.evaluator.done[job.key] = tally.finish([tally.share()], Ranks())
        except Exception:  # a pass of our own will do without the fault, or report it
            self._reader.can_watch_validation = False
            return False
        return True

    def _watched_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.position[0] not in self._tallies:
            return step(*args, **kwargs)
        return self._tap.run(partial(step, *args, **kwargs), self._receive)[0]

    def _receive(self, predictions: Tensor, targets: Tensor) -> None:
        index, batch_idx = self.position
        try:
            rows = (self.jobs[index].split.rows_in_users_pass() or [])[batch_idx]
            self._tallies[index].add(*self._reader.shaped(predictions.detach(), targets, rows))
        except Exception:
            del self._tallies[index]


def _can_watch(trainer: Trainer, evaluator: Evaluator, job: Job) -> bool:
    reader, rows = evaluator.readers["dev"], job.split.rows_in_users_pass()
    if not (isinstance(reader, StepReader) and reader.can_watch_validation and rows):
        return False
    index = job.validation_index
    return job.split.role == "dev" and index is not None and trainer.num_val_batches[index] == len(rows)
