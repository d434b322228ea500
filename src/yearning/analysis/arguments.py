"""Checks of plain arguments."""

from numbers import Integral
from typing import Any


def sample_size(value: Any, name: str, *, least: int = 1) -> int | None:
    """None for "all"."""
    if isinstance(value, str) and value == "all":
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` is {value!r}. Give a count of {least} or more, or 'all'.")
    return int(value)


def check_count(value: Any, name: str, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` is {value!r}. Give a whole number, {least} or more.")
