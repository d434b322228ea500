"""What decides the outcome of a refit, as plain data, so that saved fits are reused only for the same."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_64_hexdigest

from yearning._runtime.data.batches import digest
from yearning._runtime.kinds import is_kind
from yearning._runtime.refit.blueprint import weights_of
from yearning._runtime.refit.code import code_hash, is_library, own_methods
from yearning.analysis.arrays import to_numpy

_DEPTH = 4
_LONGEST_SHOWN = 60
_SAMPLED_WEIGHTS = 32
_NOT_SETTINGS = ("training", "trainer", "log", "log_dict", "verbose")
_ATOMS = (str, bytes, int, float, type(None), PurePath, enum.Enum, torch.dtype, np.generic)


def setting(item: Any) -> str:
    """A short, plain value as it is; anything else as a hash."""
    text = repr(_described(item, _DEPTH))
    return text if isinstance(item, _ATOMS) and len(text) <= _LONGEST_SHOWN else f"#{xxh3_64_hexdigest(text.encode())}"


def module_settings(module: nn.Module) -> dict[str, str]:
    layers = [(name, type(part).__name__, _attributes(part)) for name, part in module.named_modules() if name]
    kinds = {type(part): part for part in module.modules()}
    return {
        "the module's layers": setting([setting(layer) for layer in layers]),
        "the module's code": setting([setting(code_of(part)) for part in kinds.values()]),
        "the frozen weights": setting([name for name, item in module.named_parameters() if not item.requires_grad]),
        **{f"the module's {name}": setting(value) for name, value in _attributes(module).items()},
        **{f"hparams.{name}": setting(value) for name, value in getattr(module, "hparams", {}).items()},
    }


def sketch(module: nn.Module) -> dict[str, Any]:
    """Enough of each weight tensor to tell a new random draw from other weights."""
    sketches = {}
    for name, tensor in weights_of(module).items():
        if tensor.is_floating_point() and tensor.numel():
            values = tensor.detach().flatten().float().nan_to_num(0, 0, 0)
            sample = to_numpy(values[:: max(len(values) // _SAMPLED_WEIGHTS, 1)][:_SAMPLED_WEIGHTS])
            spread = values.std(correction=0).item()
            sketches[name] = {"count": len(values), "spread": spread, "sample": sample.tolist()}
    return sketches


def are_same_start(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two sketches are equal, or differ as two random initialisations do: alike in spread, and unrelated."""
    if first.keys() != second.keys():
        return False
    products = []
    for ours, theirs in ((first[name], second[name]) for name in first):
        if ours["sample"] == theirs["sample"] or ours["count"] < _SAMPLED_WEIGHTS:
            continue
        spreads = np.array([ours["spread"], theirs["spread"]])
        if not spreads.all() or np.ptp(np.log(spreads)) > 6 / np.sqrt(ours["count"]):
            return False
        products.append(np.nan_to_num(np.corrcoef(ours["sample"], theirs["sample"])[0, 1]))
    return not products or bool(np.mean(products) < 0.8)


def _attributes(item: object) -> dict[str, Any]:
    public = {name: value for name, value in vars(item).items() if not name.startswith("_")}
    return {name: value for name, value in public.items() if name not in _NOT_SETTINGS}


def code_of(item: object) -> list[Any]:
    return [type(item).__name__, *(code_hash(method) for method in own_methods(item).values())]


def _described(item: Any, depth: int) -> Any:
    if isinstance(item, _ATOMS):
        return item
    if isinstance(item, Tensor | np.ndarray):
        return tuple(item.shape), None if isinstance(item, np.memmap) else digest(item)
    if inspect.isclass(item) or inspect.isbuiltin(item):
        return item.__name__
    if not depth or is_kind(item, "Dataset", "DataLoader", "LightningDataModule", "LightningModule", "Trainer"):
        return type(item).__name__
    if inspect.ismethod(item) or inspect.isfunction(item):
        function = getattr(item, "__func__", item)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        held = [value for value in (*cells, *(function.__defaults__ or ())) if isinstance(value, _ATOMS)]
        return function.__name__ if is_library(function) else (code_hash(function), held)
    if isinstance(item, functools.partial):
        return _described([item.func, item.args, item.keywords], depth)
    if isinstance(item, Mapping):
        return {str(key): _described(value, depth - 1) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_described(value, depth - 1) for value in item]
    if isinstance(item, set | frozenset):
        return sorted(repr(_described(value, depth - 1)) for value in item)
    if dataclasses.is_dataclass(item):
        return _described({field.name: getattr(item, field.name) for field in dataclasses.fields(item)}, depth)
    if hasattr(item, "__dict__") and not is_kind(item, "Logger", "Random"):
        return code_of(item), _described(_attributes(item), depth)
    return type(item).__name__
