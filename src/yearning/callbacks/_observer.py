"""What every callback that evaluates the module shares: the hooks, the run's folder, and saving."""

import json
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from yearning._runtime.data.loaders import Stage
from yearning._runtime.handover import Handover
from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import callbacks_of, is_kind
from yearning._runtime.lightning_private import logging_step
from yearning._runtime.options import Options
from yearning._runtime.runtime import Client, Inspector, Runtime
from yearning.report import files, terminal
from yearning.report.failures import reporting
from yearning.report.loading import course_of, documents_in, run_of
from yearning.report.publishing import publish
from yearning.report.tensorboard import Board, Charts

_SECONDS_BETWEEN_SAVES = 30
_MOST_TIME_SAVING = 0.02


class Observer(Callback, ABC):
    """The first observer of a Trainer leads: it drives the runtime and the saving for them all.

    Its hooks pass on to the next base class, so that a callback can be an `Intervention` too.
    """

    _runtime: Runtime
    _stem: str  # of its files

    def __init__(self, options: Options, *, name: str | None, verbose: bool) -> None:
        if name is not None and not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"`name` is {name!r}. It goes into file names: use letters, digits, _ and -.")
        self.options = options
        self._name, self._verbose = name, verbose
        self._label = name or f"unplaced-{id(self)}"  # an unnamed one is numbered once its Trainer is known
        self._is_placed = name is not None
        self._run_dir: Path | None = None
        self._handover = Handover()
        self._led: list[Observer] = []
        self._is_news = False  # whether this stage has given a result

    @property
    def run_dir(self) -> Path | None:
        """The folder of this run's results. None until there is one, and under `fast_dev_run`."""
        self._receive()
        return self._run_dir

    @property
    def state_key(self) -> str:
        return type(self).__name__ + (f"[{self._label}]" if self._label else "")

    # What a subclass provides.

    @abstractmethod
    def _new_client(self, stage: str) -> Client | Inspector | None:
        """What tells the runtime which splits to evaluate. Asked once, as each stage begins."""

    @abstractmethod
    def _start(self, *, afresh: bool) -> None:
        """A stage begins. `afresh`: it is a new fit, to which earlier results don't belong."""

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """JSON data for `_restore`."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None: ...

    def _load(self, state: dict[str, Any]) -> None:
        """Take the state of a checkpoint, which may be older than what the callback has."""
        self._restore(state)

    def _charts(self) -> Charts:
        return {}

    @abstractmethod
    def _save(self, folder: Path, board: Board) -> None:
        """Write the files and pictures of the latest result. Runs on rank 0."""

    def _farewell(self) -> str:
        """Lines to print after the path of the report."""
        return ""

    @property
    def _prefix(self) -> str:
        return f"yearning/{self._label}" if self._label else "yearning"

    @property
    def _own_stem(self) -> str:
        """A file name that tells this callback from another of its kind."""
        return f"{self._stem}-{self._label}" if self._label else self._stem

    def _staged(self, folder: Path) -> str:
        """`_own_stem`, and after validating or testing, one that no earlier result has."""
        if (stage := self._runtime.stage) != "fit":
            self._saved_as = files.free_stem(folder, f"{self._own_stem}.{stage}", ".json")
        return self._saved_as

    def _board(self) -> Board:
        trainer = self._runtime.trainer
        return Board(trainer.loggers if trainer.is_global_zero else [], logging_step(trainer))

    # Lightning's hooks.

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        observers = _observers_of(trainer)
        self._led = []
        if observers[0] is not self or stage == "predict":
            return
        earlier = self._runtime.catalog.loaders if hasattr(self, "_runtime") else None
        clients = [client for observer in observers if (client := observer._new_client(stage)) is not None]
        runtime = Runtime(trainer, cast(Stage, getattr(stage, "value", stage)), clients, earlier)
        self._has_charts, self._next_save = stage != "fit", 0.0
        for observer in observers:
            observer._join(runtime, [other for other in observers if type(other) is type(observer)])
        self._led = observers

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if self._led:
            self._runtime.prepare()
            self._claim_folder()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
        if self._led and batch_idx == 0:
            self._runtime.prepare()  # a lazy module can't be tried before its first step

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._led:
            self._runtime.before_batch(batch_idx, dataloader_idx)

    on_test_batch_start = on_validation_batch_start

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (self._led and self._runtime.conclude() and trainer.is_global_zero):
            return
        if not self._has_charts:
            charts = {title: chart for observer in self._led for title, chart in observer._charts().items()}
            if charts:
                self._has_charts = True
                with reporting("chart its results"):
                    self._board().add_charts(charts)
        if self._runtime.stage == "fit" and time.monotonic() > self._next_save:
            self._save_all(with_pictures=self._next_save > 0)  # the first time only so that a killed run has something

    on_test_epoch_end = on_validation_epoch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        self.on_validation_epoch_end(trainer, pl_module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        if not self._led:
            return
        news = [observer for observer in self._led if observer._is_news]
        if news and stage != "fit":
            with reporting("save its results"):
                self._claim_folder()
        self._leave(trainer)
        if news and trainer.is_global_zero:
            _end_progress_bar(trainer)
            self._conclude(news, is_finished=True)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        super().on_exception(trainer, pl_module, exception)
        if self._led:
            news = [observer for observer in self._led if observer._is_news]
            self._leave(trainer)
            if news and trainer.is_global_zero and self._runtime.stage == "fit":
                self._conclude(news, is_finished=False)

    def state_dict(self) -> dict[str, Any]:
        """JSON text, because anything but tensors and primitives breaks `load_from_checkpoint`."""
        return {"format_version": files.FORMAT_VERSION, "json": json.dumps(self._state())}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        files.check_version(state_dict["format_version"], f"The checkpoint's {type(self).__name__} state")
        self._load(json.loads(state_dict["json"]))

    def __getstate__(self) -> dict[str, Any]:
        self._receive()
        state = cast(dict[str, Any], super().__getstate__())
        return {name: value for name, value in state.items() if name != "_runtime"} | {"_led": []}

    def _join(self, runtime: Runtime, siblings: list[Observer]) -> None:
        self._receive()
        number = siblings.index(self) + 1
        self._label = self._name or ("" if number == 1 else str(number))
        if self._label in (other._label for other in siblings[: number - 1]):
            raise ValueError(f"Two {type(self).__name__} callbacks are named {self._label!r}. Rename one.")
        self._runtime, self._is_placed = runtime, True
        if runtime.stage == "fit":
            self._run_dir = None
        self._is_news, self._saved_as = False, self._own_stem
        self._start(afresh=runtime.stage == "fit" and runtime.trainer.global_step == 0)

    def _claim_folder(self) -> None:
        """Every fit gets a folder of its own; validating and testing add to the one before."""
        trainer = self._runtime.trainer
        if self._runtime.catalog.is_trial_run:
            return
        log_dir = files.log_dir_of(trainer)
        folder = self._run_dir
        if folder is None or folder.parent != log_dir:
            folder = self._runtime.ranks.from_first(lambda: files.claim_folder(log_dir))
        for observer in self._led:
            observer._run_dir = folder

    def _secure_the_run(self) -> None:
        """Before long work after the fit: if that is killed, nothing of the fit may be lost."""
        trainer = self._runtime.trainer
        leader = _observers_of(trainer)[0]
        leader._claim_folder()  # a resumed fit that had nothing left to do has no folder yet
        if trainer.is_global_zero:
            leader._save_all()
            for logger in trainer.loggers:
                logger.save()
        _end_progress_bar(trainer)

    def _save_all(self, *, with_pictures: bool = True) -> None:
        start, board = time.monotonic(), self._board() if with_pictures else Board([], 0)
        for observer in self._led:
            if observer._run_dir is not None and observer._is_news:
                with reporting("save its results"), undisturbed():
                    observer._save(observer._run_dir, board)
        took = time.monotonic() - start
        self._next_save = time.monotonic() + max(_SECONDS_BETWEEN_SAVES, took / _MOST_TIME_SAVING)

    def _conclude(self, news: list[Observer], *, is_finished: bool) -> None:
        """One summary for all the callbacks. If the folder has failed, it comes from what they hold."""
        folder, run, where, stems = self._run_dir, None, "", [observer._saved_as for observer in news]
        with reporting("advise"), undisturbed():
            with suppress(OSError, ValueError):  # saving has warned already
                documents = documents_in(folder) if folder else {}
                if folder and all(stem in documents for stem in stems):
                    was_finished, earlier = course_of(folder)
                    is_whole = is_finished and (self._runtime.stage == "fit" or was_finished is not False)
                    run = run_of(documents, folder, [*stems, *earlier], is_finished=is_whole)
            if run is not None:
                with reporting("write its report"):
                    where = f"\n\nReport: {publish(run)}" + "".join(observer._farewell() for observer in news)
            run = run or run_of({item._saved_as: item._state() for item in news}, None, stems, is_finished=is_finished)
            if is_finished and any(observer._verbose for observer in news):
                terminal.show("yearning", f"{run}{where}")
            self._board().add_text("yearning/advice", str(run.advice))

    def _leave(self, trainer: Trainer) -> None:
        """Runs after an exception too, perhaps on one rank alone, so it must not communicate."""
        self._runtime.abandon()
        self._runtime.catalog.clear()
        self._runtime.ranks.settle()
        if trainer.is_global_zero:
            self._save_all()
        for observer in self._led:
            if observer._handover.is_needed(trainer):
                with reporting("hand its results back"):
                    observer._handover.send([observer._state(), str(observer._run_dir or "")])
        self._led = []

    def _receive(self) -> None:
        if (sent := self._handover.receive()) is not None:
            self._restore(sent[0])
            self._run_dir = Path(sent[1]) if sent[1] else None


def _observers_of(trainer: Trainer) -> list[Observer]:
    return [item for item in callbacks_of(trainer) if isinstance(item, Observer)]


def _end_progress_bar(trainer: Trainer) -> None:
    """Or its last line would come after what we print."""
    if (bar := trainer.progress_bar_callback) and is_kind(bar, "RichProgressBar"):
        bar.teardown(trainer, trainer.lightning_module, "fit")
