"""PyTorch Lightning callbacks that tell you why your model falls short and what to do next."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yearning.analysis.curves.forecast import forecast
    from yearning.analysis.decomposition.function import decompose
    from yearning.analysis.decomposition.result import Decomposition
    from yearning.analysis.estimate import Estimate
    from yearning.analysis.splitting import hold_out
    from yearning.callbacks.error_decomposition import ErrorDecomposition

__all__ = ["Decomposition", "ErrorDecomposition", "Estimate", "decompose", "forecast", "hold_out"]

# Loaded on first use, so that the command line answers without importing torch.
_HOMES = {
    "Decomposition": "analysis.decomposition.result",
    "ErrorDecomposition": "callbacks.error_decomposition",
    "Estimate": "analysis.estimate",
    "decompose": "analysis.decomposition.function",
    "forecast": "analysis.curves.forecast",
    "hold_out": "analysis.splitting",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'yearning' has no attribute {name!r}")
    return getattr(import_module(f"yearning.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
