"""Motion blur for images."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yearning.analysis.arrays import Array
from yearning.noise._base import Noise
from yearning.noise._draws import Strength, as_range, draw, on_the_host
from yearning.noise._values import as_float, like

_MOST_CHANNELS = 4
_CHUNK_BYTES = 2**22  # larger temporaries are paged in afresh at every call, which takes longer than the blur
_GROUPS = 16  # that the CPU convolves at once


class MotionBlur(Noise):
    """Smears each image along a line, as a moving camera does. Brightness is kept, and the borders are repeated.

    Args:
        length: of the line, in pixels. 1 changes nothing.
        angle: its direction, in degrees anticlockwise from the horizontal.
    """

    def __init__(self, length: Strength, *, angle: Strength = (0.0, 180.0)) -> None:
        self.length = as_range(length, "length", least=1, most=255)
        self.angle = as_range(angle, "angle")

    def __call__(self, batch: Tensor, *, generator: torch.Generator, lengths: Any = None) -> Tensor:
        """`batch`: (examples, channels, height, width), or without the channels."""
        images = as_float(batch, self)
        if images.ndim not in (3, 4) or images.shape[-1] <= _MOST_CHANNELS < images.shape[1:-2].numel():
            raise ValueError(
                f"MotionBlur takes images of shape (examples, channels, height, width), not {tuple(batch.shape)}."
            )
        if lengths is not None:
            raise ValueError("MotionBlur would smear padding into the data. Leave out `lengths`.")
        if not images.numel():
            return batch.clone()
        host, rows = on_the_host(generator), len(images)
        lines = _lines(draw(self.length, rows, host), draw(self.angle, rows, host), math.ceil((self.length[1] - 1) / 2))
        # Every channel of every image is a group of one convolution.
        planes = images.reshape(1, -1, *images.shape[-2:])
        kernels = torch.from_numpy(lines).to(images).repeat_interleave(planes.shape[1] // rows, 0).unsqueeze(1)
        count = planes.shape[1]
        size = _GROUPS * max(_CHUNK_BYTES // (_GROUPS * planes[0, 0].nbytes), 1) if images.is_cpu else count
        blurred = torch.empty_like(planes)
        for start in range(0, count, size):
            part = slice(start, start + size)
            padded = functional.pad(planes[:, part], [lines.shape[1] // 2] * 4, mode="replicate")
            blurred[:, part] = functional.conv2d(padded, kernels[part], groups=padded.shape[1])
        return like(blurred.view(batch.shape), batch)


def _lines(lengths: Array, angles: Array, reach: int) -> Array:
    """(n, 2 * reach + 1, 2 * reach + 1) kernels, a pixel wide with soft edges, that each sum to 1."""
    down, right = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    cos, sin = (wave(np.deg2rad(angles))[:, None, None] for wave in (np.cos, np.sin))
    along, across = np.abs(right * cos - down * sin), np.abs(right * sin + down * cos)
    ink = (1 - across).clip(0, 1) * ((lengths[:, None, None] + 1) / 2 - along).clip(0, 1)
    ink[lengths == 1] = (down == 0) & (right == 0)
    return np.asarray(ink / ink.sum((1, 2), keepdims=True))
