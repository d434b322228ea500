"""`ErrorDecomposition`: bias, variance and data mismatch, measured while the model trains."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from yearning._runtime import scalars
from yearning._runtime.course import Course
from yearning._runtime.data.audit import Auditor, Finding
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.options import BY_SOURCE, Options, Yardstick
from yearning._runtime.runtime import Follower
from yearning._runtime.tally import Evaluation
from yearning._runtime.weighting.errors import SourceErrors
from yearning.analysis.decomposition import dev_sets
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.decomposition.rules import Goals, Measured
from yearning.analysis.estimate import Estimate
from yearning.analysis.measures import TaskError, sure_error
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.rebalancing import favours_rare_classes
from yearning.analysis.tasks import Task, TaskName
from yearning.analysis.thresholds.skew import threshold_if_skewed
from yearning.analysis.weighting.result import Source
from yearning.callbacks._tracker import Tracker
from yearning.report import decomposition as views
from yearning.report import files
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board, Charts

_BAD_EXAMPLES_SHARE = 0.1  # a model that has diverged fails on far more
_UNWEIGHTED_TRAIN_DEV = (
    "The train-dev that was given is left out: it lacks a source, or its examples' weights can't be told. Split it "
    "from the whole training set, with `hold_out(ConcatDataset(...), ...)`, and give any arrays for that whole."
)


class ErrorDecomposition(Tracker[Decomposition]):
    """Measures train, train-dev and dev error each epoch, and names the gaps that hold the model back.

    A split is a dataset or a DataLoader. Training is bit-identical with and without this callback.

    Args:
        train_dev: examples drawn like train and never trained on; see `hold_out`. Default: a
            `train_dev_dataloader()` method on the DataModule or the module.
        train: the training examples, without random augmentation. Default: the Trainer's.
        dev: a split, or a dict of several by name. Default: the Trainer's validation data.
        optimal_error: the least error possible, usually the best human-level error.
        target_error: the dev error that would be good enough.
        metrics: torchmetrics metrics to track on every split: one, a list, a dict or a collection.
        predict: `(module, batch) -> (predictions, targets)`. Default: the arguments of the step's own loss.
        train_examples: the size of the fixed sample that train error is measured on, or "all".
        error: a metric, or the name of one in `metrics`, to serve as the error. A score gives 1 - score.
        groups: which examples fail together, such as one speaker's clips: a key into the batch, a
            function of the batch, or a dict by split name of these or of arrays.
        costs: what a mistake on each example costs, given as `groups` is.
        task: what the outputs of `predict` are, where their shapes don't tell.
        ignore_index: a target that marks padding, besides -100 and the loss's own.
        trained_dev: examples like dev that the model trains on.
        optimal_dev_error: the optimal error on data like dev, if it differs from `optimal_error`.
        name: tells this callback's scalars and files from those of another of its kind.
        verbose: whether to print the result at the end.
    """

    _stem = "decomposition"
    _kind = Decomposition
    _loss: Course
    _auditor: Auditor
    _weights: SourceErrors | None
    _evaluations: Mapping[str, Evaluation]  # behind the latest result of this stage
    _constants: dict[str, float]  # each dev set's error for a constant answer

    def __init__(
        self,
        *,
        train_dev: Any = None,
        train: Any = None,
        dev: Any = None,
        optimal_error: float | None = None,
        target_error: float | None = None,
        metrics: Metrics | None = None,
        predict: Callable[[Any, Any], Any] | None = None,
        train_examples: int | Literal["all"] = 2_000,
        error: Metric | str | None = None,
        groups: Any = None,
        costs: Any = None,
        task: TaskName | None = None,
        ignore_index: int | None = None,
        trained_dev: Any = None,
        optimal_dev_error: float | None = None,
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(
            Options(predict, task, ignore_index, groups, named_metrics(metrics)), name=name, verbose=verbose
        )
        self._yardstick = Yardstick(error, costs, train_examples)
        self._goals = Goals(optimal_error, optimal_dev_error, target_error)
        self._goals.check(is_rate=False)  # until the task is known, they may be losses
        self._train, self._train_dev, self._dev, self._trained_dev = train, train_dev, dev, trained_dev
        self._start(afresh=True)

    def _new_client(self, stage: str) -> Follower:
        return self

    def extra_metrics(self) -> list[Metric]:
        return self._yardstick.extra_metrics()

    def choose_splits(self, catalog: Catalog) -> dict[str, Split]:
        devs = dev_sets.named_dev_sets(catalog.dev(self._dev))
        train, train_dev = catalog.train(self._train, self._yardstick.sample), catalog.train_dev(self._train_dev)
        if any(dev.is_same_data_as(train) for dev in devs.values()):
            train = catalog.train(self._train, None)  # so that the gap is exactly 0
        tests = {dev_sets.test_name(place): test for place, test in enumerate(catalog.test(most=len(devs)))}
        held = {**({} if train_dev is None else {"train_dev": train_dev}), **devs, **tests}
        self._findings = self._auditor.audit(train, held, catalog)
        self._dev_names = list(devs)
        splits = {"train": train, **held}
        if self._trained_dev is not None:
            splits["trained_dev"] = next(iter(catalog.dev({"trained_dev": self._trained_dev}).values()))
        for option, given in (("groups", self.options.groups), ("costs", self._yardstick.costs)):
            if isinstance(given, Mapping):
                dev_sets.check_split_names(given, option, list(splits), complete=option == "costs")
        self._weights = SourceErrors.of(self._runtime.trainer, catalog, self._train)
        splits |= self._weights.splits(self._train, self._yardstick.sample) if self._weights else {}
        self._split_costs = {name: self._yardstick.costs_of(name, split) for name, split in splits.items()}
        return splits

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        self._measure = self._yardstick.measure(self._runtime.options[self], task, trials)
        self._goals.check(is_rate=self._measure.is_rate)
        self._objection = objection

    def observe(self, evaluations: Mapping[str, Evaluation]) -> None:
        trainer, measure = self._runtime.trainer, self._measure
        self._constants = {name: self._constant_answer_error(name, evaluations[name]) for name in self._dev_names}
        splits = {name: self._measured(name, evaluation) for name, evaluation in evaluations.items()}
        sources = self._weigh(splits, evaluations)
        result = dev_sets.judge_each(splits, self._dev_names, self._goals, measure.name, is_rate=measure.is_rate)
        threshold, rare_class = threshold_if_skewed(evaluations[self._dev_names[0]])
        sure = {
            name: sure_error(evaluations[name])
            for name in ("train", "train_dev", *self._dev_names)
            if name in evaluations
        }

        def completed(own: Decomposition, dev: str) -> Decomposition:
            roles = {"train": "train", "train_dev": "train_dev", "dev": dev}
            found = {role: error for role, name in roles.items() if (error := sure.get(name))}
            return replace(own, sources=sources, sure_errors=found)

        each = {name: completed(own, name) for name, own in result.dev_sets.items()}
        result = replace(completed(result, self._dev_names[0]), dev_sets=each)
        result = self._publish(replace(result, threshold=threshold, rare_class=rare_class))
        self._evaluations = evaluations
        if self._runtime.stage == "fit":
            self._course.flush(trainer)
            if self._train is None:  # one that was given may be in another order
                self._course.note_order(trainer, evaluations["train"])
        with reporting("log its results"):
            scalars.log(trainer, self._scalars(result))
            if board := self._board():
                board.add_bounds(views.errors_and_gaps(result, self._prefix))
                board.add_text(f"{self._prefix}/verdict", str(result))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
        self._course.add(trainer, outputs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_evaluations": {}, "_auditor": Auditor(), "_weights": None}

    def _scalars(self, result: Decomposition) -> dict[str, float]:
        return views.scalars(result, self._prefix)

    def _start(self, *, afresh: bool) -> None:
        super()._start(afresh=afresh)
        if afresh:
            self._course = Course()
        self._evaluations = {}
        self._auditor = Auditor()
        self._constants = {}

    def _state(self) -> dict[str, Any]:
        return super()._state() | self._course.to_dict() | {"splits": self._auditor.descriptions}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._course = Course.from_dict(state)

    def _load(self, state: dict[str, Any]) -> None:
        if not self._is_looking_back:
            self._restore(state)
            self._auditor.expect(state["splits"])

    def _constant_answer_error(self, name: str, evaluation: Evaluation) -> float:
        if name in self._evaluations and self._evaluations[name].split is evaluation.split:
            return self._constants[name]  # it depends on the labels alone
        return self._measure.of_constant_answer(evaluation, self._split_costs[name])

    def _measured(self, name: str, evaluation: Evaluation) -> Measured:
        split, costs, finding = evaluation.split, self._split_costs[name], self._findings.get(name, Finding())
        broken = int(np.isnan(evaluation.outcomes.error).sum())
        where = f"{broken:,} of {len(split):,} outputs on {name} are not finite: see `error` in its Parquet file."
        return Measured(
            self._measure.estimate(evaluation, costs),
            examples=int(np.count_nonzero(evaluation.outcomes.count)) if evaluation.task.has_beliefs else len(split),
            metrics=evaluation.by_name(self._runtime.options[self].metrics),
            constant_answer_error=self._constants.get(name, np.nan),
            is_augmented=finding.is_augmented,
            has_bad_examples=0 < broken < len(split) * _BAD_EXAMPLES_SHARE,
            favours_rare=favours_rare_classes(evaluation),
            objection=finding.objection or self._objection,
            notes=[where] if broken else finding.notes,
        )

    def _weigh(self, splits: dict[str, Measured], evaluations: Mapping[str, Evaluation]) -> dict[str, Source]:
        """Put the weighted errors into `splits`, so that examples that are weighted away count as neither gap."""
        if self._weights is None:
            return {}
        error, sources, objection = self._weights.train(evaluations, self._measure, self._split_costs[BY_SOURCE])
        train, by_source = splits["train"], splits.pop(BY_SOURCE)
        splits["train"] = replace(train, objection=train.objection or objection)
        if error is not None:
            notes = ["Train and train-dev errors are weighted as the loss is."]
            if "train_dev" in splits:
                evaluation, costs = evaluations["train_dev"], self._split_costs["train_dev"]
                if (weights := self._weights.in_split(evaluation.split)) is None:
                    notes.append(_UNWEIGHTED_TRAIN_DEV)
                    del splits["train_dev"]
                else:
                    weighted = self._measure.estimate(evaluation, weights if costs is None else weights * costs)
                    splits["train_dev"] = replace(splits["train_dev"], error=weighted)
            splits["train"] = replace(train, error=error, examples=by_source.examples, notes=[*train.notes, *notes])
        return sources

    def _charts(self) -> Charts:
        return views.charts(self._result, self._prefix) if self._result else {}

    def _save(self, folder: Path, board: Board) -> None:
        stem, document = self._staged(folder), self._state()
        for name, evaluation in self._evaluations.items():
            path, split = files.outcomes_path(folder, stem, name), evaluation.split
            columns = {"group": evaluation.groups, "cost": self._split_costs[name]}
            files.write_outcomes(path, evaluation.task, evaluation.outcomes, split.ids, columns)
            document["task"] = evaluation.task.name
            document["task_error"] = TaskError(evaluation.task, has_costs=columns["cost"] is not None).name
            document.setdefault("outcomes", {})[name] = path.name
        files.write_document(folder / f"{stem}.json", document)
        if board and self._result:
            views.add_pictures(board, self._result, self._prefix)
