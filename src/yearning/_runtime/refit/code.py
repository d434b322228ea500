"""The user's own code on a module or a callback: what it reaches, and a hash that changes when it does."""

import inspect
from collections.abc import Callable, Container, Iterator
from types import CodeType
from typing import Any

from torch import nn
from xxhash import xxh3_64_hexdigest

_LIBRARIES = ("builtins", "abc", "typing", "torch", "lightning", "pytorch_lightning", "lightning_fabric", "yearning")


def is_library(item: Any) -> bool:
    return (getattr(item, "__module__", None) or "").partition(".")[0] in _LIBRARIES


def own_methods(instance: object) -> dict[str, Any]:
    """By name, the functions that the user wrote: in the classes, or set on the instance, as in a `LambdaCallback`."""
    homes = [vars(kind) for kind in type(instance).__mro__[::-1] if not is_library(kind)]
    members = {name: member for home in [*homes, getattr(instance, "__dict__", {})] for name, member in home.items()}
    functions = {name: getattr(member, "__func__", member) for name, member in members.items()}
    # Python makes a function of a class's annotations.
    return {name: item for name, item in functions.items() if _is_users(item) and name != "__annotate_func__"}


def mentions(function: Any) -> set[str]:
    """The globals and attributes that a function names."""
    return {name for code in codes_of(function) for name in code.co_names}


def all_mentions(owner: object) -> set[str]:
    return {name for method in own_methods(owner).values() for name in mentions(method)}


def reached(
    owner: object, methods: Container[str], named_by: Callable[[Any], set[str]] = mentions
) -> Iterator[tuple[str, Any]]:
    """These methods, and the user's methods, functions and helper objects that they name, each with its name."""
    waiting = [(owner, name, method) for name, method in own_methods(owner).items() if name in methods]
    seen: set[Any] = set()
    while waiting:
        owner, name, function = waiting.pop()
        if function in seen:
            continue
        seen.add(function)
        yield name, function
        names, scope = named_by(function), inspect.unwrap(function).__globals__ | own_methods(owner)
        for called in sorted(names):
            item = getattr(owner, "__dict__", {}).get(called, scope.get(called))
            if _is_users(item):
                waiting.append((owner, called, item))
            elif not (inspect.isclass(item) or isinstance(item, nn.Module)):
                waiting += [(item, key, own) for key, own in own_methods(item).items() if key in {*names, "__call__"}]


def code_hash(function: Any) -> str:
    """Comments and line numbers don't count. The numbers that it reads from globals do."""
    parts: list[Any] = [
        (code.co_code, code.co_names, [_constant(item) for item in code.co_consts]) for code in codes_of(function)
    ]
    scope = inspect.unwrap(function).__globals__
    parts += [scope[name] for name in sorted(mentions(function)) if isinstance(scope.get(name), int | float)]
    return xxh3_64_hexdigest(repr(parts).encode())


def codes_of(function: Any) -> Iterator[CodeType]:
    """Its code, and that of the functions and comprehensions inside it."""
    waiting = [inspect.unwrap(function).__code__]
    while waiting:
        yield (code := waiting.pop())
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _is_users(item: Any) -> bool:
    return inspect.isfunction(item) and inspect.isfunction(inspect.unwrap(item)) and not is_library(item)


def _constant(item: Any) -> Any:
    return None if isinstance(item, CodeType) else sorted(map(repr, item)) if isinstance(item, frozenset) else item
