"""Following the training labels through one fit, by listening to its steps or by evaluating."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from lightning.pytorch import Trainer

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.fetcher import dataset_of, examples_by_index
from yearning._runtime.data.split import Split
from yearning._runtime.options import Options
from yearning._runtime.reviewing.listener import Listener
from yearning._runtime.tally import Evaluation
from yearning.analysis.arrays import Array
from yearning.analysis.labels.dynamics import Dynamics
from yearning.analysis.labels.function import Beliefs
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.tasks import Task

Method = Literal["listen", "evaluate", False]

_ALL_OF_TRAIN = "all_of_train"
_MOST_EXAMPLES = 20_000_000


class TrainLabels:
    def __init__(self, method: Method, train: Any) -> None:
        if method not in ("listen", "evaluate", False):
            raise ValueError(f"`train_labels` is {method!r}. Give 'listen', 'evaluate' or False.")
        self.method, self._train = method, train
        self.dynamics: Dynamics | None = None
        self.notes: tuple[str, ...] = ()
        self._listener: Listener | None = None
        self._is_evaluating = self._has_begun = False

    def start(self, trainer: Trainer, *, afresh: bool, is_needed: bool) -> None:
        self.close()
        self.dynamics, self.notes, self._has_begun = None if afresh else self.dynamics, (), False
        self._listener = Listener(trainer) if is_needed and self.method == "listen" else None
        self._is_evaluating = is_needed and self.method == "evaluate"

    def check(self, task: Task) -> None:
        if self._is_evaluating and not task.has_beliefs:
            raise ValueError(
                "`train_labels='evaluate'` needs one class for each example, and the model's scores for the classes. "
                "Leave it out."
            )
        if not task.has_beliefs:
            self.close()

    def splits(self, catalog: Catalog) -> dict[str, Split]:
        if not self._is_evaluating:
            return {}
        if not (split := catalog.train(self._train, None)).has_index_ids:
            raise ValueError(
                "`train_labels='evaluate'` needs examples that have an index. Give `train=` a dataset, or a loader "
                "whose collate function keeps their order."
            )
        return {_ALL_OF_TRAIN: split}

    def after_a_step(self, catalog: Catalog, options: Options) -> None:
        if self._listener and not self._has_begun:
            self._has_begun = True
            try:
                self._listener.begin(catalog, options)
            except Exception as reason:
                self._give_up(reason)

    def observe(self, catalog: Catalog, evaluations: Mapping[str, Evaluation]) -> None:
        try:
            if (evaluation := evaluations.get(_ALL_OF_TRAIN)) is not None:
                split, outcomes = evaluation.split, evaluation.outcomes
                self._add(split.source, split.ids[outcomes.stored > 0], Beliefs.of_outcomes(outcomes, evaluation.task))
            elif self._listener and (
                parts := [part for share in catalog.ranks.gather(self._listener.drain) for part in share]
            ):
                ids, *beliefs = map(np.concatenate, zip(*parts, strict=True))
                self._add(_loader(catalog), ids, Beliefs(*beliefs))
        except Exception as reason:
            self._give_up(reason)

    def suspects(self) -> LabelErrors | None:
        return self.dynamics.suspects() if self.dynamics else None

    def examples(self, catalog: Catalog, ids: Array) -> list[Any]:
        """On rank 0."""
        is_given = self.method == "evaluate" and self._train is not None
        source = self._train if is_given else _loader(catalog)
        return examples_by_index(source, ids) if catalog.ranks.rank == 0 else []

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener, self._is_evaluating = None, False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_listener": None}

    def _add(self, source: Any, ids: Array, beliefs: Beliefs) -> None:
        examples = len(dataset_of(source))
        if examples > _MOST_EXAMPLES:
            raise ValueError(f"there are over {_MOST_EXAMPLES:,} of them")
        if self.dynamics is None or len(self.dynamics) != examples:
            self.dynamics = Dynamics(examples)
        self.dynamics.add(ids % examples, beliefs)

    def _give_up(self, reason: Exception) -> None:
        other_way = " `train_labels='evaluate'` checks them with a pass of its own." * (self.method == "listen")
        cause = str(reason).partition("\n")[0].rstrip(".")
        self.notes = (f"The training labels were not checked: {cause}.{other_way}",)
        self.dynamics = None
        self.close()


def _loader(catalog: Catalog) -> Any:
    return next(iter(catalog.loaders.of("train").values()))
