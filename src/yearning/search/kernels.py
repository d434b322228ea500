"""Running a model's linear layers on the faster of torch's two CPU libraries.

Decoding is mostly products of a few rows with large matrices. Torch gives those to its BLAS, which on some processors
takes twice as long as oneDNN does. Both compute in single precision, so results differ only by rounding.
"""

import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn

_FEWEST_WEIGHTS = 2**17
_LEAST_GAIN = 1.4


@contextmanager
def quick_linear_layers(modules: Sequence[nn.Module]) -> Iterator[None]:
    layers = {part for module in modules for part in module.modules() if _is_plain_and_large(part)}
    if torch.is_autocast_enabled("cpu") or not (layers and _is_onednn_faster()):
        layers = set()
    try:
        for layer in layers:
            vars(layer)["forward"] = partial(_forward, layer)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _is_plain_and_large(part: nn.Module) -> bool:
    if type(part) is not nn.Linear or "forward" in vars(part) or type(part.weight) is not nn.Parameter:
        return False
    return part.weight.is_cpu and part.weight.dtype == torch.float32 and part.weight.numel() >= _FEWEST_WEIGHTS


def _forward(layer: nn.Module, input: Tensor) -> Tensor:
    return _linear(input.contiguous(), layer.weight, layer.bias)


def _linear(rows: Tensor, weight: object, bias: object = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


@cache
def _is_onednn_faster() -> bool:
    rows, weight = torch.ones(32, 512), torch.ones(2048, 512)
    try:
        usual, other = (
            min(timeit.repeat(partial(linear, rows, weight), number=2, repeat=7))
            for linear in (nn.functional.linear, _linear)
        )
    except AttributeError, RuntimeError, NotImplementedError:  # this build of torch lacks it
        return False
    return usual > _LEAST_GAIN * other
