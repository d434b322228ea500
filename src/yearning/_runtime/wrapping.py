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
        self._call = self.method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def use(self, arounds: list[Around]) -> None:
        self.arounds, self._call = arounds, self.method
        for around in reversed(arounds):
            self._call = partial(around, self._call)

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
    wrapper.use([*wrapper.arounds, around])
    try:
        yield
    finally:
        wrapper.use([other for other in wrapper.arounds if other is not around])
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
