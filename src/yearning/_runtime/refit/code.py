"""The user's own code on a module or a callback: what it mentions, and a hash that changes when it does."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from xxhash import xxh3_64_hexdigest

_LIBRARIES = ("builtins", "abc", "typing", "torch", "lightning", "pytorch_lightning", "lightning_fabric", "yearning")


def is_library(item: Any) -> bool:
    return (getattr(item, "__module__", None) or "").partition(".")[0] in _LIBRARIES


def own_methods(instance: object) -> dict[str, Any]:
    """By name, the functions that the user wrote: in the classes, or set on the instance, as in a `LambdaCallback`."""
    homes = [vars(kind) for kind in type(instance).__mro__[::-1] if not is_library(kind)]
    members = {name: member for home in [*homes, getattr(instance, "__dict__", {})] for name, member in home.items()}
    functions = {name: getattr(member, "__func__", member) for name, member in members.items()}
    return {name: item for name, item in functions.items() if inspect.isfunction(item) and not is_library(item)}


def mentions(function: Any) -> set[str]:
    """The globals and attributes that a function names."""
    return {name for code in _codes(inspect.unwrap(function).__code__) for name in code.co_names}


def code_hash(function: Any) -> str:
    """Comments and line numbers don't count."""
    parts = [
        (code.co_code, code.co_names, [_constant(item) for item in code.co_consts])
        for code in _codes(inspect.unwrap(function).__code__)
    ]
    return xxh3_64_hexdigest(repr(parts).encode())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _constant(item: Any) -> Any:
    return None if isinstance(item, CodeType) else sorted(map(repr, item)) if isinstance(item, frozenset) else item
