"""The recipe of a sweep that has no main fit: a module, its loaders, and a dict of Trainer arguments."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import Dataset

from yearning._runtime.kinds import callbacks_of, is_kind, namespace_of
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit import freshness, inheritance
from yearning._runtime.refit.blueprint import Copy, Factory, Rebuild, call_factory
from yearning._runtime.refit.containment import contained
from yearning._runtime.refit.feed import Feed, LoaderFactory
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.rehearsal import Rehearsal, rehearse
from yearning._runtime.refit.settings import Settings
from yearning.report import files
from yearning.sweeps.store import Store

_REFUSED_ARGUMENTS = {
    "fast_dev_run": "It would make every fit one step long.",
    "max_time": "It would give some fits more epochs than others, and a busy machine fewer. Give `max_epochs`.",
}


class Standalone:
    def __init__(
        self,
        model_factory: Callable[[], LightningModule] | LightningModule,
        arguments: Mapping[str, Any],
        seeds: Sequence[int],
    ) -> None:
        self._is_module, self._seeds = isinstance(model_factory, torch.nn.Module), seeds
        self._factory = cast(Factory, (lambda: model_factory) if self._is_module else model_factory)
        self._module = call_factory(self._factory, seeds[0])
        freshness.refuse_trained(self._module)
        self._trainer = _model_trainer(arguments, self._module)
        own = self._module.configure_callbacks() or []
        self.callbacks: list[Any] = [*callbacks_of(self._trainer), *(own if isinstance(own, Sequence) else [own])]
        inheritance.refuse_tuners(self.callbacks)
        self.show_progress = self._trainer.progress_bar_callback is not None
        strategy = self._trainer.strategy
        self.devices: list[torch.device] = getattr(strategy, "parallel_devices", None) or [strategy.root_device]

    def refit(
        self,
        train: Any,
        dev: Any,
        options: Options,
        yardstick: Yardstick,
        *,
        equal_steps: bool,
        clean_train: Any = None,
        loader_factory: LoaderFactory | None = None,
    ) -> Refit:
        if isinstance(dev, Dataset):
            raise TypeError("`dev` is a dataset. Give a loader: `DataLoader(dev, batch_size=...)`.")
        module, kept = self._module, inheritance.inherited(self._module, self.callbacks)
        options = options.completed_by([item.options for item in self.callbacks if is_kind(item, "Observer")])
        blueprint = Copy(module, kept) if self._is_module else Rebuild(self._factory, self._seeds, module, kept)
        settings = Settings.of(self._trainer, is_single=True)
        feed = Feed([train], [dev], settings, Ranks(), loader_factory=loader_factory)
        return Refit(blueprint, settings, feed, options, yardstick, clean_train, None, equal_steps)

    def rehearse(self, refit: Refit) -> Rehearsal:
        return rehearse(refit, self._seeds[0], original=self._module, audit=True)

    def store(self, resume_dir: str | Path | None, name: str) -> Store:
        if resume_dir is None:
            return Store(files.claim_folder(files.log_dir_of(self._trainer)), name)
        return Store.to_resume(resume_dir, name)


def _model_trainer(arguments: Mapping[str, Any], module: LightningModule) -> Trainer:
    """A Trainer that never runs: Lightning checks the arguments and fills in its defaults, and the fits copy it."""
    if not isinstance(arguments, Mapping):
        raise TypeError(
            f"`trainer` is a {type(arguments).__name__}. Give a dict of Trainer arguments, such as "
            "`{'max_epochs': 10}`. For a learning curve, a Trainer can take the `LearningCurve` callback."
        )
    for name, reason in _REFUSED_ARGUMENTS.items():
        if arguments.get(name):
            raise ValueError(f"`trainer` can't have `{name}`. {reason}")
    if arguments.get("strategy", "auto") != "auto" or arguments.get("num_nodes", 1) != 1:
        raise ValueError(
            "A sweep runs each fit on one device, so `trainer` takes no `strategy` or `num_nodes`. "
            "For the curve of a DDP fit, use the `LearningCurve` callback."
        )
    callbacks = arguments.get("callbacks") or []
    with contained(torch.device("cpu")):
        trainer = import_module(namespace_of(module)).Trainer(
            **{**arguments, "callbacks": list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]}
        )
    if trainer.num_devices > 1 and trainer.strategy.root_device.type == "cpu":
        raise ValueError("`trainer` has several CPU `devices`. To run several fits at once, give `workers=`.")
    return cast(Trainer, trainer)
