"""Handing scalars to loggers, and to the callbacks and schedulers that monitor them."""

import math
from collections.abc import Mapping
from typing import Any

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
    return [(name, getattr(item, "mode", "min")) for name, item in _watchers(trainer)]


def least_patience(trainer: Trainer, prefix: str) -> float:
    """Of the callbacks and schedulers that monitor a scalar under this prefix."""
    patiences = (
        getattr(item, "patience", math.inf) for name, item in _watchers(trainer) if name.startswith(f"{prefix}/")
    )
    return min(patiences, default=math.inf)


def keep_monitors_running(trainer: Trainer, prefix: str) -> None:
    """After a failed evaluation, give whatever monitors us the worst finite value, since none would end the fit."""
    worst = torch.finfo(torch.float32).max
    for name, mode in monitors(trainer):
        if f"{name}/".startswith(f"{prefix}/"):
            trainer.callback_metrics[name] = torch.tensor(worst if mode == "min" else -worst)


def _watchers(trainer: Trainer) -> list[tuple[str, Any]]:
    """Each callback or scheduler that monitors a scalar, after that scalar's name."""
    found = [(getattr(item, "monitor", None), item) for item in callbacks_of(trainer)]
    found += [(item.monitor, item.scheduler) for item in trainer.lr_scheduler_configs]
    return [(name, item) for name, item in found if isinstance(name, str)]
