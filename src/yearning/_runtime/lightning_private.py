"""Every use of a private Lightning name. `tests/test_lightning_private.py` checks each."""

from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer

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


def logging_step(trainer: Trainer) -> int:
    """The step at which Lightning logs the user's own epoch metrics now, so that the charts line up."""
    step = trainer.fit_loop.epoch_loop._batches_that_stepped
    return max(step - 1, 0) if trainer.training else step


def before_batch_transfer(module: LightningModule, batch: Any, dataloader_idx: int) -> Any:
    return module._on_before_batch_transfer(batch, dataloader_idx=dataloader_idx)


def users_sampler(sampler: Any) -> Any:
    """The user's own sampler, if Lightning has wrapped it for DDP."""
    is_wrapper = type(sampler).__name__ == "DistributedSamplerWrapper"
    return getattr(sampler.dataset, "_sampler", sampler) if is_wrapper else sampler
