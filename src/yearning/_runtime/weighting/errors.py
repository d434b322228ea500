"""Train and train-dev error under weights: an example counts for as much as it does in the loss."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from lightning.pytorch import Trainer

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.kinds import callbacks_of
from yearning._runtime.options import BY_SOURCE
from yearning._runtime.tally import Evaluation
from yearning._runtime.weighting.lineage import aligned
from yearning._runtime.weighting.weigher import Weigher
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.measures import Measure
from yearning.analysis.weighting.result import Source
from yearning.analysis.weighting.scheme import as_array

_MOST_MISSING_SHARE = 0.02
_MOST_MEASURED_SOURCES = 100


class WeightedTrain(NamedTuple):
    error: Estimate | None  # None if the weights are equal, or if there is an objection
    sources: dict[str, Source]
    objection: str | None


class SourceErrors:
    """For one evaluation. Every rank must create it and ask it the same, since it may read data."""

    def __init__(self, weigher: Weigher, catalog: Catalog, train: object = None) -> None:
        self._catalog, self._ledger, self._is_known = catalog, weigher.ledger(catalog, train), weigher.is_known
        self._given, self.weights = weigher.given(), weigher.scaled(self._ledger)

    @staticmethod
    def of(trainer: Trainer, catalog: Catalog, train: object = None) -> SourceErrors | None:
        """None if the Trainer weights no loss."""
        weigher = next((item for item in callbacks_of(trainer) if isinstance(item, Weigher)), None)
        return None if weigher is None else SourceErrors(weigher, catalog, train)

    def splits(self, given: object, sample: int | None) -> dict[str, Split]:
        """A uniform sample of the training set may hold next to nothing of the source that matters most."""
        split = self._catalog.train(given, sample)
        if len(split) < split.population and split.has_index_ids and len(self._ledger.sources.names) > 1:
            split = self._catalog.train(given, sample, lambda data: self._ledger.in_dataset(data, is_train=True))
        return {BY_SOURCE: split}

    def unmeasured(self) -> dict[str, Source]:
        return Source.each(self._ledger.sources, self.weights, {})

    def train(self, evaluations: Mapping[str, Evaluation], measure: Measure, costs: Array | None) -> WeightedTrain:
        evaluation, sources = evaluations[BY_SOURCE], self._ledger.sources
        places, own = self._ledger.in_split(evaluation.split), 1.0 if costs is None else costs
        errors = {}
        if places is not None and measure.takes_costs and len(sources.names) <= _MOST_MEASURED_SOURCES:
            counted = evaluation.outcomes.count * own > 0
            members = {name: places == place for place, name in enumerate(sources.names)}
            errors = {
                name: measure.estimate(evaluation, own * is_in)
                for name, is_in in members.items()
                if counted[is_in].any()
            }
        table = Source.each(sources, self.weights, errors)
        if not self._is_known:
            fix = "Give the checkpoint as `ckpt_path=`, or give `LossWeighting` the last epoch's weights."
            return WeightedTrain(None, {}, f"It is not known which epoch's weights the model trained with. {fix}")
        if self.weights.are_equal:
            return WeightedTrain(None, table, None)
        if not measure.takes_costs:
            fix = "Use an `error` that can be: accuracy, precision, recall or an F-score."
            return WeightedTrain(None, table, f"The loss is weighted, but {measure.name} can't be. {fix}")
        if (weights := self.in_split(evaluation.split)) is None:
            fix = "Give `train=` every example of the training set, in its order."
            return WeightedTrain(None, table, f"The weights of the train split's examples can't be told. {fix}")
        return WeightedTrain(measure.estimate(evaluation, own * weights), table, None)

    def in_split(self, split: Split) -> Array | None:
        """Weights under which each source has its share of the loss. None if the split can't be given such."""
        if (places := self._ledger.in_split(split)) is None:
            return None
        weights = (places >= 0).astype(np.float64)
        if self.weights.is_by_example:
            is_known = split.has_index_ids
            found = aligned(as_array(self._given), split.dataset, is_train=split.name == "train") if is_known else None
            if found is None:
                return None
            weights *= found[split.ids]
        shares = self.weights.shares
        totals = np.bincount(places.clip(0), weights, len(shares))
        if shares[totals == 0].sum() > _MOST_MISSING_SHARE and len(shares) <= _MOST_MEASURED_SOURCES:
            return None
        weights *= np.divide(shares, totals, out=np.zeros(len(shares)), where=totals > 0)[places]
        return weights / weights.mean() if weights.any() else None
