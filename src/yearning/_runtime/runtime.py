"""When the splits are evaluated, for all the callbacks of one Trainer."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from lightning.pytorch import Trainer
from torch.nn.parameter import is_lazy
from torchmetrics import Metric

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.loaders import Loaders, Stage
from yearning._runtime.data.split import Split
from yearning._runtime.evaluator import Alteration, Evaluator, Job
from yearning._runtime.isolation import undisturbed
from yearning._runtime.options import Options
from yearning._runtime.ranks import Ranks, refuse_unsupported_strategy
from yearning._runtime.reading.memory import note_blanks
from yearning._runtime.tally import Evaluation
from yearning._runtime.watch import Watch
from yearning.analysis.estimate import Estimate
from yearning.analysis.tasks import Task


class Client(Protocol):
    """A callback, as the runtime sees it. Each method runs on every rank, with the same arguments."""

    options: Options

    def extra_metrics(self) -> list[Metric]:
        """Metrics that it needs besides `options.metrics`."""

    def choose_splits(self, catalog: Catalog) -> Mapping[str, Split]:
        """Asked before every evaluation. Raise for bad input."""

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        """Told before training: the task, what the metrics gave, and any bar to a verdict. Raise for bad input."""


@runtime_checkable
class Follower(Client, Protocol):
    """A client that wants every evaluation. Others ask for theirs, with `Runtime.measure`, and only in a fit."""

    def observe(self, evaluations: Mapping[str, Evaluation]) -> None: ...

    def missed(self, error: Exception) -> None:
        """Told that an evaluation failed."""


@runtime_checkable
class Dispensable(Client, Protocol):
    """A client whose callback has other work, which goes on if its splits can't be evaluated."""

    def excused(self, error: Exception) -> None:
        """Told, before training, that it will get no evaluations."""


@runtime_checkable
class Inspector(Protocol):
    """Runs the module in a way of its own, at the moments when the followers' splits are evaluated."""

    def rehearse(self, catalog: Catalog) -> None:
        """Raise for bad input."""

    def inspect(self, catalog: Catalog) -> None: ...

    def missed(self, error: Exception) -> None: ...


