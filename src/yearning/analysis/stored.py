"""Results as strict JSON data, and back."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from yearning.analysis.estimate import Estimate


def plain_fields(result: Any) -> dict[str, Any]:
    """The fields by which a dataclass is compared. Numbers that are not finite become "nan", "inf" or "-inf"."""
    return {item.name: _plain(getattr(result, item.name)) for item in fields(result) if item.compare}


def estimate(numbers: Mapping[str, Any]) -> Estimate:
    return Estimate(**{key: float(number) for key, number in numbers.items() if number is not None})


def optional_estimate(numbers: Mapping[str, Any] | None) -> Estimate | None:
    return None if numbers is None else estimate(numbers)


def estimates(data: Mapping[str, Any]) -> dict[str, Estimate]:
    return {name: estimate(numbers) for name, numbers in data.items()}


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return plain_fields(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return value.tolist()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, str | int | None) else repr(value)  # a user's own kind of sequence
