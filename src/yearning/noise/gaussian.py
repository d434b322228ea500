"""Gaussian noise for images and features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from yearning.noise._base import Noise
from yearning.noise._draws import Strength, as_range, draw, on_the_host, standard_normal
from yearning.noise._values import as_float, checked_lengths, is_data, like

_LEAST_FOR_INTEGERS = 0.5


class Gaussian(Noise):
    """Adds independent Gaussian noise to every value.

    Args:
        std: its standard deviation, in the batch's own units: 0.1 for floats from 0 to 1 is 25.5 for uint8.
        clip: the (lowest, highest) value to keep. Integers always stay within their type.
        time_axis: the axis that `lengths` measures. It is needed only where an example has several.
    """

    def __init__(self, std: Strength, *, clip: Sequence[float] | None = None, time_axis: int | None = None) -> None:
        self.std = as_range(std, "std", least=0)
        if not (clip is None or (isinstance(clip, Sequence) and len(set(clip)) == 2)):
            raise ValueError(f"`clip` is {clip!r}. Give the lowest and the highest value to keep, such as (0, 1).")
        self.clip = None if clip is None else as_range(clip, "clip")
        self.time_axis = time_axis

    def __call__(self, batch: Tensor, *, generator: torch.Generator, lengths: Any = None) -> Tensor:
        values = as_float(batch, self)
        if not batch.is_floating_point() and 0 < self.std[1] < _LEAST_FOR_INTEGERS:
            raise ValueError(
                f"A `std` of {self.std[1]:g} is lost in rounding to {batch.dtype}. Give it in the batch's units."
            )
        noisy = standard_normal(values, generator)
        if self.std[0] == self.std[1]:
            noisy.mul_(self.std[0])
        else:
            spreads = torch.from_numpy(draw(self.std, len(values), on_the_host(generator)))
            noisy.mul_(spreads.to(values.device).view(-1, *[1] * (values.ndim - 1)))
        noisy.add_(values)
        if self.clip:
            noisy.clamp_(*self.clip)
        if lengths is not None:
            noisy = torch.where(self._is_data(lengths, values), noisy, values)
        return like(noisy, batch)

    def _is_data(self, lengths: Any, values: Tensor) -> Tensor:
        axes = [axis for axis in range(1, values.ndim) if values.shape[axis] > 1] or [-1]
        if self.time_axis is None and len(axes) > 1:
            raise ValueError(
                f"Which axis of {tuple(values.shape)} does `lengths` measure? Give `Gaussian` a `time_axis`."
            )
        axis = (axes[0] if self.time_axis is None else self.time_axis) % values.ndim
        rows, size = len(values), values.shape[axis]
        shape = [rows, *(size if other == axis else 1 for other in range(1, values.ndim))]
        return is_data(checked_lengths(lengths, rows, size), size, values.device).view(shape)
