"""Everything that is learned, and checked, by taking one step with a copy before any long fit."""

from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from yearning._runtime.data.audit import Auditor
from yearning._runtime.refit import inheritance
from yearning._runtime.refit.blueprint import Rebuild, weights_of
from yearning._runtime.refit.census import Census, take_census
from yearning._runtime.refit.containment import contained, guarded
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.signature import code_of, module_settings, setting, sketch
from yearning._runtime.runtime import Follower
from yearning.analysis.measures import Measure

_SAMPLER_SETTINGS = ("shuffle", "replacement", "weights")


@dataclass(frozen=True, eq=False)
class Rehearsal:
    refit: Refit  # without whatever proved needless
    census: Census
    measure: Measure
    objection: str | None
    notes: tuple[str, ...]
    augmented: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]  # of the weights
    weight_bytes: int
    settings: dict[str, str]  # by the names that a refusal gives them
    start: dict[str, Any]  # a sketch of the initial weights


def rehearse(refit: Refit, seed: int, *, original: nn.Module, audit: bool) -> Rehearsal:
    """`original` is the user's own module, which the copy must leave alone."""
    with contained(refit.settings.device):
        module, callbacks = refit.blueprint.build(seed)
        inheritance.refuse_writers(module, callbacks)
        settings, start = _recipe(refit, module, callbacks), sketch(module)
        del module, callbacks

    def inspect(gauge: Gauge) -> Rehearsal:
        trainer, feed = gauge.runtime.trainer, refit.feed
        census = take_census(gauge.glance(), feed.indices, refit.options.groups)
        weights = weights_of(trainer.lightning_module)
        is_monitored = inheritance.is_monitoring_us(trainer)
        return Rehearsal(
            replace(refit, validates=inheritance.needs_validation(trainer), is_monitored=is_monitored),
            census,
            gauge.measure,
            gauge.objection,
            (*gauge.notes, *census.notes),
            gauge.augmented,
            {name: tuple(tensor.shape) for name, tensor in weights.items()},
            sum(tensor.nbytes for tensor in weights.values()),
            _data(refit, gauge, census) | settings | _optimizers(trainer),
            start,
        )

    with guarded(original):
        return refit.rehearse(seed, inspect, auditor=Auditor() if audit else None)


def _recipe(refit: Refit, module: nn.Module, callbacks: list[Any]) -> dict[str, str]:
    loader, settings = refit.feed.train, refit.settings
    sampler = [type(loader.sampler), *(getattr(loader.sampler, name, None) for name in _SAMPLER_SETTINGS)]
    values = {
        **{f"the Trainer's {name}": value for name, value in settings.arguments.items()},
        "the Trainer's precision": settings.precision.precision,
        "the number of ranks": settings.strategy.world_size if settings.strategy else 1,
        "the callbacks": [setting(item) for item in callbacks if not isinstance(item, Follower)],
        "the loader's batch_size": loader.batch_size,
        "the loader's drop_last": loader.drop_last,
        "the loader's sampler": [*sampler, len(loader)],
        "the loader's collate_fn": loader.collate_fn,
        "`loader_factory`": refit.feed.loader_factory,
        "the DataModule's code": None if refit.feed.datamodule is None else code_of(refit.feed.datamodule),
        "`budget`": "steps" if refit.equal_steps else "epochs",
        "`model_factory`": isinstance(refit.blueprint, Rebuild),
        **{f"`{name}`": value for name, value in vars(refit.options).items()},
        **{f"`{name}`": value for name, value in vars(refit.yardstick).items()},
    }
    return {name: setting(value) for name, value in values.items()} | module_settings(module)


def _data(refit: Refit, gauge: Gauge, census: Census) -> dict[str, str]:
    train, dev = (None if split.is_random else split.fingerprint for split in gauge.splits.values())
    dataset, pool = refit.feed.dataset, census.pool
    while hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return {
        "the training data": setting([pool.indices, pool.labels, pool.groups, census.content, train]),
        "the training set's transform": setting(getattr(dataset, "transform", None)),
        "the dev data": setting([dev]),
    }


def _optimizers(trainer: Any) -> dict[str, str]:
    groups = [
        [type(optimizer), {name: value for name, value in group.items() if name != "params"}]
        for optimizer in trainer.optimizers
        for group in optimizer.param_groups
    ]
    return {"the optimizers": setting(groups), "the schedulers": setting(trainer.lr_scheduler_configs)}