class Runtime:
    """Lives for one `fit`, `validate` or `test`."""

    def __init__(
        self, trainer: Trainer, stage: Stage, served: Sequence[Client | Inspector], earlier: Loaders | None
    ) -> None:
        refuse_unsupported_strategy(trainer)
        note_blanks(trainer.lightning_module)
        self.trainer, self.stage = trainer, stage
        self._inspectors = [item for item in served if isinstance(item, Inspector)]
        clients = [item for item in served if not isinstance(item, Inspector)]
        self._followers = [client for client in clients if isinstance(client, Follower)]
        self._clients: Sequence[Client] = clients if stage == "fit" else self._followers
        self.ranks = Ranks(trainer.global_rank, trainer.world_size)
        most_batches = int(trainer.fast_dev_run)  # type: ignore[attr-defined]
        self.catalog = Catalog(Loaders(trainer, stage, earlier), self.ranks, most_batches=most_batches)
        self.measured_at: tuple[int, int] | None = None  # the step and epoch of the last evaluation
        self._evaluators: dict[Client, Evaluator] = {}
        self._plans: dict[Follower, dict[str, Job]] | None = None  # set while an evaluation is under way
        self._watch: Watch | None = None
        self.is_prepared = False

        shared: dict[object, Evaluator] = {}
        self.options = {client: client.options.completed_by([c.options for c in clients]) for client in clients}
        for client in self._clients:
            options = self.options[client]
            key = (options.predict, options.task, options.ignore_index)
            evaluator = self._evaluators[client] = shared.setdefault(key, Evaluator(trainer, self.ranks, options))
            evaluator.metrics |= {id(metric): metric for metric in (*options.metrics.values(), *client.extra_metrics())}

    def prepare(self, *, is_proven: bool = False) -> None:
        """Check everything that can be checked before training, and raise for whatever is wrong."""
        # Running a lazy module would initialise it, from our seed. It is checked after its first step.
        if self.is_prepared or (
            self.trainer.training and any(map(is_lazy, self.trainer.lightning_module.parameters()))
        ):
            return
        with undisturbed():
            plans = {}
            for client in self._clients:
                with self._excusing([client]):
                    plans[client] = self._plan(client)
            for evaluator, jobs in self._by_evaluator(plans).items():
                with self._excusing([client for client in plans if self._evaluators[client] is evaluator]):
                    evaluator.rehearse(jobs, is_proven=is_proven)
            for client, evaluator in list(self._evaluators.items()):
                with self._excusing([client]):
                    client.check(evaluator.readers["dev"].task, evaluator.trials, evaluator.objection)
            for inspector in self._inspectors if self.stage == "fit" else ():
                inspector.rehearse(self.catalog)
        self.is_prepared = True

    def serves(self, client: object) -> bool:
        return client in self._evaluators

    def before_batch(self, batch_idx: int, dataloader_idx: int) -> None:
        """Evaluate inside the validation or test loop, where the weights are the ones being validated."""
        if self._plans is None and self._is_due():
            self._begin(can_watch=self.trainer.validating and (batch_idx, dataloader_idx) == (0, 0))
        if self._watch is not None:
            self._watch.position = (dataloader_idx, batch_idx)

    def conclude(self) -> bool:
        """Finish the evaluation under way, or run one if this step has had none. False if there was none."""
        if self._plans is None:
            if not self._is_due():
                return False
            self._begin(can_watch=False)
        plans, watch, self._plans, self._watch = self._plans or {}, self._watch, None, None
        if watch is not None and not watch.finish():
            watch.evaluator.done.clear()  # the weights may have been swapped back, and a gap needs one set
        for evaluator, jobs in self._by_evaluator(plans).items():
            with self._survived(plans, evaluator):
                evaluator.evaluate(jobs)
        for client, plan in list(plans.items()):
            with self._survived(plans, client), undisturbed():
                client.observe({name: self._evaluators[client].done[job.key] for name, job in plan.items()})
        for evaluator in self._evaluators.values():
            evaluator.done.clear()
        return True

    def measure(self, client: Client, alterations: Mapping[str, Alteration] | None = None) -> dict[str, Evaluation]:
        """Evaluate one client's splits now; or, under each of the `alterations`, its only one. Raises if that fails."""
        self.catalog.recheck()
        self.prepare()
        with undisturbed():
            plan = self._plan(client)
        if alterations is not None:
            (job,) = plan.values()
            plan = {name: job._replace(alter=alter) for name, alter in alterations.items()}
        evaluator = self._evaluators[client]
        try:
            evaluator.evaluate(list(plan.values()))
            return {name: evaluator.done[job.key] for name, job in plan.items()}
        finally:
            evaluator.done.clear()

    def abandon(self) -> None:
        if self._watch is not None:
            self._watch.close()
        self._plans = self._watch = None

    def _is_due(self) -> bool:
        if self.trainer.sanity_checking or not (self._followers or self._inspectors):
            return False
        step, epoch = self.trainer.global_step, self.trainer.current_epoch
        # A module that steps its optimizers itself may leave `global_step` at 0.
        return self.measured_at is None or self.measured_at[0] != step or (not step and self.measured_at[1] != epoch)

    def _begin(self, *, can_watch: bool) -> None:
        self.measured_at = (self.trainer.global_step, self.trainer.current_epoch)
        self.catalog.recheck()
        plans: dict[Follower, dict[str, Job]] = {client: {} for client in self._followers}
        with self._survived(plans, None):
            self.prepare()
        self._plans = plans = {client: {} for client in plans if self.serves(client)}
        for inspector in self._inspectors:
            self._inspect(inspector)
        for client in list(plans):
            with self._survived(plans, client), undisturbed():
                plans[client] = self._plan(client)
        for evaluator, jobs in self._by_evaluator(plans).items():
            with self._survived(plans, evaluator):
                if can_watch and self._watch is None:
                    self._watch = Watch(self.trainer, evaluator, jobs)
                    watched = {job.key for job in self._watch.jobs.values()}
                    jobs = [job for job in jobs if job.key not in watched]
                evaluator.evaluate(jobs)

    def _inspect(self, inspector: Inspector) -> None:
        try:
            with undisturbed():
                inspector.inspect(self.catalog)
        except Exception as error:
            if self.stage != "fit":  # there is no training to lose, and nothing was rehearsed
                raise
            inspector.missed(error)
            _warn_of(error)

    def _plan(self, client: Client) -> dict[str, Job]:
        return {
            name: Job(split, self.options[client].groups_of(name, split), self.catalog.validation_index(split))
            for name, split in client.choose_splits(self.catalog).items()
        }

    def _by_evaluator(self, plans: Mapping[Any, Mapping[str, Job]]) -> dict[Evaluator, list[Job]]:
        jobs: dict[Evaluator, list[Job]] = {}
        for client, plan in plans.items():
            jobs.setdefault(self._evaluators[client], []).extend(plan.values())
        return jobs

    @contextmanager
    def _excusing(self, clients: Sequence[Client]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            excused = [client for client in clients if isinstance(client, Dispensable)]
            if len(excused) < len(clients):
                raise
            for client in excused:
                del self._evaluators[client]
                client.excused(error)
            self._clients = list(filter(self.serves, self._clients))
            self._followers = list(filter(self.serves, self._followers))

    @contextmanager
    def _survived(self, plans: dict[Follower, dict[str, Job]], culprit: Client | Evaluator | None) -> Iterator[None]:
        """Once training has begun, a failure costs the callbacks concerned one evaluation and nothing else."""
        try:
            yield
        except Exception as error:
            for client in [c for c in plans if culprit in (None, c, self._evaluators.get(c))]:
                del plans[client]
                client.missed(error)
            _warn_of(error)


def _warn_of(error: Exception) -> None:
    warnings.warn(f"yearning skipped an evaluation: {type(error).__name__}: {error}", stacklevel=1)
