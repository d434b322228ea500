"""`LearningCurve`: whether more data will help, and how much is needed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime.data.audit import Auditor
from yearning._runtime.isolation import on_its_device
from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.refit.feed import LoaderFactory
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.main_fit import MainFit
from yearning.analysis.curves.plan import Budget, Plan
from yearning.analysis.curves.result import Curve
from yearning.analysis.curves.runs import Run
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.tasks import TaskName
from yearning.callbacks._observer import Observer
from yearning.report import curves as views
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board
from yearning.sweeps.crew import Backend, CrewRequest
from yearning.sweeps.curve import CurveRequest, CurveSweep
from yearning.sweeps.jobs import failure
from yearning.sweeps.store import Store


class LearningCurve(Observer):
    """After the fit, trains fresh copies of the module on nested subsets, with the same recipe, and reads the curve.

    The fit itself is the largest point. Its model, logs and checkpoints are untouched.

    Args:
        sizes: counts of examples, or fractions of them all. Default: a half, a quarter, an eighth and a sixteenth.
        repeats: fits for each size, each with its own subset and order of data. Default: 1.
        workers: how many fits run at once. Default: as many as the cores, or the GPUs in `devices`, allow.
        target_error: the dev error that would be good enough.
        model_factory: builds a new module, so that repeats vary the initial weights too. Default: every fit starts
            from a copy of the module as it was before training.
        resume_dir: the folder of an earlier sweep, whose finished fits are reused, or one to start in.
        budget: what every fit gets as many of: "epochs", or "steps", which makes each as slow as the main fit.
        seed: chooses the subsets, the order of data and the factory's weights.
        clean_train: the training set without random augmentation, example for example.
        dev: a dataset or a loader. Default: the Trainer's validation data.
        groups: which examples stay together in subsets and intervals: a key into the batch, a function of the
            batch, or a dict of these or of arrays for "train" and "dev".
        callbacks: those that the other fits get. Default: the Trainer's, but for those that only save or report.
        loader_factory: `indices -> loader`, for a loader with its own batch sampler.
        predict, metrics, error, costs, task, ignore_index, train_examples: as in `ErrorDecomposition`.
        devices: the GPUs to spread the fits over. Default: the Trainer's.
        threads: torch's threads in each fit. Default: a quarter of the cores.
        backend: how workers start. "auto" takes Ray if it is initialised, or else forks where that is safe.
        name: tells this callback's files from those of another of its kind.
        verbose: whether to show progress, and print the result at the end.
    """

    _stem = "learning_curve"

    def __init__(
        self,
        *,
        sizes: Sequence[int | float] | None = None,
        repeats: int | None = None,
        workers: int | None = None,
        target_error: float | None = None,
        model_factory: Callable[[], LightningModule] | None = None,
        resume_dir: str | Path | None = None,
        budget: Budget = "epochs",
        seed: int = 0,
        clean_train: Any = None,
        dev: Any = None,
        groups: Any = None,
        callbacks: Sequence[Callback] | None = None,
        loader_factory: LoaderFactory | None = None,
        predict: Callable[[Any, Any], Any] | None = None,
        metrics: Metrics | None = None,
        error: Metric | str | None = None,
        costs: Any = None,
        task: TaskName | None = None,
        ignore_index: int | None = None,
        train_examples: int | Literal["all"] = 2_000,
        devices: Sequence[int] | None = None,
        threads: int | None = None,
        backend: Backend = "auto",
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(
            Options(predict, task, ignore_index, groups, named_metrics(metrics)), name=name, verbose=verbose
        )
        self._request = CurveRequest(
            Plan(sizes, repeats, budget, seed), CrewRequest(workers, threads, backend), target_error, resume_dir
        )
        self._yardstick = Yardstick(error, costs, train_examples)
        self._factory, self._callbacks, self._loader_factory = model_factory, callbacks, loader_factory
        self._clean_train, self._dev, self._devices = clean_train, dev, devices
        self._result: Curve | None = None
        self._auditor = Auditor()
        self._gauge: Gauge | None = None
        self._main: MainFit | None = None
        self._sweep: CurveSweep | None = None

    @property
    def result(self) -> Curve | None:
        """The curve, or None until the fit and the sweep have ended."""
        self._receive()
        return self._result

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._prepare()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._sweep is None:  # a resumed fit with nothing left to do never starts training
            self._secure_the_run()
            with on_its_device(trainer):
                self._runtime.prepare()
            self._prepare()
        with reporting("draw the learning curve"):
            self._draw(trainer)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_auditor": Auditor(), "_gauge": None, "_main": None, "_sweep": None}

    def _new_client(self, stage: str) -> Gauge:
        self._auditor = Auditor()
        self._gauge = Gauge(
            self.options, self._yardstick, clean_train=self._clean_train, dev=self._dev, auditor=self._auditor
        )
        return self._gauge

    def _start(self, *, afresh: bool) -> None:
        self._sweep = None
        if self._runtime.stage == "fit":
            assert self._gauge
            self._gauge.runtime, self._result = self._runtime, None
            self._main = MainFit(self._runtime, self, self._factory, self._request.seeds, self._callbacks)

    def _prepare(self) -> None:
        """Raise now for whatever would stop the sweep after the fit."""
        runtime, gauge = self._runtime, self._gauge
        assert self._main
        assert gauge
        rehearsal = self._main.rehearse(
            runtime.options[gauge],
            self._yardstick,
            clean_train=self._clean_train,
            dev=self._dev,
            loader_factory=self._loader_factory,
            equal_steps=self._request.plan.budget == "steps",
        )
        devices = _gpus(self._devices, runtime.trainer) or [runtime.trainer.strategy.root_device]
        sweep = CurveSweep(self._request, rehearsal, devices, runtime.ranks, has_main_fit=True)
        if self._request.resume_dir is not None and self._run_dir is not None:
            resume_dir, stem = self._request.resume_dir, self._own_stem
            sweep.open(runtime.ranks.from_first(lambda: Store.to_resume(resume_dir, stem)))
        self._sweep = sweep

    def _draw(self, trainer: Trainer) -> None:
        sweep, gauge = self._sweep, self._gauge
        self._sweep = self._main = None  # they hold a copy of the module
        assert sweep
        assert gauge
        try:
            main = gauge.run(sweep.examples, 0, sweep.examples)
        except Exception as error:
            main = Run(sweep.examples, 0, sweep.examples, failure=failure(error).failure)
        if self._run_dir is not None and not main.has_diverged:
            self._secure_the_run()
            self._runtime.catalog.clear()
            if any(is_kind(item, "Timer") and _has_run_out(item) for item in callbacks_of(trainer)):
                sweep.stop_at(trainer.global_step)
            if self._request.resume_dir is None:
                with reporting("save its fits"):
                    sweep.open(Store(self._run_dir, self._own_stem))
            try:
                sweep.run(verbose=self._verbose, show_progress=trainer.progress_bar_callback is not None)
            except KeyboardInterrupt:  # it ends the sweep; the script goes on, to save or test the model
                if trainer.world_size > 1:
                    raise
        self._result = sweep.curve([main], objection=gauge.objection, notes=gauge.notes)
        self._is_news = True

    def _state(self) -> dict[str, Any]:
        folder = str(self._result.run_dir or "") if self._result else ""
        return {
            "result": self._result and self._result.to_dict(),
            "splits": self._auditor.descriptions,
            "folder": folder,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        folder = Path(state["folder"]) if state["folder"] else None
        self._result = state["result"] and replace(Curve.from_dict(state["result"]), run_dir=folder)

    def _load(self, state: dict[str, Any]) -> None:
        if self._result is None:  # checkpoints are saved before the sweep, so testing one must not cost the curve
            self._restore(state)
        self._auditor.expect(state["splits"])

    def _save(self, folder: Path, board: Board) -> None:
        assert self._result
        views.save(folder, self._own_stem, self._result)
        if board:
            views.add_picture_and_text(board, self._result, self._prefix)


def _gpus(indices: Sequence[int] | None, trainer: Trainer) -> list[torch.device]:
    is_one_gpu = trainer.strategy.root_device.type == "cuda" and trainer.world_size == 1
    if indices is not None and not (is_one_gpu and set(indices) <= set(range(torch.cuda.device_count()))):
        raise ValueError(f"`devices` is {indices!r}. It lists GPUs of this machine, for a Trainer that runs on one.")
    return [torch.device("cuda", index) for index in indices or ()]


def _has_run_out(timer: Any) -> bool:
    remaining = timer.time_remaining()
    return remaining is not None and remaining <= 0
