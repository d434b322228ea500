"""An observer that measures all through a fit, and keeps a history."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from yearning._runtime import scalars
from yearning._runtime.options import Options
from yearning._runtime.runtime import Follower
from yearning.analysis.result import OTHER_WEIGHTS, STALE
from yearning.callbacks._observer import Observer


class Tracker[Kind: Any](Observer):  # a `Kind` of result has `notes`, `epoch` and `step`
    _kind: type[Kind]

    def __init__(self, options: Options, *, name: str | None, verbose: bool) -> None:
        super().__init__(options, name=name, verbose=verbose)
        self._result: Kind | None = None
        self._history: list[Kind] = []

    @property
    def result(self) -> Kind | None:
        """The latest measurement, or None before the first."""
        self._receive()
        return self._result

    @property
    def history(self) -> list[Kind]:
        """Every measurement of the fit, oldest first."""
        self._receive()
        return list(self._history)

    @property
    def _section(self) -> str:
        """What the names of its scalars begin with."""
        return self._prefix

    @abstractmethod
    def _scalars(self, result: Kind) -> dict[str, float]: ...

    def missed(self, error: Exception) -> None:
        scalars.keep_monitors_running(self._runtime.trainer, self._section)
        if self._result is not None and STALE not in self._result.notes:
            self._result = replace(self._result, notes=(STALE, *self._result.notes))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if self._history:  # resumed: a monitor may look before the next measurement
            last = self._history[-1]
            scalars.offer_to_monitors(trainer, self._scalars(last))
            if isinstance(self, Follower):
                self._runtime.measured_at = (last.step or 0, last.epoch or 0)

    def _publish(self, result: Kind) -> Kind:
        """Make it the latest, marked with the weights that it describes."""
        trainer = self._runtime.trainer
        if self._runtime.stage == "fit":
            result = replace(result, epoch=trainer.current_epoch, step=trainer.global_step)
            self._history.append(result)
        elif trainer.ckpt_path:
            result = replace(result, notes=(*result.notes, f"{OTHER_WEIGHTS} {Path(trainer.ckpt_path).name}."))
        self._result, self._is_news = result, True
        return result

    def _start(self, *, afresh: bool) -> None:
        if afresh:
            self._result, self._history = None, []

    def _state(self) -> dict[str, Any]:
        return {"result": self._result and self._result.to_dict(), "history": [old.to_dict() for old in self._history]}

    def _restore(self, state: dict[str, Any]) -> None:
        self._result = state["result"] and self._kind.from_dict(state["result"])
        self._history = list(map(self._kind.from_dict, state["history"]))

    def _load(self, state: dict[str, Any]) -> None:
        if not self._is_looking_back:
            self._restore(state)

    @property
    def _is_looking_back(self) -> bool:
        """Testing an earlier checkpoint of this fit must not cut its history short."""
        return bool(self._history) and hasattr(self, "_runtime") and self._runtime.stage != "fit"
