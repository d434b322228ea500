"""Any object as a short text that is the same in every process, and changes when the object does."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from yearning._runtime.data.batches import digest
from yearning._runtime.kinds import is_kind
from yearning._runtime.refit.code import code_hash, is_library, own_methods

_DEPTH = 4
_LONGEST_SHOWN = 60
_ATOMS = (str, bytes, int, float, type(None), PurePath, enum.Enum, torch.dtype, np.generic)
_OPAQUE = ("Dataset", "DataLoader", "LightningDataModule", "LightningModule", "Trainer", "Optimizer")
_NOT_SETTINGS = {*vars(LightningModule()), *vars(LightningDataModule()), "log", "log_dict", "verbose", "num_workers"}
_NOT_SETTINGS -= {"_automatic_optimization"}


def setting(item: Any) -> str:
    """A short, plain value as it is; anything else as a hash."""
    text = repr(_described(item, _DEPTH))
    return text if isinstance(item, _ATOMS) and len(text) <= _LONGEST_SHOWN else f"#{xxh3_64_hexdigest(text.encode())}"


def attributes(item: object) -> dict[str, Any]:
    """Its public attributes, and the private numbers of the user's own classes."""
    is_own = not is_library(type(item))
    return {
        name: value
        for name, value in vars(item).items()
        if name not in _NOT_SETTINGS and (not name.startswith("_") or (is_own and isinstance(value, int | float)))
    }


def code_of(item: object) -> list[Any]:
    return [type(item).__name__, *(code_hash(method) for method in own_methods(item).values())]


def _described(item: Any, depth: int) -> Any:
    if isinstance(item, _ATOMS):
        return item
    if isinstance(item, Tensor | np.ndarray):
        return None if isinstance(item, np.memmap | torch.nn.Parameter) else (tuple(item.shape), digest(item))
    if inspect.isclass(item) or inspect.isbuiltin(item):
        return item.__name__
    if not depth or is_kind(item, *_OPAQUE):
        return type(item).__name__
    if inspect.ismethod(item):
        return _described(item.__func__, depth)
    if inspect.isfunction(item):
        if is_library(item) or not inspect.isfunction(inspect.unwrap(item)):
            return item.__name__
        held = [*inspect.getclosurevars(item).nonlocals.values(), *(item.__defaults__ or ())]
        return code_hash(item), [value for value in held if isinstance(value, _ATOMS)]
    if isinstance(item, functools.partial):
        return _described([item.func, item.args, item.keywords], depth)
    if isinstance(item, Mapping):
        return {str(key): _described(value, depth - 1) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_described(value, depth - 1) for value in item]
    if isinstance(item, set | frozenset):
        return sorted(repr(_described(value, depth - 1)) for value in item)
    if dataclasses.is_dataclass(item):
        return _described({field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}, depth)
    if hasattr(item, "__dict__") and not is_kind(item, "Logger", "Random", "module"):
        return code_of(item), _described(attributes(item), depth)
    return type(item).__name__
