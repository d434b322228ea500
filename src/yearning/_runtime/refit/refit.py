"""One fit of a fresh copy of the module, on part of the training set."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from yearning._runtime.data.audit import Auditor
from yearning._runtime.intervention import Intervention
from yearning._runtime.isolation import ignore, on_its_device, seed_generators
from yearning._runtime.lightning_private import end_fit_quietly, quicken_hooks
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.reading.memory import note_blanks
from yearning._runtime.refit.blueprint import Blueprint
from yearning._runtime.refit.containment import contained, own_process_group, pass_for_another_rank
from yearning._runtime.refit.feed import Feed, refuse_ignored_sampler
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.inheritance import only_observes, start_afresh
from yearning._runtime.refit.schedules import stepwise
from yearning._runtime.refit.settings import Settings
from yearning._runtime.runtime import Follower, Runtime
from yearning.analysis.arrays import Array


def seed_of(seed: int, repeat: int) -> int:
    return int(np.random.SeedSequence([seed, repeat]).generate_state(1)[0] >> 1)


@dataclass(frozen=True, eq=False)
class Refit:
    """Everything that a fit takes. It goes to the workers whole."""

    blueprint: Blueprint
    settings: Settings
    feed: Feed
    options: Options
    yardstick: Yardstick
    clean_train: Any
    dev: Any
    equal_steps: bool
    later_callbacks: int = 0  # how many of the callbacks end the main fit only after it is measured
    validates: bool = True  # False if nothing in training depends on validation or on what is logged
    is_monitored: bool = True  # False if nothing depends on the scalars of our other callbacks
    fixed_schedules: tuple[int, ...] = ()  # the stepwise schedulers that must be hurried to keep up with the epochs
    added: tuple[Callback, ...] = ()  # the sweep's own callbacks

    def fit[Value](
        self, part: Array, seed: int, measure: Callable[[Gauge], Value], report: Callable[[float], None]
    ) -> Value:
        """Train on the examples `part`, and return what `measure` makes of it. `report` takes the share done."""
        return self._run(_Attendant(self, seed, report), _Measurer(self, part, measure))

    def rehearse[Value](
        self,
        part: Array,
        seed: int,
        inspect: Callable[[Gauge], Value],
        at_the_start: Callable[[Trainer], None] = ignore,
        auditor: Auditor | None = None,
    ) -> Value:
        """Take one step of a fit, so that whatever would fail does so now, and return what `inspect` finds."""
        return self._run(_Attendant(self, seed, at_the_start=at_the_start), _Rehearser(self, part, inspect, auditor))

    def on(self, device: Any) -> Refit:
        return replace(self, settings=replace(self.settings, device=device))

    def _run[Value](self, attendant: _Attendant, measurer: _Measurer[Value]) -> Value:
        seed, feed = attendant.seed, self.feed
        with contained(self.settings.device) as scratch, feed.as_at_the_start():
            module, callbacks = self.blueprint.build(seed)
            start_afresh(callbacks, scratch)
            callbacks[:0] = map(copy.copy, self.added)
            callbacks.insert(len(callbacks) - self.later_callbacks, measurer)
            callbacks = [item for item in callbacks if self.is_monitored or not only_observes(item)]
            for item in callbacks:
                if isinstance(item, Intervention) and not (self.is_monitored and isinstance(item, Follower)):
                    item.only_train()
            loader = feed.loader(measurer.part, equal_steps=self.equal_steps, seed=seed, module=module)
            settings = self.settings.scaled(feed.batches_of(loader), feed.batches)
            skipped = ["configure_callbacks", "prepare_data"]  # the blueprint has what they gave
            if not self.validates:
                settings, skipped = settings.changed(limit_val_batches=0), [*skipped, "log", "log_dict"]
                quicken_hooks(module)
            vars(module).update(dict.fromkeys(skipped, ignore))
            with own_process_group(settings.strategy) as strategy:
                trainer = replace(settings, strategy=strategy).trainer([attendant, *callbacks], scratch)
                trainer.fit(module, datamodule=feed.connect(module, loader))
            refuse_ignored_sampler(loader)
        return measurer.finding


@dataclass(eq=False)
class _Attendant(Callback):
    """The first callback of a refit: it seeds it, keeps its schedules up and reports on it."""

    refit: Refit
    seed: int
    report: Callable[[float], None] = ignore
    at_the_start: Callable[[Trainer], None] = ignore

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pass_for_another_rank()
        seed_generators(self.seed, trainer.strategy.root_device)
        self.refit.blueprint.seed_building(self.seed)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.at_the_start(trainer)
        seed_generators(seed_of(self.seed, trainer.global_rank), trainer.strategy.root_device)
        self._hurried = [stepwise(trainer)[place] for place in self.refit.fixed_schedules]
        self._extra_steps = 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._hurried:
            steps, full = map(self.refit.settings.steps, (int(trainer.num_training_batches), self.refit.feed.batches))
            due = trainer.global_step * full // steps - trainer.global_step
            for scheduler in self._hurried * (due - self._extra_steps):
                with suppress(ValueError):  # OneCycleLR refuses to pass its last step, which rounding may ask for
                    scheduler.step()
            self._extra_steps = due
        epochs = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
        self.report(max(epochs / (trainer.max_epochs or -1), trainer.global_step / trainer.max_steps, 0))


class _Measurer[Value](Callback):
    finding: Value

    def __init__(
        self, refit: Refit, part: Array, measure: Callable[[Gauge], Value], auditor: Auditor | None = None
    ) -> None:
        self._refit, self.part, self._measure, self._auditor = refit, part, measure, auditor

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        note_blanks(pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        refit = self._refit
        clean, part = refit.clean_train, None
        if refit.feed.loader_factory:  # its loader may number the examples in its own way
            clean, part = refit.feed.train if clean is None else clean, self.part
        gauge = Gauge(
            refit.options, refit.yardstick, clean_train=clean, dev=refit.dev, part=part, auditor=self._auditor
        )
        gauge.runtime = Runtime(trainer, "fit", [gauge], None)
        try:
            with on_its_device(trainer):
                gauge.runtime.prepare(is_proven=not isinstance(self, _Rehearser))
                self.finding = self._measure(gauge)
        finally:
            gauge.runtime.catalog.clear()


class _Rehearser[Value](_Measurer[Value]):
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.on_fit_end(trainer, pl_module)
        end_fit_quietly(trainer)
