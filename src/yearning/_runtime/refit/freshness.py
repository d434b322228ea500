"""Telling that a module has been trained already, as when a notebook's cell is run twice."""

import statistics
from weakref import WeakKeyDictionary

from torch import nn

from yearning._runtime.refit.blueprint import weights_of

_MOST_INITIAL_WRITES = 8

_first_seen: WeakKeyDictionary[nn.Module, dict[str, list[float]]] = WeakKeyDictionary()


def refuse_trained(module: nn.Module, *, steps: int = 0) -> None:
    """Torch counts the writes to each tensor. Fused optimizers go uncounted, so we also remember modules."""
    if module in _first_seen:
        now = _sample_of(module)  # the Tuner trains it too, but puts the weights back
        is_trained = any(now.get(name, before) != before for name, before in _first_seen[module].items())
    else:
        writes = [item._version for item in weights_of(module, buffers=False).values() if item.requires_grad]
        is_trained = bool(writes) and statistics.median_low(writes) > _MOST_INITIAL_WRITES
    if steps or is_trained:
        raise ValueError(
            "The module has been trained already, so the smaller fits would start from weights that may have seen "
            "every example. Build a new module and a new Trainer; `ckpt_path=` resumes a fit. If it was trained on "
            "other data only, say so by fitting `copy.deepcopy(module)` with a new Trainer."
        )


def remember(module: nn.Module) -> None:
    _first_seen.setdefault(module, _sample_of(module))


def is_as_first_seen(module: nn.Module) -> bool:
    before, now = _first_seen[module], _sample_of(module)
    return bool(now) and before == now


def _sample_of(module: nn.Module) -> dict[str, list[float]]:
    return {name: item.detach().flatten()[:16].tolist() for name, item in weights_of(module, buffers=False).items()}
