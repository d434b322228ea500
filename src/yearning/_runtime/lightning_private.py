"""Every use of a private Lightning name. `tests/test_lightning_private.py` checks each."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Literal, NoReturn

from lightning.pytorch import LightningModule, Trainer
from torch import nn

from yearning._runtime.kinds import namespace_of
from yearning._runtime.wrapping import strip

Loop = Literal["train", "val", "validate", "test"]


def _loop(trainer: Trainer, name: Loop) -> Any:
    fit = trainer.fit_loop
    loops = {"train": fit, "val": fit.epoch_loop.val_loop, "validate": trainer.validate_loop}
    return loops.get(name, trainer.test_loop)


def loaders_in_use(trainer: Trainer, loop: Loop) -> Any:
    """The loaders that a loop iterates, as the user arranged them; None until the loop has set them up."""
    combined = _loop(trainer, loop)._combined_loader
    return None if combined is None else combined.iterables


def request_loaders(trainer: Trainer, loop: Loop) -> Any:
    """Ask for the loaders of a loop that has not set them up, or never will for lack of a step."""
    source = _loop(trainer, loop)._data_source
    return source.dataloader() if source.is_defined() else None


def is_reloaded_from_a_hook(trainer: Trainer) -> bool:
    return bool(trainer.reload_dataloaders_every_n_epochs and trainer.fit_loop._data_source.is_module())  # type: ignore[attr-defined]


def logging_step(trainer: Trainer) -> int:
    """The step at which Lightning logs the user's own epoch metrics now, so that the charts line up."""
    step = trainer.fit_loop.epoch_loop._batches_that_stepped
    return max(step - 1, 0) if trainer.training else step


def batches_begun(trainer: Trainer) -> int:
    """Over all epochs, and before a resume too."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready


@contextmanager
def in_the_last_epoch(trainer: Trainer) -> Iterator[None]:
    """Make `current_epoch` and `global_step` read as they will when the fit is nearly over, if that is known."""
    epochs, loop = trainer.fit_loop.epoch_progress.current, trainer.fit_loop.epoch_loop
    steps = loop.automatic_optimization.optim_progress.optimizer.step.total
    now, last_step = (epochs.completed, steps.completed), min(trainer.estimated_stepping_batches, 2**31) - 1
    try:
        epochs.completed, steps.completed = max((trainer.max_epochs or 0) - 1, now[0]), int(max(last_step, now[1]))
        yield
    finally:
        epochs.completed, steps.completed = now


def before_batch_transfer(module: LightningModule, batch: Any, dataloader_idx: int) -> Any:
    return module._on_before_batch_transfer(batch, dataloader_idx=dataloader_idx)


def users_sampler(sampler: Any) -> Any:
    """The user's own sampler, if Lightning has wrapped it for DDP."""
    is_wrapper = type(sampler).__name__ == "DistributedSamplerWrapper"
    return getattr(sampler.dataset, "_sampler", sampler) if is_wrapper else sampler


def without_compiling_wrapper(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def as_uncompiled(module: LightningModule) -> LightningModule:
    """Make a copy run its own weights: one of a compiled module runs the original's."""
    if getattr(module, "_compiler_ctx", None):
        import_module(f"{namespace_of(module)}.utilities.compile").to_uncompiled(module)
    vars(module).pop("_compiled_call_impl", None)
    return module


def quicken_hooks(module: LightningModule) -> None:
    """Lightning notes each hook's name through `nn.Module.__setattr__`, which is a twelfth of a small model's step."""
    kind = type(module)
    has_registry = any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1]) or type(kind) is not type
    if has_registry or kind.__setattr__ is not nn.Module.__setattr__:
        return

    def set_attribute(self: LightningModule, name: str, value: Any) -> None:
        (object if name == "_current_fx_name" else nn.Module).__setattr__(self, name, value)

    module.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute, "__module__": kind.__module__})


def forget_checkpoints(saver: Any) -> None:
    """Make a `ModelCheckpoint` as new. It would otherwise delete an earlier fit's files as they are bettered."""
    vars(saver).update(best_k_models={}, best_model_score=None, current_score=None, _last_global_step_saved=0)
    vars(saver).update(best_model_path="", kth_best_model_path="", last_model_path="", _last_checkpoint_saved="")


def end_fit_quietly(trainer: Trainer) -> NoReturn:
    """As the Tuner does: the fit is torn down, and no hook hears of its end or of an exception."""
    raise import_module(f"{namespace_of(trainer)}.utilities.exceptions")._TunerExitException


def summing_gradients_in(group: Any, strategy: Any) -> Any:
    """A copy of a DDP strategy that uses another process group."""
    other = copy.copy(strategy)
    other._ddp_kwargs = {"process_group": group} | strategy._ddp_kwargs
    return other


def in_the_same_processes(strategy: Any, precision: Any) -> dict[str, Any]:
    """Trainer arguments for another fit on the ranks that a DDP strategy has started."""
    other = copy.copy(strategy)
    strip(other)
    vars(other).update(_launcher=None, _configure_launcher=lambda: None, _model=None, _lightning_module=None)
    vars(other).update(_precision_plugin=precision, _model_averager=None, _pl_static_graph_delay_done=False)
    other._accelerator, other.optimizers, other.lr_scheduler_configs = None, [], []
    placement = {
        "accelerator": strategy.root_device.type,
        "devices": strategy.num_processes,
        "num_nodes": strategy.num_nodes,
    }
    return {"strategy": other, "sync_batchnorm": strategy._layer_sync is not None, **placement}
