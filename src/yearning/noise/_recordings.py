"""Recordings of noise, in memory or on disk, as mono at one sample rate."""

import itertools
import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from yearning.analysis.arrays import Array

_SILENCE = 1e-6  # 120 dB below full scale
_BLOCK = 2**14
_RESAMPLING_MARGIN = 256


def is_silent(samples: Array) -> bool:
    # A loud first sample settles it, which spares most stretches a second pass.
    return not len(samples) or bool(abs(samples[0]) <= _SILENCE and np.abs(samples).max() <= _SILENCE)


class Recording(ABC):
    """It never changes, so copies share it."""

    def __init__(self, name: str, frames: int) -> None:
        self.name, self.frames = name, frames
        self.first_sound: int | None = None  # None if it is silent throughout
        self.fingerprint = ""  # of its length, its first sound and its middle: copies of a file have the same
        for start in range(0, frames, _BLOCK):
            if not is_silent(block := self.read(start, min(_BLOCK, frames - start))):
                self.first_sound = start + int((np.abs(block) > _SILENCE).argmax())
                middle = self.read(frames // 2, min(_BLOCK, frames - frames // 2))
                self.fingerprint = xxh3_64_hexdigest(block.tobytes() + middle.tobytes(), frames)
                break

    @abstractmethod
    def read(self, start: int, count: int) -> Array: ...

    def stretch(self, count: int, place: float) -> Array:
        """`count` samples from `place`, a share of the way through. A shorter recording is looped."""
        if count <= self.frames:
            return self.read(int(place * (self.frames - count + 1)), count)
        whole, start = self.read(0, self.frames), int(place * self.frames)
        return np.tile(whole, math.ceil((start + count) / self.frames))[start : start + count]

    def audible_stretch(self, count: int) -> Array:
        assert self.first_sound is not None
        if count > self.frames:
            return self.stretch(count, 0)
        return self.read(min(self.first_sound, self.frames - count), count)

    def __deepcopy__(self, memo: object) -> Recording:
        return self


class InMemory(Recording):
    def __init__(self, name: str, samples: Array) -> None:
        if not np.isfinite(samples).all():
            raise ValueError(f"The noise clip {name} holds values that are not finite. Mend or remove it.")
        self._samples = samples
        super().__init__(name, len(samples))

    def read(self, start: int, count: int) -> Array:
        return self._samples[start : start + count]


class OnDisk(Recording):
    """Opened for each read, so that it holds no file and can go to other processes."""

    def __init__(self, file: AudioFile) -> None:
        self._file = file
        super().__init__(str(file.path), file.frames)
        self.read(max(self.frames - 16, 0), min(16, self.frames))  # a cut-off download fails here

    def read(self, start: int, count: int) -> Array:
        return self._file.read(start, count)


class AudioFile:
    def __init__(self, path: Path, sample_rate: int) -> None:
        self.path = path
        try:
            header = _audio_library("soundfile").info(path)
        except (OSError, RuntimeError) as error:
            raise self._unreadable(error) from error
        self._rates = header.samplerate, sample_rate
        self.frames: int = round(header.frames * sample_rate / header.samplerate)

    def whole(self) -> Array:
        """Decoded in pieces, since many channels at a high rate take far more memory than the result."""
        starts = range(0, self.frames, 2**21)
        pieces = [self.read(start, stop - start) for start, stop in itertools.pairwise([*starts, self.frames])]
        return np.concatenate([np.empty(0, np.float32), *pieces])

    def read(self, start: int, count: int) -> Array:
        own, wanted = self._rates
        if own == wanted:
            return self._exactly(self._decode(start, count), count)
        # From a sample that both rates have, so that pieces join up, and early enough to settle the filter.
        period = wanted // math.gcd(own, wanted)
        margin = _RESAMPLING_MARGIN * math.ceil(wanted / own)
        first = max(start - margin, 0) // period * period
        decoded = self._decode(first * own // wanted, math.ceil((start + count + margin - first) * own / wanted))
        return self._exactly(_audio_library("soxr").resample(decoded, own, wanted)[start - first :], count)

    def _decode(self, start: int, count: int) -> Array:
        try:
            samples, _ = _audio_library("soundfile").read(self.path, count, start, dtype="float32", always_2d=True)
        except (OSError, RuntimeError) as error:
            raise self._unreadable(error) from error
        if not np.isfinite(samples).all():
            raise self._unreadable("it holds values that are not finite")
        channels = samples.shape[1]
        return np.asarray(samples[:, 0] if channels == 1 else samples @ np.full(channels, 1 / channels, np.float32))

    def _exactly(self, samples: Array, count: int) -> Array:
        """A lossy file's header may overstate its length a little."""
        if len(samples) < count - _BLOCK:
            raise self._unreadable("it ends sooner than its header says")
        return samples[:count] if len(samples) >= count else np.pad(samples, (0, count - len(samples)))

    def _unreadable(self, cause: object) -> ValueError:
        reason = str(getattr(cause, "error_string", cause)).rstrip(".")
        return ValueError(f"The noise file {self.path} can't be read: {reason}. Convert it to wav, or remove it.")


def _audio_library(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError as error:
        raise ImportError(f"Reading audio files needs {name}: pip install 'yearning[audio]'") from error
