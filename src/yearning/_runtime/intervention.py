"""What the callbacks that change training share."""

from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from yearning._runtime.wrapping import Around, wrapping


class Intervention(Callback):
    """Every refit inherits it, and there it measures nothing unless something monitors its scalars."""

    _only_trains = False
    _undo: ExitStack | None = None

    def only_train(self) -> None:
        self._only_trains = True

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._unwrap()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._unwrap()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_undo": None}

    def _wrap(self, trainer: Trainer, method: str, around: Around) -> None:
        self._undo = self._undo or ExitStack()
        self._undo.enter_context(wrapping(trainer.strategy, method, around))

    def _unwrap(self) -> None:
        if self._undo is not None:
            self._undo.close()
