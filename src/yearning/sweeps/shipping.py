"""Sending work to a process that isn't forked, with its arrays set apart so that the workers can share them."""

import io
import mmap
import pickle
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from yearning._runtime.kinds import is_kind

_ALIGNMENT = 64

Span = tuple[int, int]


class Parcel(NamedTuple):
    header: bytes
    arrays: list[Any]  # buffers, not copies

    @staticmethod
    def of(work: Any, *, least_shared_bytes: int = 1) -> Parcel:
        """Classes and functions of the main script or a notebook go by value, so no worker imports the script."""
        arrays: list[Any] = []

        def is_kept_inside(buffer: pickle.PickleBuffer) -> bool:
            if is_shared := buffer.raw().nbytes >= least_shared_bytes:
                arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return not is_shared

        _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=is_kept_inside).dump(work)
        return Parcel(file.getvalue(), arrays)

    def open(self) -> Any:
        return pickle.loads(self.header, buffers=self.arrays)

    def write(self, path: Path) -> list[Span]:
        spans = []
        with path.open("wb") as file:
            for part in (self.header, *self.arrays):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                spans.append((file.tell(), file.write(part)))
        return spans


def open_file(path: Path, spans: list[Span]) -> Any:
    """Mapped copy-on-write: the workers share one copy, and none sees another's changes."""
    with path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    header, *arrays = (memory[start : start + length] for start, length in spans)
    return Parcel(bytes(header), arrays).open()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        if type(item) is torch.Tensor and _is_plain(item):
            return _tensor, (item.untyped_storage(), item.dtype, item.storage_offset(), item.shape, item.stride())
        if type(item) is torch.UntypedStorage and item.device.type == "cpu":
            return _storage, (torch.empty(0, dtype=torch.uint8).set_(item).numpy(),)
        if type(item) is np.memmap and isinstance(item.base, mmap.mmap):
            order = "F" if item.flags.fnc else "C"
            return np.memmap, (item.filename, item.dtype, "c", item.offset, item.shape, order)
        if is_kind(item, "Trainer") and hasattr(item, "fit_loop"):  # reached through a collate method's DataModule
            return type(None), ()
        return super().reducer_override(item)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or vars(tensor)
    return tensor.device.type == "cpu" and tensor.layout == torch.strided and bool(tensor.numel()) and not is_special


def _storage(array: Any) -> torch.UntypedStorage:
    with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only
        return torch.from_numpy(array).untyped_storage()


def _tensor(storage: torch.UntypedStorage, dtype: torch.dtype, offset: int, shape: Any, stride: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, stride)
