"""Everything that is learned, and checked, by taking one step with a copy before any long fit."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lightning.pytorch import Trainer
from torch import nn

from yearning._runtime.data.audit import Auditor
from yearning._runtime.refit import inheritance, schedules, signature
from yearning._runtime.refit.blueprint import weights_of
from yearning._runtime.refit.census import Census, take_census
from yearning._runtime.refit.containment import contained, guarded
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.signature import Signature
from yearning._runtime.refit.writers import refuse_writers
from yearning.analysis.measures import Measure


@dataclass(frozen=True, eq=False)
class Rehearsal:
    refit: Refit  # adjusted to what was found
    census: Census
    measure: Measure
    objection: str | None
    notes: tuple[str, ...]
    augmented: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]  # of the weights
    weight_bytes: int
    settings: Signature
    start: dict[str, Any]  # a sketch of the initial weights


def rehearse(refit: Refit, seed: int, *, original: nn.Module, audit: bool) -> Rehearsal:
    """`original` is the user's own module, which the copy must leave alone."""
    with contained(refit.settings.device):
        module, callbacks = refit.blueprint.build(seed)
        refuse_writers(module, callbacks)
        settings, start = signature.of_recipe(refit, callbacks) | signature.of_module(module), signature.sketch(module)
        del module, callbacks
    indices, courses = refit.feed.indices, []

    def at_the_start(trainer: Trainer) -> None:
        _refuse_foreign_optimizers(trainer)
        settings.update(signature.of_optimization(trainer))

    def inspect(gauge: Gauge) -> Rehearsal:
        trainer = gauge.runtime.trainer
        census = take_census(gauge.glance(), indices, refit.options.groups)
        weights = weights_of(trainer.lightning_module)
        courses.extend(schedules.simulate(trainer))
        is_monitored = inheritance.is_monitoring_us(trainer)
        return Rehearsal(
            replace(refit, validates=inheritance.needs_validation(trainer), is_monitored=is_monitored),
            census,
            gauge.measure,
            gauge.objection,
            tuple(gauge.notes),
            gauge.augmented,
            {name: tuple(tensor.shape) for name, tensor in weights.items()},
            sum(tensor.nbytes for tensor in weights.values()),
            signature.of_data(refit, gauge, census) | settings,
            start,
        )

    with guarded(original), _blamed_on_the_copy():
        found = refit.rehearse(indices, seed, inspect, at_the_start, auditor=Auditor() if audit else None)
        if not courses or refit.equal_steps or len(indices) < 2 * max(refit.feed.full_batch, 2):
            return found
        on_half = refit.rehearse(indices[::2], seed, lambda gauge: schedules.simulate(gauge.runtime.trainer))
    return replace(found, refit=replace(found.refit, fixed_schedules=schedules.fixed(courses, on_half)))


def _refuse_foreign_optimizers(trainer: Trainer) -> None:
    own = set(trainer.lightning_module.parameters())
    held = {item for optimizer in trainer.optimizers for group in optimizer.param_groups for item in group["params"]}
    if held and not held & own:
        raise ValueError(
            "`configure_optimizers` returns an optimizer that was built for another module's parameters, so the "
            "smaller fits would not train. Build it there, from `self.parameters()`."
        )


@contextmanager
def _blamed_on_the_copy() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("yearning."):
            error.add_note(
                "This was raised while yearning tried one step with a copy of the module, as the sweep's fits "
                "will run it: with no real logger or progress bar, and `trainer.is_global_zero` false."
            )
        raise
