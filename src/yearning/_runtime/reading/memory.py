"""A recurrent module that carries its state from batch to batch. Our batches don't follow on from each other."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from lightning.pytorch import LightningModule
from torch import nn

from yearning._runtime.data.batches import Batch, digest, tensors_in
from yearning._runtime.isolation import StopStep, seed_generators, undisturbed

Step = Callable[[Any, int], Any]  # takes a batch and its `dataloader_idx`

_LIGHTNINGS_OWN = frozenset(vars(LightningModule()))
_ONCE_BLANK: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Forgetful:
    step: Step
    module: nn.Module
    carried: tuple[str, ...]

    def __call__(self, batch: Any, dataloader_idx: int) -> Any:
        vars(self.module).update(blank := dict.fromkeys(self.carried))
        try:
            return self.step(batch, dataloader_idx)
        finally:
            vars(self.module).update(blank)


def note_blanks(module: nn.Module) -> None:
    """Call it before training fills them."""
    blanks = {name for name, value in vars(module).items() if value is None}
    _ONCE_BLANK.setdefault(module, set()).update(blanks - _LIGHTNINGS_OWN)


def forgetful(step: Step, module: LightningModule, batch: Callable[[], Batch], dataloader_idx: int) -> Step:
    """A carried attribute starts as None, and each step gives it other values, with a part for each example."""
    attributes = vars(module)
    names = [
        name
        for name in _ONCE_BLANK.get(module, ())
        if attributes.get(name) is None or list(tensors_in(attributes[name]))
    ]
    if not names:
        return step
    states = []
    with undisturbed(module, device=module.device):
        attributes.update(dict.fromkeys(names))
        for _ in range(2):
            seed_generators(0, module.device)  # or a sample that is only kept for logging would pass for a state
            data, rows, _ = batch()
            with suppress(Exception, StopStep):  # a failure is reported when the step is traced
                step(data, dataloader_idx)
            found = {name: list(tensors_in(attributes[name])) for name in names}
            states.append(
                {name: digest(parts) for name, parts in found.items() if any(rows in part.shape for part in parts)}
            )
    carried = tuple(name for name, first in states[0].items() if first != states[1].get(name, first))
    return Forgetful(step, module, carried) if carried else step
