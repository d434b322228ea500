"""Following one run of the user's code, operation by operation, to learn where each tensor comes from."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary
from torchmetrics import Metric

from yearning._runtime.data.batches import Batch, leaves, tensors_in
from yearning._runtime.isolation import StopStep
from yearning._runtime.kinds import is_kind
from yearning._runtime.reading.losses import LOSSES, Function, operands

# A tensor's sources are the numbers of the batch's parts that it was computed from, and these marks.
Sources = frozenset[int | str]
MODEL = "model"
SQUASHED = "squashed"  # has been through a sigmoid or the like since it last met a parameter
MASKED = "masked"  # likewise, has been multiplied by zeros and ones from the batch
_LOSS = "loss"
_NOTHING: Sources = frozenset()

_SQUASHING = frozenset({"sigmoid", "expit", "softmax", "exp", "clamp", "clip", "round", "gt", "ge"})
_MASKING = frozenset({"mul", "mul_", "__getitem__", "masked_select", "masked_fill", "masked_fill_", "where"})


@dataclass(frozen=True)
class Finish:
    """A module with parameters has returned."""

    module: nn.Module
    output: Any
    is_first_time: bool


@dataclass(frozen=True, eq=False)
class Call:
    """A call to one of `LOSSES`."""

    function: Function
    predictions: Tensor
    targets: Tensor
    prediction_sources: Sources
    target_sources: Sources
    is_swapped: bool  # the step gave the targets first
    options: dict[str, Any]
    after: Finish | None
    number: int  # of earlier calls to the same function in the step
    number_after: int  # likewise, since the module of `after` first returned


class Trace(TorchFunctionMode):
    def __init__(self, module: nn.Module, batch: Batch, run: Callable[[Any], Any]) -> None:
        super().__init__()
        self.rows = batch.rows
        self.calls: list[Call] = []
        self.reported: list[Tensor] = []  # the losses that the step returned, logged or went backward on
        self.masks: list[Tensor] = []  # from the batch, applied to a loss; zero where a value is left out
        self.first_layer: nn.Module | None = None
        self.first_input: Tensor | None = None
        self.last_finish: Finish | None = None
        self.is_compiled = False
        self.result: Any = None
        self.failure: Exception | None = None
        self._sources = WeakIdKeyDictionary()
        self._counts: Counter[Function] = Counter()
        self._counts_at: dict[nn.Module, Counter[Function]] = {}
        for number, leaf in enumerate(leaves(batch.data)):
            if isinstance(leaf, Tensor):
                self._sources[leaf] = frozenset({number})
        with ExitStack() as stack:
            self._listen(module, stack)
            try:
                with self:
                    self.result = run(batch.data)
            except StopStep:
                pass
            except Exception as error:
                self.failure = error
        self._report(self.result.get("loss") if hasattr(self.result, "get") else self.result)

    def sources(self, tensor: Any) -> Sources:
        if isinstance(tensor, nn.Parameter):
            return frozenset({MODEL})
        return self._sources.get(tensor, _NOTHING) if isinstance(tensor, Tensor) else _NOTHING

    def __torch_function__(
        self, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        self.is_compiled = self.is_compiled or _is_inside_compiled_code(sys._getframe())
        inputs = list(tensors_in((args, tuple(kwargs.values()))))
        if name.endswith("_like") or name.startswith("new_"):  # these borrow only a shape or a type
            inputs = inputs[1:]
        elif name.endswith("_as") or name == "to":
            inputs = inputs[:1]
        sources = _NOTHING.union(*map(self.sources, inputs))
        if name in _MASKING and _LOSS in sources:
            self.masks += [self._kept(mask, name) for mask in inputs if self._is_mask(mask, is_scaled=True)]
        elif name in _MASKING and MODEL in sources and any(map(self._is_mask, inputs)):
            sources |= {MASKED}
        if func in LOSSES:
            if self._record(func, args, kwargs, inputs) and not LOSSES[func].by_hand:
                sources |= {_LOSS}
                self.masks += [mask for mask in tensors_in(kwargs.get("weight")) if self._is_mask(mask, is_scaled=True)]
            self._counts[func] += 1
        if name in _SQUASHING:
            sources |= {SQUASHED}
        elif any(isinstance(tensor, nn.Parameter) for tensor in inputs):
            sources -= {SQUASHED, MASKED}
        result = func(*args, **kwargs)
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            self._sources[tensor] = sources
        return result

    def _record(self, function: Function, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> bool:
        if (pair := operands(function, args, kwargs)) is None:
            return False
        first, second = self.sources(inputs[0]), self.sources(inputs[-1 if LOSSES[function].by_hand else 1])
        is_swapped = LOSSES[function].kind == "values" and MODEL in second and MODEL not in first
        if is_swapped:
            pair, first, second = (pair[1], pair[0]), second, first
        if LOSSES[function].by_hand and (MODEL not in first or MODEL in second or not second):
            return False
        after, number = self.last_finish, self._counts[function]
        number_after = number - (self._counts_at[after.module][function] if after else 0)
        predictions, targets = (tensor.clone() for tensor in pair)
        self.calls.append(
            Call(function, predictions, targets, first, second, is_swapped, kwargs, after, number, number_after)
        )
        return True

    def _is_mask(self, tensor: Tensor, *, is_scaled: bool = False) -> bool:
        sources = self.sources(tensor)
        if not batch_parts(sources) or MODEL in sources:
            return False
        return bool(((tensor == 0) | (tensor == 1)).all() or (is_scaled and (tensor == 0).any()))

    def _kept(self, mask: Tensor, operation: str) -> Tensor:
        if operation.startswith("masked_fill"):
            self._sources[kept := mask == 0] = self.sources(mask)
            return kept
        return mask

    def _listen(self, root: nn.Module, stack: ExitStack) -> None:
        def finished(module: nn.Module, inputs: Any, output: Any) -> None:
            if self.first_layer is None:
                self.first_layer, self.first_input = module, next(tensors_in(inputs), None)
            self.last_finish = Finish(module, output, module not in self._counts_at)
            self._counts_at.setdefault(module, self._counts.copy())

        def log(name: str, value: Any, *_: Any, **__: Any) -> None:
            if "loss" in name.lower():
                self._report(value)

        def log_dict(dictionary: Any, *_: Any, **__: Any) -> None:
            for name, value in dictionary.items():
                log(name, value)

        def manual_backward(loss: Tensor, *_: Any, **__: Any) -> None:
            self._report(loss)
            raise StopStep

        for module in root.modules():
            can_hook = module is not root and not (isinstance(module, Metric) or is_kind(module, "ScriptModule"))
            if can_hook and any(True for _ in module.parameters()):
                stack.enter_context(module.register_forward_hook(finished))
        for listener in (log, log_dict, manual_backward):
            stack.callback(setattr, root, listener.__name__, getattr(root, listener.__name__))
            setattr(root, listener.__name__, listener)

    def _report(self, value: Any) -> None:
        if isinstance(value, Tensor) and value.numel() == 1:
            self.reported.append(value)


def batch_parts(sources: Sources) -> set[int]:
    return {source for source in sources if isinstance(source, int)}


def _is_inside_compiled_code(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code is not Trace.__init__.__code__:
        if frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
            return True
        frame = frame.f_back
    return False
