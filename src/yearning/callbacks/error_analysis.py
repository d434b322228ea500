"""`ErrorAnalysis`: the mistakes to look at, the slices where they gather, and the labels that may be wrong."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime import scalars
from yearning._runtime.data.audit import describe
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.kinds import callbacks_of
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.reviewing.continuity import Continuity
from yearning._runtime.reviewing.examples import examples_at
from yearning._runtime.reviewing.reviewer import Plan, Reviewer
from yearning._runtime.reviewing.slicing import Slicing
from yearning._runtime.reviewing.train_labels import TrainLabels
from yearning._runtime.runtime import Follower
from yearning._runtime.tally import Evaluation
from yearning.analysis.estimate import Estimate
from yearning.analysis.labels.dynamics import Dynamics
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.review.origin import SUSPECTS, Origin
from yearning.analysis.review.result import Review
from yearning.analysis.review.sheet import Sheet, checked_tags
from yearning.analysis.review.tally import tally_of
from yearning.analysis.tasks import Task, TaskName
from yearning.callbacks._display import Display
from yearning.callbacks._tracker import Tracker
from yearning.report import review as views
from yearning.report.failures import reporting
from yearning.report.gallery.page import Gallery
from yearning.report.tensorboard import Board, Charts

_MISTAKES, _SUSPECTS = "mistakes", "suspect_labels"


class ErrorAnalysis(Tracker[Review]):
    """Writes a gallery of mistakes to tag when the fit ends, and finds bad slices and suspect labels.

    It shows an eyeball part of dev, and keeps the rest as a blackbox. Training is bit-identical with and without it.

    Args:
        sheet: an earlier run's tagging sheet. It freezes the eyeball part, and its tags carry over. It is only read.
        mistakes: how many the eyeball part should hold.
        tags: to offer from the start.
        split: "dev", or "train" for a model with high bias.
        dev, train, train_examples: as in `ErrorDecomposition`. Of several dev sets, the first is used.
        draw: one more than the sheet's, to replace an eyeball part that is overfit.
        seed: of the order that the parts are cut from. Default: the sheet's, or 0.
        same_examples: vouches that the sheet's examples are these, where changed inputs leave that in doubt.
        tolerance: the error above which an example is a mistake. Default: any error; in regression, the worst tenth.
        metadata: columns to slice by, besides the label and simple features of the input. A DataFrame; a list of keys
            into the batch; or a dict of arrays as long as the dataset, keys, or functions of the batch.
        slices: to report in any case: a dict of masks, keys or functions.
        human_error: people's error everywhere, or a dict with theirs on some of `slices`.
        train_labels: how to find suspect training labels: "listen" to the training steps, "evaluate" all of train at
            each validation, or False.
        render: from an example to what is shown: text, an image, an array, a figure, a dict, or a list of these.
        field: where the input is in an example and in a batch, as in `NoiseAugmentation`.
        class_names: Default: the dataset's `classes`.
        feature_names: for the columns of an input that is a table row.
        sample_rate: marks the inputs as audio.
        tokenizer: decodes token ids. Default: a `tokenizer` attribute of the module or the DataModule.
        predict, metrics, groups, costs, task, ignore_index, name, verbose: as in `ErrorDecomposition`.
    """

    _stem = "error_analysis"
    _kind = Review

    def __init__(
        self,
        *,
        sheet: str | os.PathLike[str] | None = None,
        mistakes: int = 100,
        tags: Sequence[str] = (),
        split: Literal["dev", "train"] = "dev",
        dev: Any = None,
        train: Any = None,
        train_examples: int | Literal["all"] = 2_000,
        draw: int | None = None,
        seed: int | None = None,
        same_examples: bool = False,
        tolerance: float | None = None,
        metadata: Any = None,
        slices: Any = None,
        human_error: float | Mapping[str, float] | None = None,
        train_labels: Literal["listen", "evaluate", False] = "listen",
        render: Callable[[Any], Any] | None = None,
        field: Any = None,
        class_names: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
        sample_rate: int | None = None,
        tokenizer: Any = None,
        predict: Callable[[Any, Any], Any] | None = None,
        metrics: Metrics | None = None,
        groups: Any = None,
        costs: Any = None,
        task: TaskName | None = None,
        ignore_index: int | None = None,
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(
            Options(predict, task, ignore_index, groups, named_metrics(metrics)), name=name, verbose=verbose
        )
        self._plan = Plan(split, mistakes, seed, draw, tolerance, Yardstick(costs=costs, train_examples=train_examples))
        self._continuity = Continuity(sheet, self._plan, is_vouched_for=same_examples)
        self._slicing = Slicing(metadata, slices, human_error)
        self._display = Display(render, field, class_names, feature_names, sample_rate, tokenizer)
        self._train_labels = TrainLabels(train_labels, train)
        self._dev, self._train, self._tags = dev, train, checked_tags(tags)
        self._split: Split | None = None
        self._reviewer: Reviewer | None = None  # of the latest evaluation of this stage
        self._unwritten: dict[str, Gallery] = {}
        self._pages: dict[str, str] = {}
        self._has_fitted = False

    @property
    def gallery(self) -> Path | None:
        """The page of mistakes. None until the fit has ended."""
        self._receive()
        return Path(self._pages[_MISTAKES]) if _MISTAKES in self._pages else None

    @property
    def sheet(self) -> Path | None:
        """The same mistakes as a CSV file, to tag in a spreadsheet."""
        return self.gallery and self.gallery.with_suffix(".csv")

    # As a client of the runtime.

    def extra_metrics(self) -> list[Metric]:
        return []

    def choose_splits(self, catalog: Catalog) -> dict[str, Split]:
        plan = self._plan
        is_train = plan.split == "train"
        split = (
            catalog.train(self._train, plan.yardstick.sample) if is_train else catalog.sample_of_dev(self._dev, None)
        )
        if split is not self._split:
            plan.yardstick.costs_of(plan.split, split)
            self._slicing.columns(split)
            if not catalog.is_trial_run:
                self._continuity.check_examples(split, catalog.ranks)
        self._split = split
        return {plan.split: split, **self._train_labels.splits(catalog)}

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        assert self._split is not None
        self._slicing.check(is_rate=task.is_rate)
        self._train_labels.check(task)
        self._display.rehearse(self._runtime, self._split, task)
        self._objection = objection if self._plan.split == "train" else None
        if self._runtime.catalog.is_trial_run:
            self._objection = "`fast_dev_run` evaluates only a few batches."

    def observe(self, evaluations: Mapping[str, Evaluation]) -> None:
        self._train_labels.observe(self._runtime.catalog, evaluations)
        self._reviewer = self._reviewed(evaluations)
        result = self._publish(self._reviewer.review(self._objection))
        with reporting("log its results"):
            scalars.log(self._runtime.trainer, self._scalars(result))
            self._board().add_bounds(views.errors(result, self._prefix))

    # Lightning's hooks.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._settle_doubt()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
        if batch_idx == 0:
            self._settle_doubt()  # a lazy module can't be evaluated before its first step
        self._train_labels.after_a_step(self._runtime.catalog, self._runtime.options[self])

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._reviewer is None:  # a resumed fit may end without the hooks that end an epoch
            self._runtime.conclude()
        self._train_labels.close()
        self._finish()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._runtime.stage != "fit":
            self._finish()

    on_test_end = on_validation_end

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._train_labels.close()
        super().teardown(trainer, pl_module, stage)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._train_labels.close()
        super().on_exception(trainer, pl_module, exception)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_split": None, "_reviewer": None, "_unwritten": {}}

    def _reviewed(self, evaluations: Mapping[str, Evaluation]) -> Reviewer:
        evaluation = evaluations[self._plan.split]
        names = self._display.names(self._runtime, evaluation.split, evaluation.task)
        if self._runtime.catalog.is_trial_run:
            return Reviewer(replace(self._plan, draw=None), evaluation, None, names)
        reviewer = Reviewer(self._plan, evaluation, self._continuity.frozen(evaluation.split), names)
        self._continuity.check_labels(reviewer)
        return reviewer

    def _settle_doubt(self) -> None:
        """Refuse another dataset's sheet now, rather than after the fit."""
        runtime, split = self._runtime, self._split
        if split and runtime.is_prepared and not runtime.catalog.is_trial_run and self._continuity.is_in_doubt(split):
            self._reviewed(runtime.measure(self))

    def _finish(self) -> None:
        """What is too slow for every epoch. Each part may fail alone."""
        reviewer, result, runtime, labels = self._reviewer, self._result, self._runtime, self._train_labels
        if reviewer is None or result is None or result.verdict == "diverged":
            return
        with reporting("look for suspect labels"):
            result = reviewer.in_detail(result)
            result = replace(result, train_label_errors=labels.suspects(), notes=(*result.notes, *labels.notes))
        with reporting("find slices"):
            result = replace(result, slices=self._slicing.run(reviewer, runtime.ranks, self._display.inputs))
        with reporting("show the mistakes"):
            result = replace(result, tally=tally_of(self._show_mistakes(reviewer, result)))
        self._result, suspects = result, result.train_label_errors
        if suspects and len(suspects.indices) and runtime.stage == "fit":
            with reporting("show the suspect labels"):
                examples = labels.examples(runtime.catalog, suspects.indices[: self._plan.mistakes])
                origin = Origin(SUSPECTS, suspects.examples, len(labels.dynamics or ()), "none")
                origin = replace(origin, classes=reviewer.evaluation.task.class_count)
                shown = self._display.with_facts(runtime, examples)
                self._unwritten[_SUSPECTS] = views.of_suspects(suspects, origin, *shown, reviewer.names)

    def _show_mistakes(self, reviewer: Reviewer, result: Review) -> Sheet:
        runtime, continuity, split = self._runtime, self._continuity, reviewer.evaluation.split
        if not runtime.catalog.is_trial_run:
            with reporting("read the sheet again, so it goes by what that held at the start"):
                continuity.read_again(split)
        earlier = None if runtime.catalog.is_trial_run else continuity.sheet
        examples = examples_at(split, reviewer.shown, runtime.ranks)

        def show() -> Sheet:
            exhibits, facts = self._display.with_facts(runtime, examples)
            sheet = reviewer.sheet(result, facts, earlier, self._tags)
            self._unwritten[_MISTAKES] = views.of_mistakes(result, sheet, exhibits, reviewer.names)
            return sheet

        sheet = runtime.ranks.from_first(show)
        continuity.written = sheet.origin
        return sheet

    def _new_client(self, stage: str) -> Follower:
        return self

    def _scalars(self, result: Review) -> dict[str, float]:
        return {tag: error.value for tag, error in views.errors(result, self._prefix).items()}

    def _start(self, *, afresh: bool) -> None:
        super()._start(afresh=afresh)
        self._split = self._reviewer = None
        if self._runtime.stage == "fit":
            trainer, self._pages = self._runtime.trainer, {}
            if not self._has_fitted:  # a baseline from before training would leave next to no mistakes in the part
                self._continuity.written, self._has_fitted = None, True
            wanting = (
                item for item in callbacks_of(trainer) if isinstance(item, ErrorAnalysis) and item._train_labels.method
            )
            self._train_labels.start(trainer, afresh=afresh, is_needed=next(wanting, None) is self)

    def _state(self) -> dict[str, Any]:
        written, dynamics = self._continuity.written, self._train_labels.dynamics
        own = {"origin": written and str(written), "dynamics": dynamics and dynamics.to_text(), "pages": self._pages}
        return super()._state() | own

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._continuity.written = Origin.parse(state["origin"]) if state["origin"] else self._continuity.written
        self._train_labels.dynamics = Dynamics.from_text(state["dynamics"]) if state["dynamics"] else None
        self._pages = state["pages"]

    def _charts(self) -> Charts:
        return views.charts(self._result, self._prefix) if self._result else {}

    def _save(self, folder: Path, board: Board) -> None:
        assert self._result
        assert self._reviewer
        stem, evaluation = self._staged(folder), self._reviewer.evaluation
        for kind, gallery in list(self._unwritten.items()):
            self._pages[kind] = str(gallery.write(folder, stem.replace("error_analysis", kind, 1)))
            del self._unwritten[kind]
        document = super()._state() | {"pages": {kind: Path(page).name for kind, page in self._pages.items()}}
        document["splits"] = {self._plan.split: describe(evaluation.split)}
        views.save(folder, stem, document, self._result, evaluation, evaluation.split.ids, self._reviewer.columns())
        if board and self._result.eyeball_ids:
            views.add_pictures_and_text(board, self._result, f"{self._prefix}/{self._plan.split}_mistakes")

    def _farewell(self) -> str:
        titles = {_MISTAKES: "Tag the mistakes", _SUSPECTS: "Check the training labels"}
        return "".join(f"\n{titles[kind]}: {page}" for kind, page in self._pages.items())
