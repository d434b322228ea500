"""Undoing whatever the user's code changes in its own objects while we run it."""

import functools
import operator
import random
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from yearning._runtime.kinds import is_kind

_DEPTH = 8
_MOST_ITEMS = 200  # a longer container holds data, not helper objects
_MOST_BYTES = 4 * 2**20  # likewise an array that is not a buffer
_ATOMS = (str, bytes, int, float, type(None), type)
_MODULE_PLUMBING = frozenset(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}
# Alive in their own right: threads, files, or the training that we must not touch.
_OFF_LIMITS = ("Trainer", "Logger", "Optimizer", "DataLoader", "SummaryWriter", "Callback")


class Snapshot:
    """The attributes, containers, buffers and random generators reachable from some objects.

    Parameters are not copied, except in layers known to rewrite them during evaluation.
    """

    def __init__(self, *roots: object) -> None:
        self._undo: list[Callable[[], object]] = []
        self._seen: dict[int, object] = {}
        self._seeders: list[Callable[[int], object]] = []
        for root in roots:
            self._visit(root, _DEPTH)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def seed_generators(self, seed: int = 0) -> int:
        """Returns how many there are."""
        return len([seeder(seed) for seeder in self._seeders])

    def _visit(self, item: Any, depth: int) -> None:
        if isinstance(item, _ATOMS) or type(item) is TensorDataset or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        children: Any = ()
        if isinstance(item, Tensor | np.ndarray):
            if not isinstance(item, nn.Parameter):
                self._keep_array(item, _MOST_BYTES)
        elif isinstance(item, dict | list | set | deque | tuple):
            self._keep_container(item)
            if len(item) <= _MOST_ITEMS:
                children = item.values() if isinstance(item, dict) else item
        elif isinstance(item, nn.Module):
            self._keep_module(item)
            attributes = (value for name, value in vars(item).items() if name not in _MODULE_PLUMBING)
            children, depth = (*item.children(), *attributes), _DEPTH
        elif isinstance(item, functools.partial):
            children = (item.func, item.args, item.keywords)
        elif hasattr(type(item), "__self__"):
            children = (item.__self__,)
        elif not self._keep_generator(item) and _is_plain_object(item):
            self._keep_container(vars(item))
            children = vars(item).values()
        if depth:
            for child in list(children):
                self._visit(child, depth - 1)

    def _keep_module(self, module: nn.Module) -> None:
        self._keep_container(vars(module))
        if is_kind(module, "ScriptModule"):  # its flag lives outside `vars`
            self._undo.append(functools.partial(setattr, module, "training", module.training))
        arrays: list[Tensor] = list(module.buffers(recurse=False))
        # Merge-on-eval LoRA rewrites weights in `train(False)`; `Embedding(max_norm)` does on every call.
        has_own_train = type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval
        if (has_own_train or vars(module).get("max_norm")) and any(True for _ in module.parameters(False)):
            arrays += module.parameters()
        for array in arrays:
            self._seen[id(array)] = array
            self._keep_array(array, sys.maxsize)

    def _keep_container(self, container: Any) -> None:
        if isinstance(container, tuple):
            return
        saved = dict(container) if isinstance(container, dict) else list(container)

        def values(of: Any) -> Any:
            return of.values() if isinstance(of, dict) else of

        def undo() -> None:
            if len(container) != len(saved) or any(map(operator.is_not, values(container), values(saved), strict=True)):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(saved)

        self._undo.append(undo)

    def _keep_array(self, array: Any, most_bytes: int) -> None:
        if isinstance(array, np.ndarray):
            if array.nbytes <= most_bytes and array.flags.writeable and not isinstance(array, np.memmap):
                self._undo.append(functools.partial(np.copyto, array, array.copy()))
        elif array.layout == torch.strided and not nn.parameter.is_lazy(array) and array.nbytes <= most_bytes:
            self._undo.append(saved_tensor(array))

    def _keep_generator(self, item: Any) -> bool:
        if isinstance(item, np.random.Generator):
            bits = item.bit_generator
            self._undo.append(functools.partial(setattr, bits, "state", bits.state))
            self._seeders.append(lambda seed: setattr(bits, "state", type(bits)(seed).state))
        elif isinstance(item, np.random.RandomState | torch.Generator):
            self._undo.append(functools.partial(item.set_state, item.get_state()))  # type: ignore[arg-type]
            self._seeders.append(item.manual_seed if isinstance(item, torch.Generator) else item.seed)
        elif type(item) is random.Random:
            self._undo.append(functools.partial(item.setstate, item.getstate()))
            self._seeders.append(item.seed)
        else:
            return False
        return True


def saved_tensor(tensor: Tensor) -> Callable[[], None]:
    """Returns a function that puts the tensor's values back, in the memory that it has now."""
    memory, saved = tensor.data, tensor.detach().clone()

    def restore() -> None:
        with torch.inference_mode(memory.is_inference()), torch.no_grad():
            if tensor.data_ptr() != memory.data_ptr() or tensor.shape != memory.shape:
                tensor.data = memory
            if not torch.equal(memory, saved):
                memory.copy_(saved)

    return restore


def _is_plain_object(item: object) -> bool:
    package = type(item).__module__.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and not is_kind(item, "SimpleNamespace", "Namespace")
    return not is_standard and hasattr(item, "__dict__") and not is_kind(item, *_OFF_LIMITS)
