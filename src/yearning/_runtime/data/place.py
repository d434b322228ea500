"""Where in a batch the inputs are."""

import copy
import dataclasses
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from torch import Tensor

from yearning._runtime.data.batches import field_of

Path = Sequence[str | int]  # keys, each into the last one's value

USUAL_NAMES = (
    *("input_values", "pixel_values", "input_ids", "audio", "waveform", "image", "text", "x", "input", "inputs"),
    *("waveforms", "images", "features"),
)
USUAL_LABELS = ("label", "labels", "target", "targets", "y")
_USUAL_LENGTHS = ("lengths", "length", "attention_mask")


def path_in(batch: Any, field: Any) -> Path:
    """`field` is the user's argument. By default: a sequence's first item, or the one that is plainly the input."""
    if field is not None:
        return [field] if isinstance(field, str | int) else field
    if isinstance(batch, list | tuple) and not isinstance(batch[0], str):
        return [0]
    if not (names := _names(batch)):
        return []
    found = [name for name in names if name in USUAL_NAMES] or [n for n in names if _is_dense(field_of(batch, n))]
    if len(found) != 1:
        raise ValueError(f"Which of the batch's fields {names} is the input? Name it with `field=`.")
    return found


def usual_lengths(batch: Any) -> Any:
    name = next((name for name in _USUAL_LENGTHS if name in _names(batch)), None)
    return name and field_of(batch, name)


def read(batch: Any, path: Path, option: str) -> Any:
    part = batch
    for key in path:
        try:
            part = field_of(part, key)
        except (LookupError, AttributeError, TypeError) as error:
            holds = _names(part) or (f"{len(part)} items" if isinstance(part, list | tuple) else "no fields")
            raise ValueError(
                f"`{option}` is {key!r}, but the batch is a {type(part).__name__} with {holds}."
            ) from error
    return part


def replaced(batch: Any, path: Path, value: Any) -> Any:
    """A new batch that shares every other part."""
    if not path:
        return value
    key: Any = path[0]
    value = replaced(field_of(batch, key), path[1:], value)
    if hasattr(batch, "_fields"):
        return batch._replace(**{key if isinstance(key, str) else batch._fields[key]: value})
    if isinstance(batch, list | tuple):
        parts = list(batch)
        parts[key] = value
        return type(batch)(parts)
    if isinstance(batch, Mapping) and not isinstance(batch, MutableMapping):
        return {**batch, key: value}
    other = copy.copy(batch)
    if hasattr(batch, "__setitem__"):
        other[key] = value
    else:
        object.__setattr__(other, key, value)
    return other


def _names(batch: Any) -> list[Any]:
    if dataclasses.is_dataclass(batch):
        return [field.name for field in dataclasses.fields(batch)]
    return list(batch.keys() if hasattr(batch, "keys") else getattr(batch, "_fields", ()))


def _is_dense(part: Any) -> bool:
    return isinstance(part, Tensor) and part.is_floating_point() and part.ndim > 1
