"""Taking the recipe of the user's own fit, before training changes any of it."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn

from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.lightning_private import is_reloaded_from_a_hook
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.refit import freshness, inheritance, signature
from yearning._runtime.refit.blueprint import Blueprint, Copy, Factory, Rebuild, call_factory, weights_of
from yearning._runtime.refit.feed import Feed, LoaderFactory
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.rehearsal import Rehearsal, rehearse
from yearning._runtime.refit.settings import Settings
from yearning._runtime.runtime import Runtime

_SAME_MODULE = "`model_factory` must build the module that is being fitted, as it is when the fit starts."


class MainFit:
    """Made at `setup`, the last moment at which a resumed fit still has its initial weights.

    The main fit is a point of the curve, so the others must be of the same model and recipe.
    """

    blueprint: Blueprint

    def __init__(
        self,
        runtime: Runtime,
        asker: Any,
        factory: Factory | None,
        seeds: Sequence[int],
        callbacks: Sequence[Any] | None,
    ) -> None:
        """`asker`: the callback that measures the main fit. `callbacks`: those for the refits, if not the Trainer's."""
        trainer, module = runtime.trainer, runtime.trainer.lightning_module
        self._runtime, self._seed = runtime, seeds[0]
        self._settings = Settings.of(trainer)
        freshness.refuse_trained(module, steps=trainer.global_step)
        freshness.remember(module)
        present = callbacks_of(trainer)
        kept = inheritance.inherited(module, present if callbacks is None else callbacks)
        self._later_callbacks = sum(any(item is other for other in present[present.index(asker) :]) for item in kept)
        if isinstance(factory, nn.Module):
            raise TypeError("`model_factory` is a module. Give a function that builds one, or leave it out.")
        if factory is None or (built := call_factory(factory, seeds[0])) is module:
            self.blueprint = Copy(module, kept)
        else:
            _refuse_another_module(module, built)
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
        if trainer.global_step and freshness.is_as_first_seen(module):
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
        refit = Refit(
            self.blueprint,
            self._settings,
            feed,
            options,
            yardstick,
            clean_train,
            dev,
            equal_steps,
            self._later_callbacks,
        )
        rehearsal = rehearse(refit, self._seed, original=module, audit=False)
        self._refuse_another_shape(module, rehearsal)
        if isinstance(self.blueprint, Rebuild) and not (trainer.global_step or trainer.fast_dev_run):  # type: ignore[attr-defined]
            optimization = signature.of_optimization(trainer)
            if name := next((key for key, value in optimization.items() if rehearsal.settings[key] != value), None):
                raise ValueError(f"The smaller fits would differ from the main fit in {name}. {_SAME_MODULE}")
        return rehearsal

    def _refuse_another_shape(self, module: LightningModule, rehearsal: Rehearsal) -> None:
        if any(is_kind(item, "ModelPruning") for item in callbacks_of(self._runtime.trainer)):
            return
        ours = {name: tuple(parameter.shape) for name, parameter in weights_of(module, buffers=False).items()}
        if name := next((name for name, shape in ours.items() if rehearsal.shapes.get(name) != shape), None):
            raise ValueError(
                f"The module's {name} has shape {ours[name]}, but in the smaller fits it "
                f"{f'has shape {rehearsal.shapes[name]}' if name in rehearsal.shapes else 'is missing'}. "
                "If a callback changes the layers in its `setup`, list `LearningCurve` before it."
            )


def _refuse_another_module(module: LightningModule, built: LightningModule) -> None:
    """Of the settings only numbers are compared: names and paths may differ."""
    ours, theirs = signature.of_module(module), signature.of_module(built)
    numbers = {name: value for name, value in ours.items() if name in theirs and not set(value) & set("#'")}
    if name := next((name for name, value in numbers.items() if theirs[name] != value), None):
        raise ValueError(
            f"For the main fit {name} is {ours[name]}, but from the factory {theirs[name]}. {_SAME_MODULE}"
        )
    if name := signature.other_weights(signature.sketch(module), signature.sketch(built)):
        raise ValueError(f"The factory's {name} is not the main fit's, nor a random draw like it. {_SAME_MODULE}")
