"""Taking the recipe of the user's own fit, before training changes any of it."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule

from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.lightning_private import is_reloaded_from_a_hook
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.refit import inheritance
from yearning._runtime.refit.blueprint import (
    Blueprint,
    Copy,
    Factory,
    Rebuild,
    call_factory,
    refuse_trained,
    weights_of,
)
from yearning._runtime.refit.feed import Feed, LoaderFactory
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.rehearsal import Rehearsal, rehearse
from yearning._runtime.refit.settings import Settings
from yearning._runtime.runtime import Runtime


class MainFit:
    """Made at `setup`, the last moment at which a resumed fit still has its initial weights."""

    blueprint: Blueprint

    def __init__(
        self,
        runtime: Runtime,
        factory: Factory | None,
        seeds: Sequence[int],
        callbacks: Sequence[Any] | None,
        earlier: "MainFit | None",
    ) -> None:
        """`callbacks`: those for the refits, if not the Trainer's. `earlier`: of the callback's last fit."""
        trainer, module = runtime.trainer, runtime.trainer.lightning_module
        self._runtime, self._seed, self._module = runtime, seeds[0], weakref.ref(module)
        self._settings = Settings.of(trainer)
        self._start = _sample_of(module)
        if earlier is not None and earlier._module() is not module:
            earlier = None
        if earlier is not None and trainer.global_step:  # the same Trainer goes on with its fit
            self.blueprint, self._start = earlier.blueprint, earlier._start
            return
        if earlier is None or earlier._start != self._start:  # the Tuner puts the weights back
            refuse_trained(module, steps=trainer.global_step)
        kept = inheritance.inherited(callbacks_of(trainer) if callbacks is None else callbacks)
        if isinstance(factory, torch.nn.Module):
            raise TypeError("`model_factory` is a module. Give a function that builds one, or leave it out.")
        if factory is None or call_factory(factory, seeds[0]) is module:
            self.blueprint = Copy(module, kept)
        else:
            self.blueprint = Rebuild(factory, seeds, module, kept)

    def rehearse(
        self,
        options: Options,
        yardstick: Yardstick,
        *,
        clean_train: Any,
        dev: Any,
        loader_factory: LoaderFactory | None,
        equal_steps: bool,
    ) -> Rehearsal:
        """Call it when training starts."""
        runtime, trainer = self._runtime, self._runtime.trainer
        module, loaders = trainer.lightning_module, runtime.catalog.loaders
        inheritance.refuse_tuners(callbacks_of(trainer))
        if trainer.ckpt_path and trainer.global_step and self._start and self._start == _sample_of(module):
            raise ValueError(
                "The module held the checkpoint's trained weights before the fit resumed, so the smaller fits would "
                "start from them. Build a new module rather than with `load_from_checkpoint`: `ckpt_path` loads them."
            )
        feed = Feed(
            list(loaders.of("train").values()),
            list(loaders.of("val").values()),
            self._settings,
            runtime.ranks,
            datamodule=trainer.datamodule,  # type: ignore[attr-defined]
            is_reloaded=is_reloaded_from_a_hook(trainer),
            loader_factory=loader_factory,
        )
        refit = Refit(self.blueprint, self._settings, feed, options, yardstick, clean_train, dev, equal_steps)
        rehearsal = rehearse(refit, self._seed, original=module, audit=False)
        self._refuse_another_shape(module, rehearsal)
        return rehearsal

    def _refuse_another_shape(self, module: LightningModule, rehearsal: Rehearsal) -> None:
        """The main fit is a point of the curve, so the others must be of the same model."""
        if any(is_kind(item, "ModelPruning") for item in callbacks_of(self._runtime.trainer)):
            return
        ours = {name: tuple(parameter.shape) for name, parameter in weights_of(module, buffers=False).items()}
        if name := next((name for name, shape in ours.items() if rehearsal.shapes.get(name) != shape), None):
            fix = (
                "`model_factory` must build the module that is being fitted."
                if isinstance(self.blueprint, Rebuild)
                else "If a callback changes the layers in its `setup`, list `LearningCurve` before it."
            )
            raise ValueError(
                f"The module's {name} has shape {ours[name]}, but in the smaller fits it "
                f"{f'has shape {rehearsal.shapes[name]}' if name in rehearsal.shapes else 'is missing'}. {fix}"
            )


def _sample_of(module: LightningModule) -> dict[str, list[float]]:
    """A few values of each trainable tensor."""
    trainable = {name: item for name, item in weights_of(module, buffers=False).items() if item.requires_grad}
    return {name: item.detach().flatten()[:16].tolist() for name, item in trainable.items()}
