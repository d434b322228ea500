"""Standing in for a public method of one Trainer's strategy, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

Around = Callable[..., Any]  # takes the method, and then its arguments


class _Wrapper:
    def __init__(self, owner: object, name: str) -> None:
        self.method, self.was_on_the_instance = getattr(owner, name), name in vars(owner)
        self.arounds: list[Around] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self.method
        for around in reversed(self.arounds):
            call = partial(around, call)
        return call(*args, **kwargs)

    def remove_from(self, owner: object, name: str) -> None:
        if self.was_on_the_instance:
            vars(owner)[name] = self.method
        else:
            del vars(owner)[name]


@contextmanager
def wrapping(owner: object, name: str, around: Around) -> Iterator[None]:
    """Of several on one method, the earliest runs first. They may end in any order."""
    found = vars(owner).get(name)
    wrapper = vars(owner)[name] = found if isinstance(found, _Wrapper) else _Wrapper(owner, name)
    wrapper.arounds.append(around)
    try:
        yield
    finally:
        wrapper.arounds.remove(around)
        if not wrapper.arounds and vars(owner).get(name) is wrapper:
            wrapper.remove_from(owner, name)


def unwrapped(owner: object, name: str) -> Any:
    method = getattr(owner, name)
    return method.method if isinstance(method, _Wrapper) else method


def strip(copied: object) -> None:
    """Take the wrappers off a shallow copy. They would call the original."""
    for name, item in list(vars(copied).items()):
        if isinstance(item, _Wrapper):
            item.remove_from(copied, name)
