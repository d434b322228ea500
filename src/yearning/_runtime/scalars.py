"""Handing scalars to loggers, and to the callbacks and schedulers that monitor them."""

import math
from collections.abc import Mapping

import torch
from lightning.pytorch import Trainer

from yearning._runtime.kinds import callbacks_of
from yearning._runtime.lightning_private import logging_step


def offer_to_monitors(trainer: Trainer, scalars: Mapping[str, float]) -> None:
    """Written directly, as `LearningRateMonitor` does: unlike `self.log`, this works from any hook."""
    values = dict(zip(scalars, torch.tensor(list(scalars.values())), strict=True))
    trainer.callback_metrics.update(values)
    trainer.logged_metrics.update(values)


def log(trainer: Trainer, scalars: Mapping[str, float]) -> None:
    offer_to_monitors(trainer, scalars)
    if trainer.is_global_zero:
        for logger in trainer.loggers:
            logger.log_metrics(dict(scalars), step=logging_step(trainer))


def monitors(trainer: Trainer) -> list[tuple[str, str]]:
    """The name and mode of each scalar that a callback or a scheduler monitors."""
    found = [(getattr(item, "monitor", None), getattr(item, "mode", "min")) for item in callbacks_of(trainer)]
    found += [(item.monitor, getattr(item.scheduler, "mode", "min")) for item in trainer.lr_scheduler_configs]
    return [(name, mode) for name, mode in found if isinstance(name, str)]


def least_patience(trainer: Trainer, prefix: str) -> float:
    """Of the callbacks and schedulers that monitor a scalar under this prefix."""
    watchers = [(getattr(item, "monitor", None), item) for item in callbacks_of(trainer)]
    watchers += [(item.monitor, item.scheduler) for item in trainer.lr_scheduler_configs]
    patiences = (getattr(item, "patience", math.inf) for name, item in watchers if str(name).startswith(f"{prefix}/"))
    return min(patiences, default=math.inf)


def keep_monitors_running(trainer: Trainer, prefix: str) -> None:
    """After a failed evaluation, give whatever monitors us the worst finite value, since none would end the fit."""
    worst = torch.finfo(torch.float32).max
    for name, mode in monitors(trainer):
        if name.startswith(f"{prefix}/"):
            trainer.callback_metrics[name] = torch.tensor(worst if mode == "min" else -worst)
