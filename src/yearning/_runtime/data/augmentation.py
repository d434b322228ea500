"""Reading a training set without its random transforms, where dev's pipeline shows how.

It follows torchvision's convention: a dataset has a `.transform`, and a `Compose` lists its steps as `.transforms`.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from yearning._runtime.data.batches import leaves, shape

EXAMPLES, DRAWS = 8, 16  # for `lie_among`

_RANDOM = re.compile("Rand|Aug|Jitter|GaussianBlur|GaussianNoise|Elastic")
_FRAMING = ("Resize", "CenterCrop", "Pad")
_TIGHTEST_CROP = 0.8  # of a side. The custom is 0.875 to 1
_SLACK = 1.5
_MOST_COMPARED_VALUES = 2**16


def without_augmentation(dataset: Any, dev: Any) -> tuple[Any, list[str]]:
    """A shallow copy of the dataset, and the names of the steps that it leaves out."""
    if hasattr(dataset, "__del__"):  # a copy would close the files that it shares
        return dataset, []
    if isinstance(dataset, ConcatDataset):
        found = [without_augmentation(part, dev) for part in dataset.datasets]
        return _with(dataset, datasets=[part for part, _ in found]), [name for _, names in found for name in names]
    steps = _steps_of(dataset)
    if not steps and isinstance(dataset, Subset):
        inner, left_out = without_augmentation(dataset.dataset, dev)
        return _with(dataset, dataset=inner), left_out
    dev_steps = _steps_of(_innermost(dev))
    random = [step for step in steps if _is_random(step) and _name(step) not in map(_name, dev_steps)]
    kept = _steady_steps([step for step in steps if step not in random], random, dev_steps)
    if not random or kept is None or _name(dataset.transform) != "Compose":
        return dataset, []
    return _with(dataset, transform=_with(dataset.transform, transforms=kept)), list(map(_name, random))


def lie_among(clean: Sequence[Any], augmented: Sequence[Sequence[Any]]) -> bool:
    """Whether each clean example is about as near to a draw of it as the draws are to each other.

    If not, a step that was left out prepares the input, or dev's framing is one that training never shows.
    """
    ours = theirs = 0.0
    for example, draws in zip(clean, augmented, strict=True):
        if len({tuple(map(shape, leaves(item))) for item in (example, *draws)}) > 1:
            return False
        values = torch.stack([_values(item) for item in (example, *draws)])
        distances = torch.cdist(values, values, p=1).fill_diagonal_(torch.inf)[:, 1:].amin(1)
        ours, theirs = ours + float(distances[0]), theirs + float(distances[1:].mean())
    return ours <= _SLACK * theirs


def _values(example: Any) -> torch.Tensor:
    values = torch.cat([torch.as_tensor(leaf).flatten().float() for leaf in leaves(example) if shape(leaf)])
    return values[:: 1 + len(values) // _MOST_COMPARED_VALUES]


def _steady_steps(own: list[Any], random: list[Any], dev: list[Any]) -> list[Any] | None:
    """Only the framing is ever taken from dev, whose other steps may be the very mismatch that is to be measured."""
    preparing, dev_preparing = ([step for step in steps if _name(step) not in _FRAMING] for steps in (own, dev))
    if list(map(_name, preparing)) != list(map(_name, dev_preparing)):
        return None
    if not any("Crop" in _name(step) for step in random):
        return own
    if not _is_customary([step for step in dev if _name(step) in _FRAMING]):
        return None
    ours = iter(preparing)
    return [step if _name(step) in _FRAMING else next(ours) for step in dev]


def _is_customary(framing: list[Any]) -> bool:
    """It neither loses resolution by resizing twice, nor crops much away."""
    sides = {_name(step): np.min(getattr(step, "size", 1)) for step in framing}
    return len(sides) == len(framing) and sides.get("CenterCrop", np.inf) >= _TIGHTEST_CROP * sides.get("Resize", 0)


def _is_random(step: Any) -> bool:
    """A flip with `p=1`, or a rotation by a fixed quarter turn, is preparation whatever it is called."""
    if isinstance(chance := getattr(step, "p", None), float | int):
        return chance < 1
    degrees = getattr(step, "degrees", (0, 0))
    return bool(_RANDOM.search(_name(step)) and np.min(degrees) <= 0 <= np.max(degrees))


def _steps_of(dataset: Any) -> list[Any]:
    transform = getattr(dataset, "__dict__", {}).get("transform")  # not a property, which a copy would share
    return [] if transform is None else _flattened(transform)


def _flattened(step: Any) -> list[Any]:
    return [leaf for part in step.transforms for leaf in _flattened(part)] if _name(step) == "Compose" else [step]


def _innermost(dataset: Any) -> Any:
    while isinstance(dataset, Subset | ConcatDataset) and not _steps_of(dataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return dataset


def _with(original: Any, **attributes: Any) -> Any:
    other = copy.copy(original)
    vars(other).update(attributes)
    return other


def _name(step: Any) -> str:
    return type(step).__name__
