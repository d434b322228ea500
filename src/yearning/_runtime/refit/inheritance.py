"""Which of the user's callbacks a refit takes over, and what else it can do without."""

import dis
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime.intervention import Intervention
from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.lightning_private import forget_checkpoints
from yearning._runtime.refit.code import all_mentions, codes_of, is_library, mentions, reached
from yearning._runtime.refit.writers import hooks_of_a_fit
from yearning._runtime.scalars import monitors

_TUNERS = ("LearningRateFinder", "BatchSizeFinder")
# These only save, report or watch the clock.
_LEFT_BEHIND = (
    *("Checkpoint", "BasePredictionWriter", "SaveConfigCallback", "ProgressBar", "ModelSummary", "Timer"),
    *("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor", *_TUNERS),
)
_BLIND_TO_LOGS = (
    *("WeightAveraging", "StochasticWeightAveraging", "GradientAccumulationScheduler", "ModelPruning"),
    "BaseFinetuning",
)
_READING_CHECKPOINTS = {"checkpoint_callback", "checkpoint_callbacks", "best_model_path", "best_model_score"}
_READING_LOGS = {"callback_metrics", "logged_metrics", "progress_bar_metrics", "should_stop"}
_KEEPING_STATE = {"append", "extend", "add", "add_", "copy_", "setdefault", "step"}
_STORING = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL")


def inherited(module: LightningModule, callbacks: Sequence[Any]) -> list[Any]:
    """Those that may change training. One that only observes does so through a scalar that something monitors."""
    reads_checkpoints = any(all_mentions(owner) & _READING_CHECKPOINTS for owner in (module, *callbacks))

    def is_needed(callback: Any) -> bool:
        if is_kind(callback, "ModelCheckpoint"):  # a recipe may go back to its best weights
            return reads_checkpoints or "load_state_dict" in all_mentions(callback)
        is_ours = only_observes(callback) or isinstance(callback, Intervention)
        return is_ours or not is_kind(callback, "Observer", *_LEFT_BEHIND)

    return list(filter(is_needed, callbacks))


def only_observes(callback: Any) -> bool:
    """It logs all through a fit, and changes nothing."""
    return is_kind(callback, "Tracker")


def start_afresh(callbacks: Iterable[Any], scratch: str) -> None:
    """For copies of callbacks, which may have served an earlier fit."""
    for number, callback in enumerate(callbacks):
        if is_kind(callback, "EarlyStopping"):
            callback.wait_count = callback.stopped_epoch = 0
            callback.best_score = torch.tensor(torch.inf if callback.mode == "min" else -torch.inf)
        elif is_kind(callback, "ModelCheckpoint"):
            forget_checkpoints(callback)
            callback.dirpath = f"{scratch}/checkpoints_{number}"


def refuse_tuners(callbacks: Iterable[Any]) -> None:
    if tuner := next((item for item in callbacks if is_kind(item, *_TUNERS)), None):
        raise ValueError(
            f"{type(tuner).__name__} would give each fit a recipe of its own. Run Lightning's `Tuner` first, "
            "then fit without this callback."
        )


def is_monitoring_us(trainer: Trainer) -> bool:
    reads_logs = any(all_mentions(item) & _READING_LOGS for item in (trainer.lightning_module, *callbacks_of(trainer)))
    return reads_logs or any(name.startswith("yearning") for name, _ in monitors(trainer))


def needs_validation(trainer: Trainer) -> bool:
    """False only for plain steps with no hooks, whose training can't depend on validating or logging."""
    module = trainer.lightning_module
    others = [item for item in callbacks_of(trainer) if not type(item).__module__.startswith("yearning.")]
    return bool(
        any(not (is_kind(item, *_BLIND_TO_LOGS) and is_library(type(item))) for item in others)
        or monitors(trainer)
        or is_monitoring_us(trainer)
        or any(name.startswith("on_") and "batch_transfer" not in name for name in hooks_of_a_fit(module))
        or any(_keeps_state(function) for _, function in reached(module, ["validation_step"]))
        or any(map(_grows_until_logged, module.modules()))
    )


def _keeps_state(function: Any) -> bool:
    steps = (step for code in codes_of(function) for step in dis.get_instructions(code))
    return bool(mentions(function) & _KEEPING_STATE) or any(step.opname in _STORING for step in steps)


def _grows_until_logged(part: object) -> bool:
    return isinstance(part, Metric) and any(isinstance(state, list) for state in part.metric_state.values())
