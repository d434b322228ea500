"""The module and its callbacks as they were before training, from which every refit is built."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, Dataset

from yearning._runtime.isolation import ignore, undisturbed
from yearning._runtime.kinds import is_kind
from yearning._runtime.lightning_private import as_uncompiled, without_compiling_wrapper

Factory = Callable[[], LightningModule]


class Blueprint(ABC):
    @abstractmethod
    def build(self, seed: int) -> tuple[LightningModule, list[Any]]:
        """A new module and new callbacks. `seed` is one of those that the blueprint was made for."""

    @abstractmethod
    def seed_building(self, seed: int) -> None:
        """Set the generator for the layers that `setup` and `configure_model` create."""


class Copy(Blueprint):
    """Every fit starts from the very weights that the module has now."""

    def __init__(self, module: LightningModule, callbacks: Sequence[Any]) -> None:
        self._module, self._callbacks = _copied(module, callbacks)
        self._generator = torch.get_rng_state()

    def build(self, seed: int) -> tuple[LightningModule, list[Any]]:
        return _copied(self._module, self._callbacks)

    def seed_building(self, seed: int) -> None:
        torch.set_rng_state(self._generator)


class Rebuild(Blueprint):
    """Each seed has its own initial weights. They are drawn now: later, the factory may hand out trained parts."""

    def __init__(self, factory: Factory, seeds: Sequence[int], module: nn.Module, callbacks: Sequence[Any]) -> None:
        """`module` is the one that the callbacks were made for."""
        self._factory = factory
        first = self._new(seeds[0])
        self._shares_parts = bool(_memory(first) & _memory(module) or _memory(first) & _memory(self._new(seeds[0])))
        self._trainable = {name: parameter.requires_grad for name, parameter in first.named_parameters()}
        self._weights: dict[int, dict[str, Tensor]] = {}
        last: dict[str, Tensor] = {}
        for seed in seeds:
            tensors = weights_of(first if seed == seeds[0] else self._new(seed))
            last = self._weights[seed] = {name: _kept(tensor, last.get(name)) for name, tensor in tensors.items()}
        self._stand_ins = {name: _StandIn() for name in _parts(module)}
        self._callbacks = _deep(callbacks, {id(part): self._stand_ins[name] for name, part in _parts(module).items()})

    def build(self, seed: int) -> tuple[LightningModule, list[Any]]:
        module = self._new(seed)
        if self._shares_parts:
            module, _ = _copied(module, [])
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(self._trainable[name])
        with torch.no_grad():
            for name, tensor in weights_of(module).items():
                if name in self._weights[seed]:
                    tensor.copy_(self._weights[seed][name])
        parts = _parts(module)
        return module, _deep(self._callbacks, {id(item): parts.get(name) for name, item in self._stand_ins.items()})

    def seed_building(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed + 1)

    def _new(self, seed: int) -> LightningModule:
        return call_factory(self._factory, seed)


class _StandIn:
    """Takes the place, in a callback, of the module or a part of it."""


def call_factory(factory: Factory, seed: int) -> LightningModule:
    try:
        with undisturbed(seed=seed):
            built = factory()
    except Exception as error:
        raise ValueError(
            f"`model_factory()` failed: {error!r}. Give a function of no arguments that returns a new module, "
            "such as `lambda: MyModule(width=64)`."
        ) from error
    module: LightningModule = without_compiling_wrapper(built)
    if not is_kind(module, "LightningModule"):
        raise TypeError(f"`model_factory()` returned a {type(module).__name__}. It must return a LightningModule.")
    return module


def weights_of(module: nn.Module, *, buffers: bool = True) -> dict[str, Tensor]:
    """Those that exist so far."""
    tensors = itertools.chain(module.named_parameters(), module.named_buffers() if buffers else ())
    return {name: tensor for name, tensor in tensors if not is_lazy(tensor) and tensor.layout == torch.strided}


def _kept(tensor: Tensor, earlier: Tensor | None) -> Tensor:
    """A copy; but a pretrained part, which every seed has, is held once."""
    values = tensor.detach().to("cpu", copy=True)
    return earlier if earlier is not None and torch.equal(earlier, values) else values


def _memory(module: nn.Module) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in weights_of(module).values()} - {0}


def _parts(module: nn.Module) -> dict[str, Any]:
    return dict(module.named_modules()) | dict(module.named_parameters())


def _copied(module: LightningModule, callbacks: Sequence[Any]) -> tuple[LightningModule, list[Any]]:
    """Copied together, so that what refers to the module refers to its copy."""
    memo = _shared([module, *callbacks])
    try:
        other = copy.deepcopy(module, memo)
        for name, value in vars(other).items():
            # LightningCLI hands a module its optimizer inside such a method, which `deepcopy` doesn't enter.
            if isinstance(value, MethodType) and isinstance(value.__func__, partial):
                vars(other)[name] = MethodType(copy.deepcopy(value.__func__, memo), value.__self__)
    except Exception as error:
        raise ValueError(
            f"{type(module).__name__} can't be copied for the smaller fits: {error!r}. Give `model_factory=`, "
            "a function that builds a new one."
        ) from error
    other.zero_grad()
    return as_uncompiled(other), _deep(callbacks, memo)


def _deep(callbacks: Sequence[Any], memo: dict[int, Any]) -> list[Any]:
    memo = _shared(callbacks) | memo
    copies = []
    for callback in callbacks:
        # Lightning lends callbacks the module's own methods, and will do so again.
        memo |= {id(vars(callback)[name]): ignore for name in ("log", "log_dict") if name in vars(callback)}
        try:
            copies.append(copy.deepcopy(callback, memo))
        except Exception as error:
            raise ValueError(
                f"The callback {type(callback).__name__} can't be copied for the smaller fits: {error!r}. "
                "List the callbacks that they need as `callbacks=[...]`."
            ) from error
    return copies


def _shared(owners: Iterable[object]) -> dict[int, Any]:
    """A memo for `deepcopy`: data is shared with the copy, and the Trainer and loggers are kept from it."""
    memo: dict[int, Any] = {}
    for value in (value for owner in owners for value in vars(owner).values()):
        is_short = isinstance(value, dict | list | tuple) and len(value) < 100
        for item in (value.values() if isinstance(value, dict) else value) if is_short else [value]:
            if isinstance(item, Dataset | DataLoader) or is_kind(item, "LightningDataModule"):
                memo[id(item)] = item
            elif is_kind(item, "Trainer"):
                memo[id(item)] = None
            elif is_kind(item, "Logger") and hasattr(item, "log_metrics"):
                memo[id(item)] = DummyLogger()
    return memo
