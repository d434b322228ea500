"""The result of a decomposition, and its stored form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from yearning.analysis.blocks import Block
from yearning.analysis.decomposition.summary import headline, summarize
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.stored import estimates
from yearning.analysis.thresholds.result import Threshold
from yearning.analysis.weighting.result import Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["meets_target", "gaps_found", "cant_tell", "withheld", "diverged"]


class _Entry:
    """Exposes one key of a mapping field as an attribute, which is None where it is unknown."""

    def __init__(self, mapping: str) -> None:
        self._mapping = mapping

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Decomposition | None, owner: type) -> Estimate | None:
        entries: Mapping[str, Estimate] = getattr(result, self._mapping, {})
        return entries.get(self._name)


@dataclass(frozen=True, repr=False)
class Decomposition(Result):
    """Where a model's error comes from. Print it for the table, the verdict and what to do.

    Attributes:
        errors: the error on each split, and the optimal errors that were given.
        gaps: the gaps that the inputs allow, from train towards test.
        causes: the gaps that are both certain and substantial, largest first.
        notes: what else the reader must know, including why anything is withheld.
        examples: how many examples each error was measured on.
        metrics: `metrics[split][name]`, for the metrics that were asked for.
        dev_sets: with several dev sets, the result for each. The other fields describe the first.
        epoch, step: the Trainer's `current_epoch` and `global_step` at the measurement.
        sources: under `LossWeighting`, each source's share of the weight and its train error.
        sure_errors: for classes, the error on the part of each split of which the model is surest.
        threshold: if one of two classes is rare in dev, the best one for F1 on the probability of `rare_class`.
        beats_constant: False if on dev the model is not clearly better than always giving one answer.
        favours_rare: whether many of the mistakes, on train and on dev, come of giving rare classes too often.
    """

    errors: Mapping[str, Estimate]
    gaps: Mapping[str, Estimate]
    causes: tuple[str, ...]
    verdict: Verdict
    notes: tuple[str, ...]
    target_error: float | None
    error_name: str
    is_rate: bool
    examples: Mapping[str, int] = field(default_factory=dict)
    metrics: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict)
    dev_sets: Mapping[str, Decomposition] = field(default_factory=dict)
    epoch: int | None = None
    step: int | None = None
    sources: Mapping[str, Source] = field(default_factory=dict)
    sure_errors: Mapping[str, Estimate] = field(default_factory=dict)
    threshold: Threshold | None = None
    rare_class: int | None = None
    beats_constant: bool = True
    favours_rare: bool = False

    train_dev = _Entry("errors")
    test = _Entry("errors")
    avoidable_bias = _Entry("gaps")
    bias = _Entry("gaps")
    variance = _Entry("gaps")
    data_mismatch = _Entry("gaps")
    variance_or_mismatch = _Entry("gaps")
    overfit_to_dev = _Entry("gaps")

    @property
    def train(self) -> Estimate:
        return self.errors["train"]

    @property
    def dev(self) -> Estimate:
        return self.errors["dev"]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each error and the gaps between them. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis.decomposition.plot import plot

        return plot(self, ax)

    @property
    def headline(self) -> str:
        return headline(self)

    def blocks(self) -> Iterator[Block]:
        return summarize(self)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Decomposition:
        revived = {
            "errors": estimates(data["errors"]),
            "gaps": estimates(data["gaps"]),
            "causes": tuple(data["causes"]),
            "notes": tuple(data["notes"]),
            "metrics": {split: estimates(values) for split, values in data["metrics"].items()},
            "dev_sets": {name: Decomposition.from_dict(other) for name, other in data["dev_sets"].items()},
            "sources": Source.from_dicts(data.get("sources", {})),
            "sure_errors": estimates(data.get("sure_errors", {})),
            "threshold": data.get("threshold") and Threshold.from_dict(data["threshold"]),
        }
        return Decomposition(**{**data, **revived})
