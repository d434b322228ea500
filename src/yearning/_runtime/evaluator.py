"""Evaluating the module on splits, each at most once for a set of weights."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch import Trainer
from torch import Tensor
from torchmetrics import Metric

from yearning._runtime.data.batches import Batch
from yearning._runtime.data.split import Role, Split
from yearning._runtime.isolation import batch_mover, evaluating
from yearning._runtime.joining import Joiner
from yearning._runtime.options import Options
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.pooling import QuickPooling
from yearning._runtime.ranks import Ranks
from yearning._runtime.reading.probe import Probe
from yearning._runtime.reading.reader import Pair, Reader
from yearning._runtime.reading.readers import choose_readers
from yearning._runtime.tally import Evaluation, Share, Tally
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.metrics import BlockedMetric
from yearning.analysis.tasks import NotProbabilitiesError

Alteration = Callable[[Any, Array], Any]  # changes a batch, given the positions of its rows in the split


class Job(NamedTuple):
    split: Split
    groups: Array | None
    validation_index: int | None  # which of the Trainer's validation loaders it is
    alter: Alteration | None = None

    @property
    def key(self) -> tuple[Split, int, int]:
        return self.split, id(self.groups), id(self.alter)


class Evaluator:
    """Serves all the callbacks that read the module in the same way."""

    readers: dict[Role, Reader]
    objection: str | None  # why no verdict may rest on its numbers

    def __init__(self, trainer: Trainer, ranks: Ranks, options: Options) -> None:
        self.metrics: dict[int, Metric] = {}  # by `id`
        self.trials: dict[int, dict[str, Estimate]] = {}  # each metric's result in the rehearsal
        self.done: dict[tuple[Split, int, int], Evaluation] = {}
        self._written = WrittenParameters()
        self._trainer, self._ranks, self._options = trainer, ranks, options

    def rehearse(self, jobs: Sequence[Job], *, is_proven: bool) -> None:
        """Learn how to read the module, and try that, and every metric, on a few batches of each split.

        `is_proven`: a copy of the module has passed on this data, so what only looks for faults is left out.
        """
        self._ranks.gather(partial(self._rehearse, jobs, is_proven))
        # A rank's own batches must not lead it to other conclusions than the rest.
        tasks = self._ranks.from_first(lambda: {role: reader.task for role, reader in self.readers.items()})
        self.objection = self._ranks.from_first(lambda: self.objection)
        for role, task in tasks.items():
            self.readers[role].task = task
        trials = self._ranks.from_first(lambda: list(self.trials.values()))
        self.trials = dict(zip(self.metrics, trials, strict=True))

    def evaluate(self, jobs: Sequence[Job]) -> None:
        """See that `done` holds every job."""
        if all(job.key in self.done for job in jobs):
            return
        with evaluating(self._trainer, self._written):
            self._ranks.borrow_buffers(self._trainer.lightning_module)
            while job := next((job for job in jobs if job.key not in self.done), None):
                tally = self.tally(job)
                shares = self._ranks.gather(partial(self._one_pass, job, tally))
                if all(shares):
                    self.done[job.key] = tally.finish([share for share in shares if share], self._ranks)
                else:
                    reader = self.readers[job.split.role]
                    reader.task = replace(reader.task, outputs="logits")
                    self.done.clear()

    def tally(self, job: Job) -> Tally:
        return Tally(job.split, self.readers[job.split.role].task, list(self.metrics.values()), job.groups)

    def _one_pass(self, job: Job, tally: Tally) -> Share | None:
        """None if outputs that were taken for probabilities prove to be logits."""
        move, index = batch_mover(self._trainer), job.validation_index or 0

        def read(batch: Batch, alter: Callable[[Any], Any] | None = None) -> Pair:
            moved = move(batch.data, index, alter)
            with QuickPooling() if self._joiner.pools_slowly else nullcontext():
                predictions, targets = read_on_device(moved, batch.rows, index)
            return (
                (predictions, targets)
                if batch.keep == batch.rows
                else (predictions[: batch.keep], targets[: batch.keep])
            )

        def read_altered(alter: Alteration) -> Generator[Pair]:
            position = job.split.start
            with closing(job.split.batches()) as batches:
                for batch in batches:
                    positions = np.arange(position, position + batch.rows) % len(job.split)
                    yield read(batch, lambda data: alter(data, positions))  # noqa: B023 (it is called at once)
                    position += batch.keep

        with (
            suppress(NotProbabilitiesError),
            self.readers[job.split.role].reading() as read_on_device,
            closing(read_altered(job.alter) if job.alter else self._joiner.read(job.split, read)) as pairs,
        ):
            for pair in pairs:
                tally.add(*pair)
            return tally.share()
        return None

    def _rehearse(self, jobs: Sequence[Job], is_proven: bool) -> None:
        options = self._options
        with evaluating(self._trainer, self._written, learn=True):
            probes = [Probe(self._trainer, job.split, job.validation_index or 0) for job in jobs]
            for probe in probes if is_proven else ():
                probe.is_trainers_training_data = False
            self.readers, self.objection = choose_readers(probes, options.predict, options.task, options.ignore_index)
            tried = zip(jobs, probes, strict=True) if self.metrics or not is_proven else ()
            pairs = [pair for job, probe in tried for pair in self._try_split(job, probe)]
            self.trials = {key: self._try_metric(metric, pairs) for key, metric in self.metrics.items()}
            with self.readers[probes[0].role].reading() as read:
                data, rows, _ = probes[0].first()
                read_a_batch = partial(read, data, rows, probes[0].dataloader_idx)
                self._joiner = Joiner(self._trainer.lightning_module, read_a_batch, rows)

    def _try_split(self, job: Job, probe: Probe) -> list[Pair]:
        reader = self.readers[probe.role]
        tally = Tally(job.split, reader.task, [], None)
        try:
            with reader.reading() as read:
                pairs = [read(batch.data, batch.rows, probe.dataloader_idx) for batch in probe.all()]
            with suppress(NotProbabilitiesError):
                for pair in pairs:
                    tally.add(*pair)
                tally.share()
        except Exception as error:
            raise ValueError(
                f"A batch of {job.split.name} can't be evaluated: {error}\n"
                "Every split must give batches that the same step, or `predict=`, can take."
            ) from error
        return pairs if self.metrics else []

    def _try_metric(self, metric: Metric, pairs: Sequence[Pair]) -> dict[str, Estimate]:
        blocked = BlockedMetric(metric, self.readers["dev"].task)
        if any(isinstance(predictions, Tensor) and predictions.isnan().any() for predictions, _ in pairs):
            return {"": Estimate(np.nan)}
        for number, (predictions, targets) in enumerate(pairs):
            blocked.update(predictions, targets, np.full(len(targets), number % 2))
        return blocked.estimates([blocked.states], units=2, most_trials=2)
