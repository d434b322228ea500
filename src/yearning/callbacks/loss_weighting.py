"""`LossWeighting`: make some training data count for more than the rest."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime import scalars
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.options import BY_SOURCE, Options, Yardstick
from yearning._runtime.tally import Evaluation
from yearning._runtime.weighting.errors import SourceErrors
from yearning._runtime.weighting.weigher import Weigher
from yearning.analysis.estimate import Estimate
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.tasks import Task, TaskName
from yearning.analysis.weighting.result import Source, Weighting
from yearning.callbacks._observer import Observer
from yearning.report import files
from yearning.report import weighting as views
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board, Charts


class LossWeighting(Observer, Weigher):
    """Trains on mean(weight * loss), with the weights scaled to mean 1 over the training set.

    `training_step` needs no edit if an audit on the first batch shows that the result is exact. Otherwise the fit
    stops before any update, and shows the `weighted_mean` to write.

    Args:
        weights: "balanced", which gives each source the same total weight; a weight for each source, as a list or a
            dict by source; a weight for each example; or a function from the epoch to any of these.
        sources: a source for each example of the dataset, or the key or a function that finds them in a batch.
            Default: the parts of a `ConcatDataset`, numbered from 0.
        counts: by source, its number of examples. It spares the pass over the data that a batch field otherwise needs.
        train: the training examples without random augmentation, for each source's error. Default: the Trainer's.
        predict, metrics, task, ignore_index, train_examples: as in `ErrorDecomposition`.
        verbose: whether to print the result at the end.
    """

    _stem = "weighting"

    def __init__(
        self,
        weights: Any = "balanced",
        *,
        sources: Any = None,
        counts: Mapping[Any, int] | None = None,
        train: Any = None,
        predict: Callable[[Any, Any], Any] | None = None,
        metrics: Metrics | None = None,
        task: TaskName | None = None,
        ignore_index: int | None = None,
        train_examples: int | Literal["all"] = 2_000,
        verbose: bool = True,
    ) -> None:
        options = Options(predict, task, ignore_index, metrics=named_metrics(metrics))
        Observer.__init__(self, options, name=None, verbose=verbose)
        Weigher.__init__(self, weights, sources, counts)
        self._train, self._yardstick = train, Yardstick(train_examples=train_examples)
        self._result: Weighting | None = None
        self._errors: SourceErrors | None = None
        self._notes: tuple[str, ...] = ()

    @property
    def result(self) -> Weighting | None:
        """The weights of the latest epoch and each source's error, or None before the first."""
        self._receive()
        return self._result

    # As a client of the runtime.

    def extra_metrics(self) -> list[Metric]:
        return []

    def choose_splits(self, catalog: Catalog) -> dict[str, Split]:
        self._errors = SourceErrors(self, catalog)
        return self._errors.splits(self._train, self._yardstick.sample)

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        self._measure = self._yardstick.measure(self._runtime.options[self], task, trials)
        self._notes = (objection,) if objection else ()

    def observe(self, evaluations: Mapping[str, Evaluation]) -> None:
        assert self._errors
        note = "The errors are on randomly augmented examples. For clean ones, give `train=`."
        notes = (*self._notes, *[note] * evaluations[BY_SOURCE].split.is_random)
        self._report(self._errors.train(evaluations, self._measure, None).sources, self._measure.is_rate, notes)

    def missed(self, error: Exception) -> None:
        scalars.keep_monitors_running(self._runtime.trainer, views.SECTION)
        if self._errors is not None:
            self._report(self._errors.unmeasured(), True, ("The last evaluation of the sources failed.",))

    def excused(self, error: Exception) -> None:
        self._notes = (f"Each source's error is not measured. {str(error).partition(chr(10))[0]} {_READING}",)

    # Lightning's hooks.

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if not self._only_trains and not self._runtime.serves(self):
            self._errors = SourceErrors(self, self._runtime.catalog)
            self._report(self._errors.unmeasured(), True, self._notes)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_errors": None}

    def _new_client(self, stage: str) -> LossWeighting | None:
        return self if stage == "fit" and not self._only_trains else None

    def _start(self, *, afresh: bool) -> None:
        self._notes = ()
        if afresh:
            self._result = None

    def _report(self, sources: Mapping[str, Source], is_rate: bool, notes: tuple[str, ...]) -> None:
        assert self._errors
        size = self._errors.weights.effective_sample_size
        self._result, self._is_news = Weighting(sources, size, self._epoch or 0, is_rate, notes), True
        with reporting("log its results"):
            scalars.log(self._runtime.trainer, views.scalars(self._result))
            self._board().add_bounds(views.errors(self._result))

    def _state(self) -> dict[str, Any]:
        return {"result": self._result and self._result.to_dict(), "epoch": self._epoch}

    def _restore(self, state: dict[str, Any]) -> None:
        self._result, self._epoch = state["result"] and Weighting.from_dict(state["result"]), state["epoch"]

    def _charts(self) -> Charts:
        return views.charts(self._result) if self._result else {}

    def _save(self, folder: Path, board: Board) -> None:
        assert self._result
        files.write_document(folder / "weighting.json", {"result": self._result.to_dict()})


_READING = "If the module can't be read, give `predict=`."
