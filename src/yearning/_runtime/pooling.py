"""Max pooling on the CPU, where it can take most of a small conv net's forward pass.

Torch vectorizes it only when the channels are last in memory. A maximum is the same in any layout.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_FEWEST_CHANNELS = 6  # with fewer, the two copies cost more than is gained


def is_slow_pooling(func: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    if func is not functional.max_pool2d or not args or type(images := args[0]) is not torch.Tensor:
        return False
    return (
        images.is_cpu
        and images.is_floating_point()
        and images.ndim == 4
        and images.shape[1] >= _FEWEST_CHANNELS
        and images.is_contiguous()
    )


class QuickPooling(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not is_slow_pooling(func, args):
            return func(*args, **(kwargs or {}))
        pooled = func(args[0].contiguous(memory_format=torch.channels_last), *args[1:], **(kwargs or {}))
        return pooled.clone(memory_format=torch.contiguous_format)  # `contiguous` would keep the strides of a 1×1
