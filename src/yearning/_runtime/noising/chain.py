"""Applying noise, ours or anyone's, to one field of a batch."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_64_intdigest

from yearning._runtime.data.batches import shape
from yearning._runtime.data.place import path_in, read, replaced, usual_lengths
from yearning._runtime.isolation import undisturbed
from yearning.analysis.arguments import parameters_of
from yearning.noise import Noise as OurNoise
from yearning.noise._snr import AudioNoise
from yearning.noise._values import checked_lengths, is_data

Noise = Callable[..., Any]


class Change(NamedTuple):
    """What was done to a batch. `before`, `after` and `lengths` are of the examples that got noise."""

    batch: Any
    before: Any
    after: Any
    lengths: Any


def as_chain(noise: Any, option: str) -> list[Noise]:
    chain = list(noise) if isinstance(noise, list | tuple) else [noise]
    if not chain or not all(callable(item) and not isinstance(item, type) for item in chain):
        raise TypeError(
            f"`{option}` is {noise!r:.60}. Give something to call on a batch, or a list of such: "
            "`noise.Background(folder, sample_rate=..., snr_db=...)`, or `noise.Gaussian(0.1)`."
        )
    return chain


def seeded(device: torch.device, *keys: int) -> torch.Generator:
    """Every batch has a generator of its own, so there is no state to save, and none that a resume could miss."""
    generator = torch.Generator(device if device.type == "cuda" else "cpu")
    return generator.manual_seed(xxh3_64_intdigest(repr(keys).encode()))


class Target:
    """The field that gets the noise, and the lengths that go with it."""

    def __init__(self, field: Any, lengths: Any) -> None:
        if not (field is None or _is_path(field)):
            raise TypeError(f"`field` is {field!r:.60}. Give a key or an index into the batch, or a tuple of them.")
        if not (lengths is None or _is_path(lengths) or callable(lengths)):
            raise TypeError(f"`lengths` is {lengths!r:.60}. Give their key or index in the batch, or a function of it.")
        self.field, self.lengths = field, lengths
        self._has_tried_lengths = False

    def apply(
        self, chain: Sequence[Noise], batch: Any, device: torch.device, generator: torch.Generator, p: float = 1.0
    ) -> Change | None:
        """None if no example was drawn."""
        path, is_audio = path_in(batch, self.field), isinstance(chain[0], AudioNoise)
        whole, lengths = read(batch, path, "field"), self._lengths(batch, is_audio=is_audio)
        if is_audio and lengths is not None and isinstance(whole, Tensor) and not self._has_tried_lengths:
            _refuse_other_lengths(whole, lengths)
            self._has_tried_lengths = True
        whole = whole.to(device, non_blocking=device.type == "cuda") if isinstance(whole, Tensor) else whole
        rows = None
        if p < 1:
            draws = torch.rand(len(whole), generator=generator, device=generator.device)
            if not (rows := (draws < p).nonzero()[:, 0].tolist()):
                return None
        before = after = _picked(whole, rows)
        lengths = None if lengths is None else _picked(lengths, rows)
        for noise in chain:
            after = self._call(noise, after, device, generator, lengths)
        if not shape(after) or len(after) != len(before) or (rows is not None and shape(after) != shape(before)):
            raise ValueError(
                f"The noise turned {shape(before)} into {shape(after) or type(after).__name__}. It must return the "
                "examples that it was given, and with `p` below 1 in the same shape."
            )
        return Change(
            replaced(batch, path, after if rows is None else _merged(whole, rows, after)), before, after, lengths
        )

    def _lengths(self, batch: Any, *, is_audio: bool) -> Any:
        if self.lengths is None and is_audio:
            return usual_lengths(batch)
        if self.lengths is None or self.lengths is False:
            return None
        return self.lengths(batch) if callable(self.lengths) else read(batch, path_in(batch, self.lengths), "lengths")

    def _call(self, noise: Noise, values: Any, device: torch.device, generator: torch.Generator, lengths: Any) -> Any:
        if isinstance(noise, OurNoise):
            return noise(values, generator=generator, lengths=lengths)
        if isinstance(noise, nn.Module):
            noise.to(device)
        takes = parameters_of(noise.forward if isinstance(noise, nn.Module) else noise)
        options = {"generator": generator, "lengths": lengths}
        # It may work in place, and draw from the global generators, which training must find as it left them.
        seed = int(torch.randint(2**32, (), generator=generator, device=generator.device))
        with undisturbed(device=device, seed=seed):
            own = values.clone() if isinstance(values, Tensor) else copy.deepcopy(values)
            return noise(own, **{name: value for name, value in options.items() if name in takes})


def _refuse_other_lengths(audio: Tensor, lengths: Any) -> None:
    """Labels, or the lengths of transcripts, would pass for lengths and leave nearly all the audio clean."""
    rows, size = len(audio), audio.shape[-1]
    counts = checked_lengths(lengths, rows, size)
    power = audio.float().reshape(rows, -1, size).square().sum(1)
    if (power * is_data(counts, size, audio.device)).sum() < 0.1 * power.sum():
        raise ValueError(
            f"The lengths, {counts[:4].tolist()} and so on, end before most of the sound in {size:,} samples. Point "
            "`lengths` at those of the audio, or give `lengths=False` if there is no padding."
        )


def _is_path(item: Any) -> bool:
    return all(isinstance(key, str | int) for key in (item if isinstance(item, list | tuple) else [item]))


def _picked(values: Any, rows: list[int] | None) -> Any:
    if rows is None:
        return values
    return values[rows] if isinstance(values, Tensor | np.ndarray) else type(values)(values[row] for row in rows)


def _merged(whole: Any, rows: list[int], part: Any) -> Any:
    if isinstance(whole, Tensor):
        if part.is_floating_point() and not whole.is_floating_point():
            raise ValueError("The noise turns integers into floats, so with `p` below 1 the examples would not match.")
        return whole.index_copy(0, torch.tensor(rows, device=whole.device), part.to(whole.dtype))
    merged = whole.copy() if isinstance(whole, np.ndarray) else list(whole)
    for row, value in zip(rows, part, strict=True):
        merged[row] = value
    return tuple(merged) if isinstance(whole, tuple) else merged
