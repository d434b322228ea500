"""Checks of plain arguments, and a look at those that a user's function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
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


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations are not evaluated: they may name what is imported only for a type checker."""
    try:
        return inspect.signature(function, annotation_format=Format.STRING).parameters
    except ValueError:  # a built-in, such as a dict's `get`
        return {}
