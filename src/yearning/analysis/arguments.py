"""Checks of plain arguments."""

from numbers import Integral
from typing import Any


def check_count(value: Any, name: str, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` is {value!r}. Give a whole number, {least} or more.")
