"""Running the user's model and data so that training can't tell that it happened."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from yearning._runtime.kinds import callbacks_of, hook_owners, is_kind, overrides
from yearning._runtime.lightning_private import before_batch_transfer
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.snapshot import Snapshot
from yearning._runtime.wrapping import unwrapped
from yearning.analysis.modes import uncompiled

_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_MUTED = ("log", "log_dict", "print", "zero_grad", "clip_gradients", "toggle_optimizer", "untoggle_optimizer")


class StopStep(BaseException):
    """Ends the user's step early. Not an `Exception`, so that their own handlers let it pass."""


@contextmanager
def undisturbed(*objects: object, device: torch.device | None = None, seed: int = 0) -> Iterator[None]:
    """Seed the global generators; afterwards restore them, and the state of `objects`."""
    with ExitStack() as undo:
        undo.callback(Snapshot(*objects).restore)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device is not None and device.type != "cpu":
            backend = torch.get_device_module(device)
            undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        seed_generators(seed, device)
        yield


def seed_generators(seed: int, device: torch.device | None = None) -> None:
    """Unlike `seed_everything`, this leaves the environment and other devices alone."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)


def generator_states(device: torch.device) -> tuple[Any, ...]:
    """Equal before and after something only if it drew from no global generator."""
    on_device = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    _, keys, *rest = np.random.get_state()  # noqa: NPY002
    arrays = [np.asarray(keys), *(state.numpy() for state in (torch.get_rng_state(), *on_device))]
    return random.getstate(), rest, [array.tobytes() for array in arrays]


@contextmanager
def muted(trainer: Trainer, written: WrittenParameters, *, learn: bool, seed: int = 0) -> Iterator[None]:
    """Whatever the module does in here is muted or undone."""
    with ExitStack() as stack:
        stack.enter_context(undisturbed(*hook_owners(trainer), device=trainer.strategy.root_device, seed=seed))
        stack.enter_context(written.protected(trainer.lightning_module, learn=learn))
        stack.enter_context(uncompiled())
        stack.callback(setattr, trainer, "loggers", trainer.loggers)
        trainer.loggers = [DummyLogger()] if trainer.loggers else []
        _mute(trainer)
        yield


@contextmanager
def evaluating(trainer: Trainer, written: WrittenParameters, *, learn: bool = False) -> Iterator[None]:
    """Put the module in the state that validation gives it, with its side effects muted or undone."""
    module = trainer.lightning_module
    with ExitStack() as stack:
        if trainer.training:
            stack.enter_context(_averaged_weights(trainer))
        stack.enter_context(muted(trainer, written, learn=learn))
        stack.enter_context(torch.no_grad())
        if trainer.training:
            # Transfer hooks apply augmentation while `trainer.training` is set.
            stack.callback(setattr, trainer.state, "stage", trainer.state.stage)
            trainer.validating = True
            if overrides(module, "on_validation_model_train"):
                stack.callback(module.on_validation_model_train)
            if overrides(module, "on_validation_model_eval"):
                module.on_validation_model_eval()
            else:
                module.eval()
        yield


@contextmanager
def on_its_device(trainer: Trainer) -> Iterator[None]:
    """When a fit ends, Lightning has moved the module off the accelerator."""
    module = trainer.lightning_module
    home = module.device
    module.to(trainer.strategy.root_device)
    try:
        yield
    finally:
        module.to(home)


def batch_mover(trainer: Trainer) -> Callable[..., Any]:
    """A function that prepares a batch as Lightning's loops do: precision, hooks, device.

    Its `alter` changes the batch at the point where training adds noise.
    """
    module, strategy = trainer.lightning_module, trainer.strategy
    hooked = any(overrides(owner, hook) for owner in hook_owners(trainer) for hook in _TRANSFER_HOOKS)
    to_device = unwrapped(strategy, "batch_to_device")

    def move(batch: Any, dataloader_idx: int = 0, alter: Callable[[Any], Any] | None = None) -> Any:
        batch = trainer.precision_plugin.convert_input(batch)
        batch = before_batch_transfer(module, batch, dataloader_idx) if hooked else batch
        batch = batch if alter is None else alter(batch)
        if hooked:
            return to_device(batch, dataloader_idx=dataloader_idx)
        # Dispatching Lightning's three empty hooks takes longer than a small model's forward pass.
        return module.transfer_batch_to_device(batch, strategy.root_device, dataloader_idx)

    return move


@contextmanager
def _averaged_weights(trainer: Trainer) -> Iterator[None]:
    """Outside validation, swap in the weights that `WeightAveraging` validates and saves."""
    with ExitStack() as undo:
        for callback in callbacks_of(trainer):
            if is_kind(callback, "WeightAveraging"):
                callback.on_validation_epoch_start(trainer, trainer.lightning_module)
                undo.callback(callback.on_validation_epoch_end, trainer, trainer.lightning_module)
        yield


def _mute(trainer: Trainer) -> None:
    """Shadow the module's methods on the instance. The enclosing snapshot removes the shadows."""

    def stop(*_: Any, **__: Any) -> None:
        raise StopStep

    idle = [_IdleOptimizer(optimizer.param_groups) for optimizer in trainer.optimizers]
    vars(trainer.lightning_module).update(
        dict.fromkeys(_MUTED, ignore),
        manual_backward=stop,
        toggled_optimizer=nullcontext,
        optimizers=lambda *_, **__: idle if len(idle) > 1 else idle[0] if idle else _IdleOptimizer([]),
    )


def ignore(*_: Any, **__: Any) -> None:
    pass


class _IdleOptimizer:
    """Stands in for an optimizer while a manual `training_step` runs as far as its loss."""

    zero_grad = staticmethod(ignore)

    def __init__(self, param_groups: list[dict[str, Any]]) -> None:
        self.param_groups = [dict(group) for group in param_groups]

    def step(self, closure: Callable[[], Any] = ignore, **_: Any) -> Any:
        return closure()
