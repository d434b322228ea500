"""What a refit takes over from the user's Trainer, what it can do without, and what would be unsafe to repeat."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.refit.code import is_library, mentions, own_methods
from yearning._runtime.runtime import Follower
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
_READING_LOGS = {"callback_metrics", "logged_metrics", "progress_bar_metrics", "should_stop"}
_WRITERS = {"save_pretrained", "save_file", "save_model", "to_onnx", "to_torchscript", "best_model_path"}
_GUARDS = {"is_global_zero"}
_HOOKS_OF_A_FIT = ("on_", "training_step", "validation_step", "setup", "teardown", "optimizer_step")
_HOOKS_OUTSIDE_A_FIT = ("on_test", "on_predict", "on_save_checkpoint", "on_load_checkpoint")


def inherited(callbacks: Iterable[Any]) -> list[Any]:
    """Those that may change training. One of ours does so only through a scalar that something monitors."""
    return [
        item
        for item in callbacks
        if not is_kind(item, *_LEFT_BEHIND) and (isinstance(item, Follower) or not is_kind(item, "Observer"))
    ]


def refuse_tuners(callbacks: Iterable[Any]) -> None:
    if tuner := next((item for item in callbacks if is_kind(item, *_TUNERS)), None):
        raise ValueError(
            f"{type(tuner).__name__} would give each fit a recipe of its own. Run Lightning's `Tuner` first, "
            "then fit without this callback."
        )


def refuse_writers(module: LightningModule, callbacks: Iterable[Any]) -> None:
    """A hook that saves the model would overwrite the user's file with a model trained on less."""
    for owner in (module, *callbacks):
        if found := next(_unguarded_writes(owner), None):
            way_out = "" if owner is module else ", or leave it out of the refits with `callbacks=[...]`"
            raise ValueError(
                f"{type(owner).__name__}.{found[0]} uses `{found[1]}`, so the smaller fits could overwrite or load the "
                f"main fit's files. Put that under `if trainer.is_global_zero:`, which is false for them{way_out}."
            )


def is_monitoring_us(trainer: Trainer) -> bool:
    reads_logs = any(_mentioned(owner) & _READING_LOGS for owner in (trainer.lightning_module, *callbacks_of(trainer)))
    return reads_logs or any(name.startswith("yearning") for name, _ in monitors(trainer))


def needs_validation(trainer: Trainer) -> bool:
    """False only if validating and logging surely can't affect training. They are half of a small model's time."""
    module = trainer.lightning_module
    others = [item for item in callbacks_of(trainer) if not is_kind(item, "Observer", "_Attendant")]
    methods = own_methods(module)
    hooks = [name for name in methods if name.startswith("on_") and not name.startswith(_HOOKS_OUTSIDE_A_FIT)]
    validation = dis.get_instructions(inspect.unwrap(methods.get("validation_step", lambda: None)))
    return bool(
        any(not (is_kind(item, *_BLIND_TO_LOGS) and is_library(type(item))) for item in others)
        or monitors(trainer)
        or is_monitoring_us(trainer)
        or any("batch_transfer" not in name for name in hooks)
        or any(step.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL") for step in validation)
        or any(map(_grows_until_logged, module.modules()))
    )


def _grows_until_logged(part: object) -> bool:
    return isinstance(part, Metric) and any(isinstance(state, list) for state in part.metric_state.values())


def _mentioned(owner: object) -> set[str]:
    return {name for method in own_methods(owner).values() for name in mentions(method)}


def _unguarded_writes(owner: object) -> Iterator[tuple[str, str]]:
    """(method, what it calls), for the hooks of a fit and the helpers that they reach."""
    methods = own_methods(owner)
    waiting = [name for name in methods if name.startswith(_HOOKS_OF_A_FIT)]
    seen = {name for name in methods if name.startswith(_HOOKS_OUTSIDE_A_FIT)}
    functions = {name: methods[name] for name in waiting}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        function, names = functions[name], mentions(functions[name])
        if names & _GUARDS or _is_for_rank_zero(function):
            continue
        yield from ((name, call) for call in sorted(names & _WRITERS))
        if {"torch", "save"} <= names:
            yield name, "torch.save"
        scope = inspect.unwrap(function).__globals__
        for called in names:
            helper = methods.get(called, scope.get(called))
            if inspect.isfunction(helper) and not is_library(helper):
                functions.setdefault(called, helper)
                waiting.append(called)


def _is_for_rank_zero(function: Any) -> bool:
    return "rank_zero_only" in function.__code__.co_qualname
