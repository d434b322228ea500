"""Undoing what a step writes to parameters, as a mean teacher's update or a max-norm constraint does."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from yearning._runtime.snapshot import saved_tensor

_WRITING_OPERATORS = ("__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


class WrittenParameters:
    """Copying every parameter for every pass would double the model's memory, so first learn which need it."""

    def __init__(self) -> None:
        self._parameters: dict[int, nn.Parameter] = {}

    @contextmanager
    def protected(self, module: nn.Module, *, learn: bool) -> Iterator[None]:
        with ExitStack() as undo:

            def save(parameter: nn.Parameter) -> None:
                if id(parameter) not in self._parameters:
                    self._parameters[id(parameter)] = parameter
                    undo.callback(saved_tensor(parameter))

            for parameter in self._parameters.values():
                undo.callback(saved_tensor(parameter))
            with _BeforeWrites(module, save) if learn else ExitStack():
                yield


class _BeforeWrites(TorchFunctionMode):
    def __init__(self, module: nn.Module, notify: Callable[[nn.Parameter], None]) -> None:
        super().__init__()
        self._notify = notify
        self._by_memory: dict[int, list[nn.Parameter]] = {}  # `.data` and views share their parameter's
        for parameter in module.parameters():
            self._by_memory.setdefault(_memory(parameter), []).append(parameter)
        self._by_memory.pop(0, None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if args and (name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))):
            for target in args[0] if isinstance(args[0], list | tuple) else args[:1]:
                for parameter in self._by_memory.get(_memory(target), ()):
                    self._notify(parameter)
        return func(*args, **(kwargs or {}))


def _memory(item: Any) -> int:
    try:
        return item.untyped_storage().data_ptr() if isinstance(item, Tensor) else 0
    except RuntimeError, NotImplementedError:  # sparse, nested and quantised tensors have no plain storage
        return 0
