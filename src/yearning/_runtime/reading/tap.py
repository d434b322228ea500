"""Taking the predictions and targets out of the loss call in the user's own step."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchmetrics import Metric

from yearning._runtime.isolation import StopStep
from yearning._runtime.reading.losses import Function, operands
from yearning._runtime.reading.trace import Call

Receiver = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Site:
    """Where in a step the loss is called: the n-th call of a function after some module returns."""

    function: Function
    is_swapped: bool
    trigger: nn.Module | None  # None: count from the start of the step
    number: int

    @staticmethod
    def of(call: Call) -> list[Site]:
        """The quick way to the call, then one that does not depend on which modules run."""
        sites = [Site(call.function, call.is_swapped, None, call.number)]
        if call.after is not None:
            sites.insert(0, Site(call.function, call.is_swapped, call.after.module, call.number_after))
        return sites


class Tap(TorchFunctionMode):
    """Listens to torch only from the network's last layer on.

    Listening throughout would slow every operation, and turn off `nn.TransformerEncoder`'s fast path.
    """

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site
        self._receiver: Receiver | None = None
        self._is_listening = False
        self._listening = ExitStack()
        self._to_skip = 0

    @contextmanager
    def installed(self, *, leave_before: list[nn.Module] | None = None) -> Iterator[Tap]:
        """`leave_before`: modules that may run after the loss, and should not be listened to."""
        with ExitStack() as hooks:
            if self._site.trigger is not None:
                hooks.enter_context(self._site.trigger.register_forward_hook(self._listen))
            for module in leave_before or ():
                hooks.enter_context(module.register_forward_pre_hook(self._leave_if_served))
            yield self

    def run(self, step: Callable[[], Any], receiver: Receiver) -> tuple[Any, bool]:
        """Run a step; return its result and whether it called the loss. `receiver` may raise `StopStep`."""
        self._receiver, self._to_skip, result = receiver, self._site.number, None
        try:
            if self._site.trigger is None:
                self._listen()
            result = step()
        except StopStep:
            pass
        finally:
            was_served, self._receiver = self._receiver is None, None
            self._leave_if_served()
        return result, was_served

    def __torch_function__(
        self, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is self._site.function and self._receiver is not None:
            self._to_skip -= 1
            if self._to_skip < 0 and (pair := operands(func, args, kwargs or {})) is not None:
                receiver, self._receiver = self._receiver, None
                receiver(*(pair[::-1] if self._site.is_swapped else pair))
        return func(*args, **kwargs) if kwargs else func(*args)

    def _listen(self, *_: Any) -> None:
        if self._receiver is not None and not self._is_listening:
            self._is_listening = True
            self._listening.enter_context(self)

    def _leave_if_served(self, *_: Any) -> None:
        if self._is_listening and self._receiver is None:
            self._is_listening = False
            self._listening.close()


def sensitive_to_listening(root: nn.Module) -> list[nn.Module]:
    """Modules that would compute differently, or much more slowly, while a tap listens."""
    return [module for module in root.modules() if isinstance(module, Metric | nn.TransformerEncoder)]
