"""Measuring a fit's train and dev error, once, when it ends."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DataLoader, SubsetRandomSampler
from torchmetrics import Metric

from yearning._runtime.data.audit import Auditor, augmented
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.fetcher import dataset_of
from yearning._runtime.data.origins import as_array
from yearning._runtime.data.recipe import Recipe, is_indexed
from yearning._runtime.data.split import Split
from yearning._runtime.data.twins import have_a_field_in_common
from yearning._runtime.isolation import on_its_device
from yearning._runtime.options import BY_SOURCE, Options, Yardstick
from yearning._runtime.runtime import Runtime
from yearning._runtime.tally import Evaluation
from yearning._runtime.weighting.errors import SourceErrors
from yearning.analysis.arrays import Array
from yearning.analysis.curves.runs import Run
from yearning.analysis.decomposition.dev_sets import named_dev_sets
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import count_units
from yearning.analysis.measures import Measure
from yearning.analysis.rebalancing import favours_rare_classes
from yearning.analysis.tasks import Task

_GLANCE = 256
_FEW_GROUPS = 10


class Gauge:
    """A client of the runtime of one fit."""

    runtime: Runtime
    measure: Measure
    splits: dict[str, Split]  # train, then dev
    objection: str | None  # why no verdict may rest on its numbers

    def __init__(
        self,
        options: Options,
        yardstick: Yardstick,
        *,
        clean_train: Any = None,
        dev: Any = None,
        part: Array | None = None,
        auditor: Auditor | None = None,
    ) -> None:
        """`part`: which examples of `clean_train` are trained on. Default: those that the Trainer's loader draws."""
        self.options, self._yardstick, self._auditor = options, yardstick, auditor
        self._clean_train, self._dev, self._part = clean_train, dev, part
        self._train: DataLoader[Any] | None = None
        self._aside: Callable[[Catalog], dict[str, Split]] | None = None
        self.notes: list[str] = []

    def extra_metrics(self) -> list[Metric]:
        return self._yardstick.extra_metrics()

    def choose_splits(self, catalog: Catalog) -> dict[str, Split]:
        if self._clean_train is not None and self._train is None:
            self._train = self._clean_loader(catalog)
        if self._aside:
            return self._aside(catalog)
        devs = named_dev_sets(catalog.dev(self._dev))
        name, dev = next(iter(devs.items()))
        self.splits = {"train": catalog.train(self._train, self._yardstick.sample), name: dev}
        self.notes = [f"Dev is the first of {len(devs)} dev sets, {name}. `dev=` chooses another."] * (len(devs) > 1)
        groups = self.runtime.options[self].groups_of(name, dev)
        if groups is not None and (count := count_units(len(dev), groups)) < _FEW_GROUPS:
            self.notes.append(f"Dev has only {count} groups, so its intervals are wide. More groups narrow them.")
        self._objection_to_data = None
        if self._auditor:
            findings = self._auditor.audit(self.splits["train"], {name: dev}, catalog)
            if overlap := findings[name].objection:
                raise ValueError(overlap)
            self._objection_to_data = findings["train"].objection
            self.notes += [*findings["train"].notes, *findings[name].notes]
        self._weights = SourceErrors.of(self.runtime.trainer, catalog)
        splits = self.splits | (self._weights.splits(self._train, self._yardstick.sample) if self._weights else {})
        self._costs = {name: self._yardstick.costs_of(name, split) for name, split in splits.items()}
        return splits

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        self.measure = self._yardstick.measure(self.runtime.options[self], task, trials)
        self.objection = self._objection_to_data or objection

    @property
    def augmented(self) -> tuple[str, ...]:
        names = augmented(self.splits)
        return tuple(role for role, name in zip(("train", "dev"), self.splits, strict=True) if name in names)

    def glance(self) -> Evaluation:
        """Evaluate a few training examples."""
        return self._measure_aside(lambda catalog: {"train": catalog.train(self._train, _GLANCE)})

    def on_dev(self) -> tuple[Evaluation, Array | None]:
        """Evaluate dev alone. Also returns its costs."""
        *_, name = self.splits
        return self._measure_aside(lambda _: {name: self.splits[name]}), self._costs[name]

    def on_examples(self, indices: Array) -> Evaluation:
        """Evaluate these examples of the training set, whether or not they were trained on."""
        (own,) = self.runtime.catalog.loaders.of("train").values()
        loader = _loader_of(own.dataset, indices, Recipe.of(own))
        return self._measure_aside(lambda catalog: {"train": catalog.train(loader, None)})

    def run(self, size: int, repeat: int, examples: int) -> Run:
        trainer = self.runtime.trainer
        with on_its_device(trainer):
            evaluations = self.runtime.measure(self)
        (train_name, train), (dev_name, dev), *_ = evaluations.items()
        train_error = self.measure.estimate(train, self._costs[train_name])
        if self._weights:
            weighted, _, objection = self._weights.train(evaluations, self.measure, self._costs[BY_SOURCE])
            train_error, self.objection = weighted or train_error, self.objection or objection
        constant = self.measure.of_constant_answer(dev, self._costs[dev_name])
        named = self.runtime.options[self].metrics
        return Run(
            size,
            repeat,
            examples,
            train=train_error,
            dev=self.measure.estimate(dev, self._costs[dev_name]),
            steps=trainer.global_step,
            epochs=trainer.current_epoch,
            metrics={"train": train.by_name(named), "dev": dev.by_name(named)} if named else {},
            constant_answer_error=constant if math.isfinite(constant) else None,
            favours_rare=favours_rare_classes(train) and favours_rare_classes(dev),
            augmented=self.augmented,
            dev_fingerprint=None if dev.split.is_random or not dev.split.has_index_ids else dev.split.fingerprint,
        )

    def _measure_aside(self, choose: Callable[[Catalog], dict[str, Split]]) -> Evaluation:
        self._aside = choose
        try:
            with on_its_device(self.runtime.trainer):
                (evaluation,) = self.runtime.measure(self).values()
            return evaluation
        finally:
            self._aside = None

    def _clean_loader(self, catalog: Catalog) -> DataLoader[Any]:
        """The examples that are trained on, read from the clean copy."""
        given, part = self._clean_train, self._part
        dataset = dataset_of(given)
        if part is None and (trained_on := catalog.trained_on()):
            trained, part = trained_on[0][0], as_array(trained_on[0][1])
            if not (is_indexed(dataset) and len(dataset) == len(trained) and have_a_field_in_common(dataset, trained)):
                raise ValueError(
                    f"`clean_train` must hold the same {len(trained):,} examples as the training set, in the same "
                    "order, without the random transform. Split both copies with the same `hold_out` call."
                )
        own = next(iter(catalog.loaders.of("train").values()), None)
        return _loader_of(
            dataset, [] if part is None else part, Recipe.of(given if isinstance(given, DataLoader) else own)
        )


def _loader_of(dataset: Any, indices: Any, recipe: Recipe) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        recipe.batch_size,
        sampler=SubsetRandomSampler(indices),
        collate_fn=recipe.collate,
        drop_last=recipe.full_batches,
        **recipe.workers,
    )
