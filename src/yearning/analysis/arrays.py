"""Turning what users pass (tensors, arrays, lists, Series) into checked NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def to_numpy(values: Any) -> Array:
    """Tensors may be on any device, need gradients, or be of a type that NumPy lacks."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
        return np.asarray(values.numpy())
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return np.stack([to_numpy(value) for value in values])
    return np.asarray(values)


def per_example(values: Any, name: str, length: int | None = None) -> Array:
    """One value for each example, shape (n,). A column (n, 1) is flattened."""
    array = to_numpy(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        found = f"has shape {array.shape}" if array.ndim else f"is {values!r:.40}"
        raise ValueError(f"`{name}` {found}. Give one value for each example, shape (n,).")
    if length is not None and len(array) != length:
        raise ValueError(f"`{name}` has {len(array):,} values for {length:,} examples. Give one for each.")
    return array


def distinct(values: Array) -> Array:
    """Sorted. Asking for counts makes NumPy sort; its hash table takes ten times as long on many distinct integers."""
    return np.unique(values, return_counts=True)[0]


def codes(labels: Array) -> Array:
    """Number the distinct labels from 0. Labels of mixed types, or missing ones, compare as text."""
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def checked_errors(values: Any, name: str, length: int | None = None) -> Array:
    """An error for each example: right or wrong, or how wrong."""
    errors = per_example(values, name, length)
    if not len(errors) or errors.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must hold a number for each example: 1 or True for a mistake, or its size.")
    if len(bad := np.flatnonzero(~(np.isfinite(errors) & (errors >= 0)))):
        raise ValueError(f"`{name}` is {errors[bad[0]]} at row {bad[0]:,}. Errors are finite and not negative.")
    return errors.astype(np.float64)


def checked_costs(costs: Array, name: str) -> Array:
    if costs.dtype.kind not in "biuf" or not np.isfinite(costs).all() or (costs < 0).any() or not costs.any():
        raise ValueError(f"`{name}` must be finite numbers, none negative and not all zero.")
    return costs.astype(np.float64)


def refuse_misaligned(*inputs: Any) -> None:
    """Rows and columns are matched by position, where pandas would match them by their labels."""
    for axis in ("index", "columns"):
        found = [getattr(item, axis) for item in inputs if hasattr(item, "iloc") and hasattr(item, axis)]
        for labels in found[1:]:
            is_comparable = len(labels) == len(found[0]) and (axis == "index" or set(labels) == set(found[0]))
            if is_comparable and not labels.equals(found[0]):
                raise ValueError(
                    f"The pandas inputs differ in their {axis}, but go by position here. Align them with `.loc`, or "
                    "give `.to_numpy()` if they are in the same order."
                )
