"""Labels and predictions as people read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yearning.analysis.arrays import Array

_LONGEST = 300


@dataclass(frozen=True)
class Names:
    classes: tuple[str, ...] = ()
    decode: Callable[[list[int]], str] | None = None  # for answers that are tokens of a text

    @staticmethod
    def of(given: Sequence[Any] | None, dataset: Any = None) -> Names:
        """By default the `classes` of the dataset, or of one that it wraps, as torchvision's have."""
        if isinstance(given, str | dict):
            raise TypeError(f"`class_names` is {given!r:.60}. Give a list, with the name of class 0 first.")
        while given is None and dataset is not None:
            found = getattr(dataset, "classes", None)
            given, dataset = found if isinstance(found, list | tuple) else None, getattr(dataset, "dataset", None)
        names = tuple(map(str, () if given is None else given))
        # ImageNet has two cranes.
        return Names(tuple(f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names)))

    def one(self, value: Any) -> str:
        if isinstance(value, str):
            return shortened(value)
        if float(value).is_integer():
            return self.classes[int(value)] if 0 <= value < len(self.classes) else str(int(value))
        return f"{value:.6g}"

    def spellings(self, value: Any) -> tuple[str, str]:
        return self.one(value), Names().one(value)

    def several(self, values: Array, task: str) -> str:
        if task == "multilabel":
            return shortened(", ".join(map(self.one, np.flatnonzero(values)))) or "(none)"
        values = values[:_LONGEST]
        return shortened(self.decode(values.tolist()) if self.decode else " ".join(map(self.one, values)))


def shortened(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
