"""Reading a training set without its random transforms, where dev's pipeline shows how.

It follows torchvision's convention: a dataset has a `.transform`, and a pipeline lists its steps as `.transforms`.
"""

import copy
import re
from typing import Any

from torch.utils.data import ConcatDataset, Subset

_RANDOM = re.compile("Rand|Aug|Jitter|GaussianBlur|GaussianNoise|Elastic")
_FRAMING = ("Resize", "CenterCrop", "Pad")


def without_augmentation(dataset: Any, dev: Any) -> tuple[Any, list[str]]:
    """A shallow copy of the dataset, and the names of the steps that it leaves out."""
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


def _steady_steps(own: list[Any], random: list[Any], dev: list[Any]) -> list[Any] | None:
    """Only the framing is ever taken from dev, whose other steps may be the very mismatch that is to be measured."""
    preparing, dev_preparing = ([step for step in steps if _name(step) not in _FRAMING] for steps in (own, dev))
    if list(map(_name, preparing)) != list(map(_name, dev_preparing)):
        return None
    if not any("Crop" in _name(step) for step in random):
        return own
    framing = [_name(step) for step in dev if _name(step) in _FRAMING]
    if len(set(framing)) < len(framing):  # down and up again is a loss of resolution
        return None
    ours = iter(preparing)
    return [step if _name(step) in _FRAMING else next(ours) for step in dev]


def _is_random(step: Any) -> bool:
    chance = getattr(step, "p", 1)
    return bool(_RANDOM.search(_name(step))) or (isinstance(chance, float) and chance < 1)


def _steps_of(dataset: Any) -> list[Any]:
    transform = getattr(dataset, "transform", None)
    return [] if transform is None else _flattened(transform)


def _flattened(step: Any) -> list[Any]:
    return [leaf for part in step.transforms for leaf in _flattened(part)] if _name(step) == "Compose" else [step]


def _innermost(dataset: Any) -> Any:
    while isinstance(dataset, Subset | ConcatDataset) and not _steps_of(dataset):
        dataset = dataset.dataset if isinstance(dataset, Subset) else dataset.datasets[0]
    return dataset


def _with(original: Any, **attributes: Any) -> Any:
    other = copy.copy(original)
    for name, value in attributes.items():
        setattr(other, name, value)
    return other


def _name(step: Any) -> str:
    return type(step).__name__
