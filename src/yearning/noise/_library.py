"""Finding and loading the recordings that a user names."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from yearning.analysis.arrays import Array, to_numpy
from yearning.noise._recordings import AudioFile, InMemory, OnDisk, Recording

# The last few can't be read. They get an error, as passing over audio would shrink the library unnoticed.
_AUDIO = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}


def load(clips: Any, sample_rate: int, most_bytes: float) -> tuple[Recording, ...]:
    """The distinct recordings that have sound. Files are decoded now while they fit in `most_bytes`."""
    items: list[Any] = list(_items(clips))
    named = f"{clips}" if isinstance(clips, str | os.PathLike) else "`clips`"
    if not items:
        raise ValueError(f"There is no audio in {named}. Give wav, flac or ogg files, a folder of them, or tensors.")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        items = list(pool.map(lambda item: AudioFile(item, sample_rate) if isinstance(item, Path) else item, items))
        fits = np.cumsum([4 * item.frames if isinstance(item, AudioFile) else 0 for item in items]) <= most_bytes
        recordings = list(pool.map(_recording, items, range(len(items)), fits))
    distinct: dict[str, Recording] = {}
    for recording in recordings:
        if recording.first_sound is not None:
            distinct.setdefault(recording.fingerprint, recording)
    if not distinct:
        raise ValueError(f"Every clip in {named} is silent, {recordings[0].name} among them. Give recordings of noise.")
    return tuple(distinct.values())


def _items(clips: Any) -> Iterator[Path | Array]:
    if isinstance(clips, str | os.PathLike):
        yield from _audio_files(Path(clips).expanduser().absolute())
    elif hasattr(clips, "shape"):
        # More than two rows are so many clips. One or two are the channels of a clip, as audio loaders give them.
        array = to_numpy(clips)
        yield from array if array.ndim == 3 or (array.ndim == 2 and min(array.shape) > 2) else [array]
    elif isinstance(clips, Iterable):
        listed = list(clips)
        if all(isinstance(clip, str | os.PathLike) for clip in listed):
            listed.sort(key=str)  # a glob's order differs between machines
        for clip in listed:
            yield from [to_numpy(clip)] if hasattr(clip, "shape") else _items(clip)
    else:
        raise TypeError(f"`clips` holds {clips!r:.60}. Give a folder, a list of files, or tensors.")


def _audio_files(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"There is no noise file or folder at {path}.")
    found = [Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names]
    return sorted(
        file
        for file in (found if path.is_dir() else [path])
        if file.suffix.lower() in _AUDIO
        and not any(part.startswith(".") for part in (file.name, *file.relative_to(path).parts))
    )


def _recording(item: AudioFile | Array, place: int, fits: bool) -> Recording:
    if isinstance(item, AudioFile):
        return InMemory(str(item.path), item.whole()) if fits else OnDisk(item)
    if item.ndim not in (1, 2) or item.dtype.kind not in "iuf":
        raise ValueError(f"The noise clip clips[{place}] has shape {item.shape}. Give (time,) or (channels, time).")
    mono = item if item.ndim == 1 else item.mean(int(np.argmin(item.shape)))
    return InMemory(f"clips[{place}]", mono.astype(np.float32))
