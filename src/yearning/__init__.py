"""PyTorch Lightning callbacks that tell you why your model falls short and what to do next."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yearning.analysis.curves.forecast import forecast
    from yearning.analysis.curves.result import Curve
    from yearning.analysis.decomposition.function import decompose
    from yearning.analysis.decomposition.result import Decomposition
    from yearning.analysis.estimate import Estimate
    from yearning.analysis.splitting import hold_out
    from yearning.callbacks.error_decomposition import ErrorDecomposition
    from yearning.callbacks.learning_curve import LearningCurve
    from yearning.sweeps.learning_curve import learning_curve

__all__ = [
    "Curve",
    "Decomposition",
    "ErrorDecomposition",
    "Estimate",
    "LearningCurve",
    "decompose",
    "forecast",
    "hold_out",
    "learning_curve",
]

# Loaded on first use, so that the command line answers without importing torch.
_HOMES = {
    "Curve": "analysis.curves.result",
    "Decomposition": "analysis.decomposition.result",
    "ErrorDecomposition": "callbacks.error_decomposition",
    "Estimate": "analysis.estimate",
    "LearningCurve": "callbacks.learning_curve",
    "decompose": "analysis.decomposition.function",
    "forecast": "analysis.curves.forecast",
    "hold_out": "analysis.splitting",
    "learning_curve": "sweeps.learning_curve",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'yearning' has no attribute {name!r}")
    return getattr(import_module(f"yearning.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
