"""Recorded background noise."""

import copy
import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from yearning.analysis.arrays import Array
from yearning.noise._draws import Strength
from yearning.noise._library import load
from yearning.noise._recordings import Recording, is_silent
from yearning.noise._snr import AudioNoise, Drawn

_MOST_DRAWS = 8


class Background(AudioNoise):
    """Adds a random stretch of a random recording to each example, at `snr_db` decibels below it.

    Args:
        clips: a folder, which is searched to any depth; a list of files; or tensors that are at `sample_rate`.
            Files may have any rate and channel count. Silent clips and copies are left out, and short ones loop.
        sample_rate: that of the batches.
        snr_db: the signal-to-noise ratio, measured on the samples that are mixed.
        memory_mb: how much decoded audio to hold. The files beyond that are read from disk at each draw.

    >>> noise = Background([torch.randn(8000)], sample_rate=8000, snr_db=20)
    >>> speech = torch.ones(2, 100)
    >>> (noise(speech, generator=torch.Generator()) - speech).norm(dim=1).round(decimals=3)
    tensor([1., 1.])
    """

    def __init__(self, clips: Any, *, sample_rate: int, snr_db: Strength, memory_mb: float = 1024) -> None:
        super().__init__(snr_db)
        if not (
            isinstance(sample_rate, int | float | np.integer) and sample_rate >= 100 and sample_rate == int(sample_rate)
        ):
            raise ValueError(f"`sample_rate` is {sample_rate!r}. Give that of your batches in hertz, such as 16000.")
        self.sample_rate = int(sample_rate)
        self.recordings = load(clips, self.sample_rate, memory_mb * 2**20)
        self.fingerprint = xxh3_64_hexdigest("".join(item.fingerprint for item in self.recordings).encode())
        self._speed = Fraction(1)
        self._is_in_order = False

    @property
    def hours(self) -> float:
        """Of distinct noise."""
        return sum(recording.frames for recording in self.recordings) / self.sample_rate / 3600

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(recording.name for recording in self.recordings)

    def of(self, recordings: Sequence[Recording], *, in_order: bool = False, speed: Fraction = Fraction(1)) -> Any:
        """The same noise from other recordings. `in_order`: the n-th example gets the n-th of them."""
        other = copy.copy(self)
        other.recordings, other._is_in_order, other._speed = tuple(recordings), in_order, speed
        return other

    def _noise(self, like: Tensor, lengths: Array, generator: torch.Generator, host: np.random.Generator) -> Drawn:
        rows, size, up, down = *like.shape, *self._speed.as_integer_ratio()
        choices, places = host.integers(len(self.recordings), size=rows).tolist(), host.random(rows).tolist()
        noise = torch.empty(rows, size, dtype=torch.float32)
        norms = np.empty(rows if up != down else 0, np.float32)
        for row, (into, count) in enumerate(zip(noise.numpy(), lengths.tolist(), strict=True)):
            samples = self._stretch(
                row if self._is_in_order else choices[row], -(-count * up // down), places[row], host
            )
            if up != down:
                # Its level is that before resampling. Making up for what rises out of the band would make it harder.
                norms[row] = np.linalg.norm(samples) * (down / up) ** 0.5
                samples = _resampled(samples, down, up)[:count]
            into[:count] = samples
            if count < size:
                into[count:] = 0
        return noise, torch.from_numpy(norms) if up != down else torch.linalg.vector_norm(noise, dim=1)

    def _stretch(self, choice: int, count: int, place: float, host: np.random.Generator) -> Array:
        """A file that fails in the middle of training is passed over, unless they all do."""
        recordings = self.recordings
        for attempt in range(len(recordings)):
            try:
                return _audible(recordings[(choice + attempt) % len(recordings)], count, place, host)
            except ValueError as error:
                if attempt == len(recordings) - 1:
                    raise
                warnings.warn(f"yearning drew other noise. {error}", stacklevel=1)
        raise AssertionError


def _audible(recording: Recording, count: int, place: float, host: np.random.Generator) -> Array:
    for _ in range(_MOST_DRAWS):
        samples = recording.stretch(count, place)
        if not (count and is_silent(samples)):
            return samples
        place = host.random()
    return recording.audible_stretch(count)


def _resampled(samples: Array, up: int, down: int) -> Array:
    from scipy.signal import resample_poly

    return np.asarray(resample_poly(samples, up, down)) if len(samples) else samples
