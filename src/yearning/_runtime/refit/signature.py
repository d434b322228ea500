"""What decides the outcome of a refit, as plain data, so that saved fits are reused only for the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from torch import nn

from yearning._runtime.data.fetcher import Fetcher
from yearning._runtime.data.recipe import Recipe
from yearning._runtime.kinds import is_kind
from yearning._runtime.refit.blueprint import Rebuild, weights_of
from yearning._runtime.refit.census import Census
from yearning._runtime.refit.description import attributes, code_of, setting
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.inheritance import only_observes
from yearning._runtime.refit.refit import Refit
from yearning._runtime.snapshot import Snapshot
from yearning.analysis.arrays import to_numpy

Signature = dict[str, str]  # by the names that a refusal gives them

_SAMPLER_SETTINGS = ("shuffle", "replacement", "weights")
_SAMPLED_WEIGHTS = 32
_SAMPLED_EXAMPLES = 128


def of_recipe(refit: Refit, callbacks: list[Any]) -> Signature:
    loader, settings, datamodule = refit.feed.train, refit.settings, refit.feed.datamodule
    sampler = [type(loader.sampler), *(getattr(loader.sampler, name, None) for name in _SAMPLER_SETTINGS)]
    steering = [item for item in callbacks if not (only_observes(item) or is_kind(item, "ModelCheckpoint"))]
    values = {
        **{f"the Trainer's {name}": value for name, value in settings.arguments.items()},
        "the Trainer's precision": settings.precision.precision,
        "the number of ranks": settings.strategy.world_size if settings.strategy else 1,
        "the callbacks": list(map(setting, steering)),
        "the loader's batch_size": loader.batch_size,
        "the loader's drop_last": loader.drop_last,
        "the loader's sampler": [*sampler, len(loader)],
        "the loader's collate_fn": loader.collate_fn,
        "`loader_factory`": refit.feed.loader_factory,
        "`budget`": "steps" if refit.equal_steps else "epochs",
        "`model_factory`": isinstance(refit.blueprint, Rebuild),
        **{f"`{name}`": value for name, value in (vars(refit.options) | vars(refit.yardstick)).items()},
        "the DataModule's code": datamodule and code_of(datamodule),
    }
    if datamodule is not None:  # its paths and lists show in the data
        held = attributes(datamodule) | dict(datamodule.hparams)
        kept = (int, float, nn.Module)
        values |= {f"the DataModule's {name}": value for name, value in held.items() if isinstance(value, kept)}
    return {name: setting(value) for name, value in values.items()}


def of_module(module: nn.Module) -> Signature:
    layers = [(name, type(part).__name__, attributes(part)) for name, part in module.named_modules() if name]
    kinds = {type(part): part for part in module.modules()}
    return {
        "the module's layers": setting([setting(layer) for layer in layers]),
        "the module's code": setting([setting(code_of(part)) for part in kinds.values()]),
        **{f"the module's {name}": setting(value) for name, value in attributes(module).items()},
        **{f"hparams.{name}": setting(value) for name, value in getattr(module, "hparams", {}).items()},
    }


def of_optimization(trainer: Trainer) -> Signature:
    """Take it when training starts."""
    groups = [
        [type(optimizer), len(group["params"]), {name: value for name, value in group.items() if name != "params"}]
        for optimizer in trainer.optimizers
        for group in optimizer.param_groups
    ]
    frozen = [name for name, item in trainer.lightning_module.named_parameters() if not item.requires_grad]
    schedulers = [setting([config.interval, config.scheduler]) for config in trainer.lr_scheduler_configs]
    return {
        "the optimizers": setting(groups),
        "the schedulers": setting(schedulers),
        "the frozen weights": setting(frozen),
    }


def of_data(refit: Refit, gauge: Gauge, census: Census) -> Signature:
    train, dev = (None if split.is_random else split.fingerprint for split in gauge.splits.values())
    pool = census.pool
    return {
        "the training data": setting([pool.indices, pool.labels, pool.groups, census.content, train, _seeded(refit)]),
        "the dev data": setting([dev]),
    }


def difference(before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """The first entry of `before` that differs, in words."""
    for name, earlier in before.items():
        if (later := now.get(name, "not set")) != earlier:
            is_plain = not (later.startswith("#") or earlier.startswith("#"))
            return f"{name} was {earlier}, and is now {later}" if is_plain else f"{name} changed"
    return None


def sketch(module: nn.Module) -> dict[str, Any]:
    """Enough of each weight tensor to tell a new random draw from other weights."""
    sketches = {}
    for name, tensor in weights_of(module).items():
        if tensor.is_floating_point() and tensor.numel():
            values = tensor.detach().flatten().float().nan_to_num(0, 0, 0)
            sample = to_numpy(values[:: max(len(values) // _SAMPLED_WEIGHTS, 1)][:_SAMPLED_WEIGHTS])
            sketches[name] = {
                "count": len(values),
                "is_parameter": isinstance(tensor, nn.Parameter),
                "spread": values.std(correction=0).item(),
                "sample": sample.tolist(),
            }
    return sketches


def other_weights(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """A tensor that shows two sketches to differ by more than two random initialisations do, or None.

    Those are alike in spread, and unrelated.
    """
    if unmatched := first.keys() ^ second.keys():
        return min(unmatched)
    likeness = {}
    for name, ours in first.items():
        theirs, is_small = second[name], ours["count"] < _SAMPLED_WEIGHTS
        if ours["sample"] == theirs["sample"] or (is_small and ours["is_parameter"]):
            continue
        spreads = np.array([ours["spread"], theirs["spread"]])
        is_unlike = not spreads.all() or np.ptp(np.log(spreads)) > 6 / np.sqrt(ours["count"])
        if is_small or is_unlike or ours["count"] != theirs["count"]:
            return name
        with np.errstate(invalid="ignore"):
            likeness[name] = np.nan_to_num(np.corrcoef(ours["sample"], theirs["sample"])[0, 1])
    return next(iter(likeness)) if likeness and np.mean(list(likeness.values())) > 0.8 else None


def _seeded(refit: Refit) -> Any:
    """Hashes of some examples as they are trained on, augmentation included, if a seed makes that repeatable."""
    feed = refit.feed
    fetcher = Fetcher(feed.dataset, feed.indices, Recipe.of(feed.train))

    def read() -> Any:
        with fetcher.undisturbed():
            Snapshot(feed.dataset).seed_generators()
            fetcher.find_where_it_can_be_read()
            return fetcher.hashes(fetcher.spread(_SAMPLED_EXAMPLES))

    return first if np.array_equal(first := read(), read()) else None
