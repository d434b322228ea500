"""Failing without harm."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """A full disk or a broken logger must not end the user's run."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"yearning could not {action}: {type(error).__name__}: {error}", stacklevel=1)
