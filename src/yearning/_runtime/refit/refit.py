"""One fit of a fresh copy of the module, on part of the training set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from yearning._runtime.data.audit import Auditor
from yearning._runtime.isolation import seed_generators
from yearning._runtime.lightning_private import end_fit_quietly, quicken_hooks
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.refit.blueprint import Blueprint
from yearning._runtime.refit.containment import contained, own_process_group, pass_for_another_rank
from yearning._runtime.refit.feed import Feed, refuse_ignored_sampler
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.settings import Settings
from yearning._runtime.runtime import Follower, Runtime
from yearning.analysis.arrays import Array

Value = TypeVar("Value")
Report = Callable[[float], None]  # takes the share of the fit that is done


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
    validates: bool = True  # False if nothing in training depends on validation or on what is logged
    is_monitored: bool = True  # False if nothing depends on the scalars of our other callbacks

    def fit(self, part: Array, seed: int, measure: Callable[[Gauge], Value], report: Report) -> Value:
        """Train on the examples `part`, and return what `measure` makes of the result."""
        return self._run(part, seed, _Attendant(self, part, seed, measure, report))

    def rehearse(self, seed: int, inspect: Callable[[Gauge], Value], *, auditor: Auditor | None) -> Value:
        """Take one step of a fit, so that whatever would fail does so now, and return what `inspect` finds."""
        part = self.feed.indices
        return self._run(part, seed, _Rehearser(self, part, seed, inspect, lambda _: None, auditor))

    def on(self, device: Any) -> "Refit":
        return replace(self, settings=replace(self.settings, device=device))

    def _run(self, part: Array, seed: int, attendant: "_Attendant[Value]") -> Value:
        with contained(self.settings.device) as scratch, self.feed.as_at_the_start():
            module, callbacks = self.blueprint.build(seed)
            loader = attendant.loader = self.feed.loader(part, equal_steps=self.equal_steps, seed=seed, module=module)
            settings = self.settings.scaled(self.feed.batches_of(loader), self.feed.batches)
            skipped = ["configure_callbacks", "prepare_data"]  # the blueprint has what they gave
            if not self.validates:
                settings, skipped = settings.changed(limit_val_batches=0), [*skipped, "log", "log_dict"]
                quicken_hooks(module)
            vars(module).update(dict.fromkeys(skipped, lambda *_, **__: None))
            callbacks = [item for item in callbacks if self.is_monitored or not isinstance(item, Follower)]
            with own_process_group(settings.strategy) as strategy:
                trainer = replace(settings, strategy=strategy).trainer([attendant, *callbacks], scratch)
                trainer.fit(module, datamodule=self.feed.connect(module, loader))
        return attendant.finding


class _Attendant(Callback, Generic[Value]):
    """The first callback of a refit: it seeds it, reports on it and has it measured."""

    finding: Value
    loader: Any

    def __init__(
        self,
        refit: Refit,
        part: Array,
        seed: int,
        measure: Callable[[Gauge], Value],
        report: Report,
        auditor: Auditor | None = None,
    ) -> None:
        self._refit, self._part, self._seed = refit, part, seed
        self._measure, self._report, self._auditor = measure, report, auditor

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pass_for_another_rank()
        seed_generators(self._seed, trainer.strategy.root_device)
        self._refit.blueprint.seed_building(self._seed)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_generators(seed_of(self._seed, trainer.global_rank), trainer.strategy.root_device)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        epochs = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
        self._report(max(epochs / (trainer.max_epochs or -1), trainer.global_step / trainer.max_steps, 0))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._conclude(trainer)

    def _conclude(self, trainer: Trainer) -> None:
        refit = self._refit
        clean, part = refit.clean_train, None
        if refit.feed.loader_factory:  # its loader may number the examples in its own way
            clean, part = refit.feed.train if clean is None else clean, self._part
        gauge = Gauge(
            refit.options, refit.yardstick, clean_train=clean, dev=refit.dev, part=part, auditor=self._auditor
        )
        gauge.runtime = Runtime(trainer, "fit", [gauge], None)
        try:
            self.finding = self._measure(gauge)
        finally:
            gauge.runtime.catalog.clear()


class _Rehearser(_Attendant[Value]):
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        refuse_ignored_sampler(self.loader)
        self._conclude(trainer)
        end_fit_quietly(trainer)
