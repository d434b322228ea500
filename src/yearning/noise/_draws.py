"""Strengths, and drawing them for each example."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from yearning.analysis.arrays import Array

Strength = float | Sequence[float]  # a number, or the ends of a range
Range = tuple[float, float]

_MANY = 2**15


def as_range(strength: Strength, name: str, *, least: float = -math.inf, most: float = math.inf) -> Range:
    ends = list(strength) if isinstance(strength, Sequence) else [strength, strength]
    if (
        len(ends) != 2
        or not all(isinstance(end, int | float | np.number) and math.isfinite(end) for end in ends)
        or ends[0] > ends[1]
    ):
        raise ValueError(f"`{name}` is {strength!r}. Give a number, or a range as (low, high).")
    if ends[0] < least or ends[1] > most:
        allowed = f"from {least:g} to {most:g}" if math.isfinite(most) else f"of {least:g} or more"
        raise ValueError(f"`{name}` is {strength!r}. Give values {allowed}.")
    return float(ends[0]), float(ends[1])


def on_the_host(generator: torch.Generator) -> np.random.Generator:
    """A generator for choices that are made on the CPU, seeded by one draw from `generator`."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return np.random.Generator(np.random.SFC64(int(seed)))


def draw(ends: Range, count: int, host: np.random.Generator) -> Array:
    return host.uniform(*ends, count).astype(np.float32)


def standard_normal(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    count = like.numel()
    if like.is_cpu and like.dtype == torch.float32 and count >= _MANY:
        # Torch's own generator is single-threaded; the inverse of the distribution function is not.
        bits = on_the_host(generator).bit_generator.random_raw((count + 1) // 2).view(np.int32)[:count]
        values = torch.from_numpy(bits.view(np.float32))
        np.multiply(bits, np.float32(2**-31 * (1 - 2**-23)), out=values.numpy(), dtype=np.float32, casting="unsafe")
        return values.erfinv_().mul_(math.sqrt(2)).view(like.shape)
    return torch.randn(like.shape, generator=generator, device=generator.device, dtype=like.dtype).to(like.device)
