"""Evaluating a small model on many batches at once, when that is seen to change nothing."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from yearning._runtime.data.batches import Batch
from yearning._runtime.data.split import Split
from yearning._runtime.kinds import is_kind
from yearning._runtime.pooling import is_slow_pooling
from yearning._runtime.reading.reader import Pair

_MOST_BYTES = 8 * 2**20  # of everything computed for a joined batch; beyond the CPU's cache there is no gain
_MOST_ROWS = 2_048


class Joiner:
    def __init__(self, module: nn.Module, read_a_batch: Callable[[], Pair], rows: int) -> None:
        with _ByteCounter() as counter:
            predictions, _ = read_a_batch()
        is_hidden = any(is_kind(part, "ScriptModule") for part in module.modules())
        # Half precision rounds differently at another batch size, by enough to change predictions.
        is_exact = isinstance(predictions, Tensor) and not counter.saw_half_precision
        # A mode that listens to torch turns off the fast path of attention.
        self.pools_slowly = counter.saw_slow_pooling and not any(
            isinstance(part, nn.MultiheadAttention) for part in module.modules()
        )
        self._rows = min(_MOST_BYTES * rows // (counter.bytes + 1), _MOST_ROWS) if is_exact and not is_hidden else 0

    def read(self, split: Split, read: Callable[[Batch], Pair]) -> Generator[Pair]:
        """What `read` gives for this rank's share of the split."""
        if (joined := split.joined_batches(self._rows)) is not None:
            with closing(split.batches()) as batches:
                alone = read(next(batches))
            first = None
            with suppress(Exception):  # the model may take one batch size only
                first = read(next(joined))
            # Checked on every pass: an untrained model may hide that an example's output depends on its batch.
            if first is not None and all(map(_starts_with, first, alone, strict=True)):
                yield first
                yield from map(read, joined)
                return
            self._rows = 0
        with closing(split.batches()) as batches:
            yield from map(read, batches)


def _starts_with(whole: Tensor, part: Tensor) -> bool:
    head = whole[: len(part)]
    tolerance = 1e-5 * part.nan_to_num(0, 0, 0).abs().max().item() if part.is_floating_point() else 0
    return head.shape == part.shape and torch.allclose(
        head.float(), part.float(), rtol=0, atol=tolerance, equal_nan=True
    )


class _ByteCounter(TorchFunctionMode):
    bytes = 0
    saw_half_precision = saw_slow_pooling = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.saw_slow_pooling |= is_slow_pooling(func, args)
        result = func(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor):
                self.bytes += tensor.numel() * tensor.element_size()
                self.saw_half_precision |= tensor.is_floating_point() and tensor.element_size() < 4
        return result
