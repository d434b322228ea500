"""Adding noise to audio at an exact signal-to-noise ratio."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from yearning.analysis.arrays import Array
from yearning.noise._base import Noise
from yearning.noise._draws import Strength, as_range, draw, on_the_host
from yearning.noise._values import as_float, checked_lengths, is_data, like

_MOST_CHANNELS = 8

Drawn = tuple[Tensor, Tensor]


class AudioNoise(Noise):
    """gain = rms(signal) / (rms(noise) * 10^(SNR / 20)), both measured on the samples that are mixed."""

    def __init__(self, snr_db: Strength) -> None:
        self.snr_db = as_range(snr_db, "snr_db", least=-200, most=200)

    def __call__(self, batch: Tensor, *, generator: torch.Generator, lengths: Any = None) -> Tensor:
        """`batch`: (examples, time) or (examples, channels, time). Padding, and silent examples, stay as they are."""
        signal = self._by_channel(as_float(batch, self))
        rows, channels, size = signal.shape
        if not signal.numel():
            return batch.clone()
        counts = np.full(rows, size) if lengths is None else checked_lengths(lengths, rows, size)
        host = on_the_host(generator)
        ratios = 10 ** (-draw(self.snr_db, rows, host) / 20) / np.float32(channels**0.5)
        noise, norms = self._noise(signal[:, 0], counts, generator, host)
        noise = noise.to(signal).unsqueeze(1)

        heard = signal if counts.min() == size else signal * is_data(counts, size, signal.device).unsqueeze(1)
        scales = (torch.from_numpy(ratios).to(norms.device) / norms).nan_to_num_(0, 0).to(signal.device)
        gains = (vector_norm(heard, dim=(1, 2)) * scales).view(-1, 1, 1)
        reused = noise if channels == 1 and not signal.requires_grad else None
        return like(torch.addcmul(signal, noise, gains, out=reused).view(batch.shape), batch)

    @abstractmethod
    def _noise(self, like: Tensor, lengths: Array, generator: torch.Generator, host: np.random.Generator) -> Drawn:
        """A new (examples, time) tensor, at any level, that is zero past each length; and each row's norm."""

    def _by_channel(self, signal: Tensor) -> Tensor:
        is_channels_last = signal.ndim == 3 and signal.shape[2] <= _MOST_CHANNELS < signal.shape[1]
        if signal.ndim > 3 or is_channels_last:
            raise ValueError(
                f"{type(self).__name__} takes waveforms of shape (examples, time) or (examples, channels, time), "
                f"not {tuple(signal.shape)}. For spectrograms, images or features use `Gaussian`."
            )
        return signal if signal.ndim == 3 else torch.atleast_2d(signal).unsqueeze(1)
