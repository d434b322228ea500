"""PyTorch Lightning callbacks that tell you why your model falls short and what to do next."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yearning import noise, search
    from yearning._runtime.data.checking import check_splits
    from yearning._runtime.reviewing.corrections import apply_corrections
    from yearning._runtime.weighting.explicit import weighted_mean
    from yearning.analysis.comparison.power import detectable_difference, dev_set_size
    from yearning.analysis.curves.forecast import forecast
    from yearning.analysis.curves.result import Curve
    from yearning.analysis.decomposition.function import decompose
    from yearning.analysis.decomposition.result import Decomposition
    from yearning.analysis.estimate import Estimate
    from yearning.analysis.gains.swapping import swapped
    from yearning.analysis.importance.function import importance_weights
    from yearning.analysis.labels.function import find_label_errors
    from yearning.analysis.review.tally import tally
    from yearning.analysis.slices.function import find_slices
    from yearning.analysis.splitting import hold_out
    from yearning.analysis.thresholds.function import choose_threshold
    from yearning.analysis.verification.objective import verify_objective
    from yearning.callbacks.error_analysis import ErrorAnalysis
    from yearning.callbacks.error_decomposition import ErrorDecomposition
    from yearning.callbacks.learning_curve import LearningCurve
    from yearning.callbacks.loss_weighting import LossWeighting
    from yearning.callbacks.noise_augmentation import NoiseAugmentation
    from yearning.callbacks.optimization_verification import OptimizationVerification
    from yearning.callbacks.scorecard import Scorecard
    from yearning.report.comparing import compare
    from yearning.report.loading import load
    from yearning.search.function import verify_search
    from yearning.search.stepwise import beam_search
    from yearning.sweeps.gains import ablation, ceiling_analysis
    from yearning.sweeps.learning_curve import learning_curve
    from yearning.sweeps.tune_weights import tune_weights

__all__ = [
    "Curve",
    "Decomposition",
    "ErrorAnalysis",
    "ErrorDecomposition",
    "Estimate",
    "LearningCurve",
    "LossWeighting",
    "NoiseAugmentation",
    "OptimizationVerification",
    "Scorecard",
    "ablation",
    "apply_corrections",
    "beam_search",
    "ceiling_analysis",
    "check_splits",
    "choose_threshold",
    "compare",
    "decompose",
    "detectable_difference",
    "dev_set_size",
    "find_label_errors",
    "find_slices",
    "forecast",
    "hold_out",
    "importance_weights",
    "learning_curve",
    "load",
    "noise",
    "search",
    "swapped",
    "tally",
    "tune_weights",
    "verify_objective",
    "verify_search",
    "weighted_mean",
]

# Loaded on first use, so that the command line answers without importing torch.
_HOMES = {
    "Curve": "analysis.curves.result",
    "Decomposition": "analysis.decomposition.result",
    "ErrorAnalysis": "callbacks.error_analysis",
    "ErrorDecomposition": "callbacks.error_decomposition",
    "Estimate": "analysis.estimate",
    "LearningCurve": "callbacks.learning_curve",
    "LossWeighting": "callbacks.loss_weighting",
    "NoiseAugmentation": "callbacks.noise_augmentation",
    "OptimizationVerification": "callbacks.optimization_verification",
    "Scorecard": "callbacks.scorecard",
    "ablation": "sweeps.gains",
    "apply_corrections": "_runtime.reviewing.corrections",
    "beam_search": "search.stepwise",
    "ceiling_analysis": "sweeps.gains",
    "check_splits": "_runtime.data.checking",
    "choose_threshold": "analysis.thresholds.function",
    "compare": "report.comparing",
    "decompose": "analysis.decomposition.function",
    "detectable_difference": "analysis.comparison.power",
    "dev_set_size": "analysis.comparison.power",
    "find_label_errors": "analysis.labels.function",
    "find_slices": "analysis.slices.function",
    "forecast": "analysis.curves.forecast",
    "hold_out": "analysis.splitting",
    "importance_weights": "analysis.importance.function",
    "learning_curve": "sweeps.learning_curve",
    "load": "report.loading",
    "swapped": "analysis.gains.swapping",
    "tally": "analysis.review.tally",
    "tune_weights": "sweeps.tune_weights",
    "verify_objective": "analysis.verification.objective",
    "verify_search": "search.function",
    "weighted_mean": "_runtime.weighting.explicit",
}


def __getattr__(name: str) -> object:
    if name in ("noise", "search"):
        return import_module(f"yearning.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'yearning' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"yearning.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
