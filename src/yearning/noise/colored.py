"""Synthetic audio noise."""

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from yearning.analysis.arrays import Array
from yearning.noise._draws import Strength, as_range, draw, standard_normal
from yearning.noise._snr import AudioNoise, Drawn
from yearning.noise._values import is_data

_FLAT_BELOW = 1 / 800  # of the sample rate; or brown noise would spend its power on what can't be heard


class Colored(AudioNoise):
    """Gaussian noise whose power falls as 1 / frequency^exponent, at `snr_db` decibels below each example.

    Args:
        snr_db: the signal-to-noise ratio.
        exponent: 0 is white, 1 pink, 2 brown, -1 blue. The spectrum is flat below 1/800 of the sample rate.
    """

    def __init__(self, *, snr_db: Strength, exponent: Strength = 1.0) -> None:
        super().__init__(snr_db)
        self.exponent = as_range(exponent, "exponent", least=-6, most=6)

    def _noise(self, like: Tensor, lengths: Array, generator: torch.Generator, host: np.random.Generator) -> Drawn:
        noise, size = standard_normal(like, generator), like.shape[1]
        if any(self.exponent):
            padded = next_fast_len(size, real=True)
            exponents = torch.from_numpy(draw(self.exponent, len(like), host)).to(like.device)
            frequencies = torch.fft.rfftfreq(padded, device=like.device).clamp_(min=_FLAT_BELOW)
            slopes = torch.outer(exponents / -2, frequencies.log()).exp_()
            noise = torch.fft.irfft(torch.fft.rfft(noise, padded) * slopes, padded)[:, :size].contiguous()
        if lengths.min() < size:
            noise.mul_(is_data(lengths, size, like.device))
        return noise, torch.linalg.vector_norm(noise, dim=1)


class White(Colored):
    """White Gaussian noise at `snr_db` decibels below each example."""

    def __init__(self, *, snr_db: Strength) -> None:
        super().__init__(snr_db=snr_db, exponent=0.0)
