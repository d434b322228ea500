"""`Scorecard`: one number that says which model is best."""

import difflib
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from torch.nn.parameter import is_lazy

from yearning._runtime import footprint, scalars
from yearning._runtime.footprint import LATENCY, PARAMETERS, SIZE
from yearning._runtime.kinds import callbacks_of, overrides
from yearning._runtime.options import Options
from yearning._runtime.wrapping import wrapping
from yearning.analysis.estimate import Estimate
from yearning.analysis.scoring.criteria import Criteria
from yearning.analysis.scoring.result import Card, Verdict
from yearning.callbacks._tracker import Tracker
from yearning.report import files
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board

_MEASURED = (LATENCY, SIZE, PARAMETERS)
_LATE = (
    "The Scorecard has a metric of the training epoch, which is out of date whenever validation is not at the end of "
    "every epoch. Log it in validation, or validate once an epoch."
)


class Scorecard(Tracker[Card]):
    """Logs `yearning/score`: the metric to optimize while every limit is met, and something worse than any otherwise.

    `ModelCheckpoint(monitor=card.monitor, mode=card.mode)` then keeps the best model that is good enough.

    Args:
        maximize, minimize: the name of the one metric to optimize.
        satisfice: limits by metric, such as `{"latency_ms": "<= 100", "val_recall": ">= 0.9"}`. A metric is anything
            that is logged; or `latency_ms`, `size_mb` or `parameters`, which it measures itself.
        infer: `(module, batch) -> anything`, the call to time on a batch of one. Default: the step, up to its loss.
        dev: the examples to time it on. Default: the Trainer's validation data.
        name: tells this callback's scalar and files from those of another of its kind.
        verbose: whether to print the result at the end.
    """

    _stem = "scorecard"
    _kind = Card

    def __init__(
        self,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        satisfice: Mapping[str, Any] | None = None,
        infer: Callable[[Any, Any], Any] | None = None,
        dev: Any = None,
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(Options(), name=name, verbose=verbose)
        self._criteria = Criteria.of(maximize, minimize, satisfice)
        self._stopwatch = footprint.Stopwatch(infer, dev)
        self._validated_at: int | None = None
        self._has_late_metrics = False  # logged by the training epoch, after its validation

    @property
    def monitor(self) -> str:
        """The name of its scalar."""
        return f"{self._prefix if self._is_placed else 'yearning'}/score"

    @property
    def mode(self) -> str:
        return "max" if self._criteria.maximize else "min"

    def on_sanity_check_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Catch a misspelt name before training. Any other may yet be logged by the training step."""
        logged = list(trainer.callback_metrics)
        for name in self._missing(trainer):
            is_for_validation = name.startswith("val") and any(other.startswith("val") for other in logged)
            if not name.startswith(("yearning", "train")) and (
                is_for_validation or difflib.get_close_matches(name, [*logged, *_MEASURED], cutoff=0.8)
            ):
                raise ValueError(
                    f"{self._unknown(name, trainer)} If the sanity check skips it, set `num_sanity_val_steps=0`."
                )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if any(name == self.monitor and mode != self.mode for name, mode in scalars.monitors(trainer)):
            raise ValueError(
                f"Whatever monitors {self.monitor} must have `mode={self.mode!r}`, or it would go by the worst model."
            )
        is_monitored = any(name == self.monitor for name, _ in scalars.monitors(trainer))
        if is_monitored and any(old.criteria != self._criteria for old in self._history):
            raise ValueError(
                "The checkpoint's Scorecard had other metrics or limits, and its best score would stand. Give this one "
                "a `name=`, and monitor its `.monitor`."
            )
        # The score needs all that validation logs, so it comes in the very hook where EarlyStopping looks.
        listed = callbacks_of(trainer)
        early = [item for item in listed[: listed.index(self)] if getattr(item, "monitor", None) == self.monitor]
        trainer.callbacks = [  # type: ignore[attr-defined]
            moved for item in listed if item not in early for moved in ([item, *early] if item is self else [item])
        ]
        if not any(map(is_lazy, pl_module.parameters())):
            self._measured(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        if self._validated_at is None and self._runtime.stage == "fit":
            self._has_late_metrics |= bool(self._runtime.ranks.from_first(lambda: self._missing(trainer)))
        self._validated_at = trainer.global_step
        if self._has_late_metrics:  # they would be those of the epoch before
            scalars.keep_monitors_running(trainer, self.monitor)
        else:
            self._score(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if not overrides(pl_module, "on_train_epoch_end"):
            self._end_epoch(trainer)
            return

        def after_the_modules(hook: Callable[[], None]) -> None:
            """The module's hook, which may log, comes after ours and before the monitors'."""
            undo.close()
            hook()
            self._end_epoch(trainer)

        undo = ExitStack()
        undo.enter_context(wrapping(pl_module, "on_train_epoch_end", after_the_modules))

    def _end_epoch(self, trainer: Trainer) -> None:
        logged = [name for name in self._criteria.metrics if name not in _MEASURED and not name.startswith("yearning/")]
        if self._validated_at is None:
            self._has_late_metrics |= self._runtime.ranks.from_first(
                lambda: bool(set(logged) & set(trainer.callback_metrics))
            )
        is_validated = self._validated_at == trainer.global_step or not trainer.enable_validation
        is_once_an_epoch = trainer.check_val_every_n_epoch == 1 and trainer.val_check_interval == 1.0
        is_overdue = self._validated_at is not None and self._runtime.ranks.from_first(lambda: self._missing(trainer))
        if self._has_late_metrics and trainer.enable_validation and not (is_once_an_epoch or is_overdue):
            self._refuse(trainer, _LATE)
        elif is_validated or is_overdue or (not logged and _is_ending(trainer)):
            self._score(trainer)
        elif not self._history or _is_ending(trainer):  # weights that were not validated must not get an earlier score
            scalars.keep_monitors_running(trainer, self.monitor)

    def _refuse(self, trainer: Trainer, reason: str) -> None:
        scalars.keep_monitors_running(trainer, self.monitor)
        if self._runtime.stage != "fit" or not (self._history or _is_ending(trainer)):
            raise ValueError(reason)
        warnings.warn(f"yearning has no score: {reason}", stacklevel=1)  # stopping now would cost the run

    def _missing(self, trainer: Trainer) -> list[str]:
        return [name for name in self._criteria.metrics if name not in (*trainer.callback_metrics, *_MEASURED)]

    def _unknown(self, name: str, trainer: Trainer) -> str:
        logged = ", ".join(sorted(set(trainer.callback_metrics) - {self.monitor})) or "nothing"
        return (
            f"The Scorecard needs {name!r}, but what is logged is: {logged}. It measures {', '.join(_MEASURED)} itself."
        )

    def _measured(self, trainer: Trainer) -> dict[str, Estimate]:
        measured = footprint.size_of(trainer.lightning_module)
        if LATENCY in self._criteria.metrics and LATENCY not in trainer.callback_metrics:
            others = [
                item.options for item in callbacks_of(trainer) if isinstance(getattr(item, "options", None), Options)
            ]
            measured[LATENCY] = self._stopwatch.latency(
                trainer, self._runtime.catalog, self.options.completed_by(others)
            )
        return measured

    def _score(self, trainer: Trainer) -> None:
        ranks, criteria = self._runtime.ranks, self._criteria
        if missing := ranks.from_first(lambda: self._missing(trainer)):
            self._refuse(trainer, self._unknown(missing[0], trainer))
            return
        with reporting("score the model"):
            logged = trainer.callback_metrics
            shares = ranks.gather(lambda: {name: float(logged[name]) for name in criteria.metrics if name in logged})
            values = {
                name: Estimate(float(np.mean([share[name] for share in shares if name in share]))) for name in shares[0]
            }
            values = {**dict.fromkeys(criteria.metrics, Estimate(math.nan)), **self._measured(trainer), **values}
            self._keep(self._card(values))

    def _card(self, values: dict[str, Estimate]) -> Card:
        criteria, numbers = self._criteria, {name: item.value for name, item in values.items()}
        has_diverged = not math.isfinite(numbers[criteria.metric]) or footprint.has_diverged(
            self._runtime.trainer.lightning_module
        )
        verdict: Verdict = "diverged" if has_diverged else "not_met" if criteria.unmet(numbers) else "met"
        notes = [
            f"The limit on {limit.metric} is within the noise of timing, so another run may judge it otherwise."
            for limit in criteria.limits
            if limit.metric == LATENCY
            and limit.holds(0.8 * values[LATENCY].bounds[0]) != limit.holds(1.25 * values[LATENCY].bounds[1])
        ]
        if self._runtime.catalog.is_trial_run:
            verdict, notes = "withheld", ["`fast_dev_run` evaluates only a few batches."]
        return Card(verdict, criteria, values, criteria.score(numbers, has_diverged=has_diverged), tuple(notes))

    def _keep(self, card: Card) -> None:
        trainer, is_fit = self._runtime.trainer, self._runtime.stage == "fit"
        earlier = (
            self._history.pop() if is_fit and self._history and self._history[-1].step == trainer.global_step else None
        )
        card = self._publish(card)
        self._result = card.among([old for old in self._history if old.criteria == card.criteria]) if is_fit else card
        (scalars.offer_to_monitors if earlier and earlier.score == card.score else scalars.log)(
            trainer, self._scalars(card)
        )

    def _new_client(self, stage: str) -> None:
        return None

    def _scalars(self, result: Card) -> dict[str, float]:
        return {self.monitor: result.score}

    def _start(self, *, afresh: bool) -> None:
        super()._start(afresh=afresh)
        self._validated_at, self._has_late_metrics = None, False

    def _save(self, folder: Path, board: Board) -> None:
        files.write_document(folder / f"{self._staged(folder)}.json", self._state())
        board.add_text(f"{self._prefix}/scorecard", str(self._result))


def _is_ending(trainer: Trainer) -> bool:
    is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return trainer.should_stop or is_last_epoch or trainer.global_step == trainer.max_steps
