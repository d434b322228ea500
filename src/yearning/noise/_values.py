"""Tensors of any number type, and padded ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from yearning.analysis.arrays import Array, to_numpy


def as_float(batch: Any, noise: object) -> Tensor:
    """In single precision at least. It may be the batch itself, so don't change it in place."""
    if not isinstance(batch, Tensor):
        raise TypeError(
            f"{type(noise).__name__} takes a tensor, not a {type(batch).__name__}. In `NoiseAugmentation`, say "
            "which part of the batch gets the noise with `field=`."
        )
    if batch.dtype == torch.bool or batch.is_complex() or not batch.ndim:
        raise TypeError(f"{type(noise).__name__} can't take a {batch.dtype} tensor of shape {tuple(batch.shape)}.")
    if batch.dtype == torch.int64:
        raise TypeError(
            f"{type(noise).__name__} was given int64 values, which are usually labels or token ids. Choose another "
            "`field`, use `TokenNoise`, or convert them to floats."
        )
    return batch if batch.dtype == torch.float64 else batch.float()


def like(values: Tensor, batch: Tensor) -> Tensor:
    """`values`, which may be overwritten, in the batch's type. Integers saturate rather than wrap around."""
    if not batch.is_floating_point():
        limits = torch.iinfo(batch.dtype)
        values = (values.double() if limits.bits > 16 else values).round_().clamp_(limits.min, limits.max)
    return values.to(batch.dtype)


def checked_lengths(lengths: Any, rows: int, size: int) -> Array:
    """(rows,) counts, from counts, from fractions of `size`, or from a (rows, size) mask with the padding last."""
    given = to_numpy(lengths)
    if given.shape == (rows, size) and size > 1:
        if (np.diff((given != 0).view(np.int8)) > 0).any():
            raise ValueError("`lengths` is a mask with padding before the data. It must be 1 for data, then 0.")
        return np.asarray(np.count_nonzero(given, axis=1))
    if given.size != rows or given.dtype.kind not in "iuf":
        raise ValueError(f"`lengths` has shape {given.shape}. Give a length for each of the {rows} examples.")
    if given.dtype.kind == "f" and given.max(initial=0) <= 1:
        given = np.round(given * size)
    if not ((given >= 0) & (given <= size)).all():
        raise ValueError(f"`lengths` runs from {given.min()} to {given.max()}, but the examples are {size} long.")
    return given.reshape(rows).astype(np.int64)


def is_data(lengths: Array, size: int, device: torch.device) -> Tensor:
    """(rows, size), False for padding."""
    return torch.arange(size, device=device) < torch.from_numpy(lengths).to(device).unsqueeze(1)
