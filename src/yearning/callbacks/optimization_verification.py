"""`OptimizationVerification`: is the search at fault, or the model?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer

from yearning._runtime import scalars
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.inspection import Inspection
from yearning._runtime.isolation import on_its_device
from yearning._runtime.kinds import tokenizer_of
from yearning._runtime.options import Options
from yearning.analysis.arguments import check_count, sample_size
from yearning.analysis.verification.result import Verification
from yearning.callbacks._tracker import Tracker
from yearning.report import verification as views
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board
from yearning.search.function import Request


class OptimizationVerification(Tracker[Verification]):
    """Runs `verify_search` on a fixed sample of dev: as the model trains, when it is done, and in `trainer.validate`.

    Args:
        model: a function from the module to what `verify_search` takes, or the name of a submodule. Default: the
            module's `search_model()` method, or else its one Hugging Face model.
        tokenizer: Default: a `tokenizer` attribute of the module or the DataModule.
        generate, is_correct, quality, batch_size: as in `verify_search`.
        widths, exact: as in `verify_search`. In a fit they are used once, at its end.
        pairs: `batch -> (inputs, references)`. Default: a pair as it is, or a dict with `labels`.
        dev: a dataset or a loader. Default: the Trainer's validation data.
        dev_examples: the size of the sample, or "all".
        every_n_epochs: how often to verify during a fit.
        name: tells this callback's scalars and files from those of another of its kind.
        verbose: whether to show progress, and print the result at the end.
    """

    _stem = "verification"
    _kind = Verification
    _inspector: Inspection | None

    def __init__(
        self,
        *,
        model: Callable[[Any], Any] | str | None = None,
        tokenizer: Any = None,
        generate: Mapping[str, Any] | None = None,
        is_correct: Callable[[Any, Any], bool] | None = None,
        widths: Sequence[int] = (),
        quality: Callable[[Any, Any], float] | None = None,
        exact: bool | int = False,
        batch_size: int | None = None,
        pairs: Callable[[Any], Any] | None = None,
        dev: Any = None,
        dev_examples: int | Literal["all"] = 200,
        every_n_epochs: int = 1,
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(Options(), name=name, verbose=verbose)
        check_count(every_n_epochs, "every_n_epochs")
        self._request = Request(tokenizer, generate, is_correct, widths, quality, exact, batch_size, verbose=verbose)
        self._sources = model, pairs, dev, sample_size(dev_examples, "dev_examples")
        self._every_n_epochs = every_n_epochs

    # As an inspector of the runtime.

    def rehearse(self, catalog: Catalog) -> None:
        self._inspection().rehearse(catalog)

    def inspect(self, catalog: Catalog) -> None:
        is_fit = self._runtime.stage == "fit"
        if not is_fit or (self._runtime.trainer.current_epoch + 1) % self._every_n_epochs == 0:
            self._verify(in_full=not is_fit)
        elif self._result is None:
            scalars.keep_monitors_running(self._runtime.trainer, self._section)

    # Lightning's hooks.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if scalars.least_patience(trainer, self._section) < self._every_n_epochs > 1:
            raise ValueError(
                f"Something monitors {self._section}, and would lose patience between two verifications. Raise its "
                f"`patience` to {self._every_n_epochs} or more, or lower `every_n_epochs`."
            )

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_current = self._is_news and self._result is not None and self._result.step == trainer.global_step
        if self._request.widths or self._request.exact or not is_current:
            self._secure_the_run()
            with reporting("verify the search"), on_its_device(trainer):
                self._verify(in_full=True, epoch=max(trainer.current_epoch - 1, 0))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_inspector": None}

    @property
    def _section(self) -> str:
        return f"{self._prefix}/verification"

    def _scalars(self, result: Verification) -> dict[str, float]:
        return views.scalars(result, self._section)

    def _inspection(self) -> Inspection:
        if self._inspector is None:
            trainer, request = self._runtime.trainer, self._request
            if request.tokenizer is None:
                request = replace(request, tokenizer=tokenizer_of(trainer))
            self._inspector = Inspection(trainer, request, *self._sources)
        return self._inspector

    def _verify(self, *, in_full: bool, epoch: int | None = None) -> None:
        trainer = self._runtime.trainer
        result = self._inspection().run(self._runtime.catalog, in_full=in_full)
        if self._runtime.stage == "fit":
            result = replace(result, epoch=trainer.current_epoch if epoch is None else epoch, step=trainer.global_step)
            self._history = [*(old for old in self._history if old.step != result.step), replace(result, cases=())]
        self._result, self._is_news = result, True
        with reporting("log its results"):
            scalars.log(trainer, self._scalars(result))
            if board := self._board():
                board.add_bounds(views.shares(result, self._section))
                views.add_text(board, result, self._section)

    def _new_client(self, stage: str) -> OptimizationVerification | None:
        return None if stage == "test" else self

    def _start(self, *, afresh: bool) -> None:
        super()._start(afresh=afresh)
        self._inspector = None

    def _save(self, folder: Path, board: Board) -> None:
        assert self._result
        views.save(folder, self._staged(folder), self._state(), self._result)
        if board:
            views.add_picture(board, self._result, self._section)
