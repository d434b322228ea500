"""What a threshold is chosen for, and the figures that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from yearning.analysis import stored
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate, rate_estimate

UNDEFINED = Estimate(0.0, 0.0, 1.0)  # the precision of never saying yes
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Figures:
    """`objective` is the F-beta score or the cost of an example, if the threshold was chosen for that."""

    precision: Estimate
    recall: Estimate
    f1: Estimate
    error: Estimate
    objective: Estimate | None

    def spanning(self, other: Figures) -> Figures:
        """With intervals that hold the other's too: where the choice is unstable, the folds' are not ours."""

        def span(own: Estimate | None, theirs: Estimate) -> Estimate | None:
            return own and Estimate(own.value, min(own.bounds + theirs.bounds), max(own.bounds + theirs.bounds))

        return Figures(*map(span, vars(self).values(), vars(other).values(), strict=True))  # type: ignore[arg-type]

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Figures:
        return Figures(**{name: stored.optional_estimate(item) for name, item in data.items()})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Goal:
    min_recall: float | None = None
    min_precision: float | None = None
    beta: float = 1.0
    false_positive_cost: float | None = None
    false_negative_cost: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_share = name.startswith("min_")
            if value is not None and not (isinstance(value, Real) and 0 < float(value) <= (1 if is_share else 1e100)):
                wanted = "a fraction above 0 and up to 1, such as 0.95" if is_share else "a positive number"
                raise ValueError(f"`{name}` is {value!r}. Give {wanted}.")
        if sum([self.beta != 1, self._has_costs, self._is_constrained]) > 1:
            raise ValueError("Choose one goal: `beta`, the costs, or `min_recall` and `min_precision`.")

    def __str__(self) -> str:
        if self.min_recall and self.min_precision:
            return f"best F1 with precision of {self.min_precision:.4g} and recall of {self.min_recall:.4g} or more"
        if self.min_recall:
            return f"best precision with recall of {self.min_recall:.4g} or more"
        if self.min_precision:
            return f"best recall with precision of {self.min_precision:.4g} or more"
        return "least cost" if self._has_costs else f"best F{self.beta:g}"

    @property
    def objective_name(self) -> str:
        return "cost" if self._has_costs else f"F{self.beta:g}" if self.beta != 1 else ""

    def best(self, hits: Array, alarms: Array, positives: int) -> tuple[int, bool]:
        """The best threshold, and whether it meets the constraints; if none does, the nearest.

        `hits` and `alarms` count the true and false positives of each, from the highest down. The first passes none.
        """
        is_distinct = np.diff(hits, prepend=0) > 0  # any other only adds false positives
        if self._has_costs:
            per_alarm, per_miss = self._costs
            costs = per_alarm * alarms + per_miss * (positives - hits)
            return int((costs <= costs.min() * (1 + _ROUNDING)).argmax()), True
        merit = hits / (hits + alarms + self.beta**2 * positives)
        if not self._is_constrained:
            return int((merit >= merit.max() * (1 - _ROUNDING)).argmax()), True
        precision, recall = hits / np.maximum(hits + alarms, 1), hits / positives
        has_recall = is_distinct & (recall >= (self.min_recall or 0) - _ROUNDING)
        is_met = has_recall & (precision >= (self.min_precision or 0) - _ROUNDING)
        if is_met.any() and self.min_precision:
            return int(np.where(is_met, merit if self.min_recall else recall, -1).argmax()), True
        # Of equal precisions, the one with the most recall.
        return len(hits) - 1 - int(np.where(has_recall, precision, -1)[::-1].argmax()), bool(is_met.any())

    def figures(self, cells: Array) -> Figures:
        """`cells`: (4,) true and false positives, then false and true negatives; or (4, groups)."""

        def ratio(totals: tuple[float, ...], sizes: tuple[float, ...], *, is_rate: bool = True) -> Estimate:
            if not (size := float(np.dot(sizes, cells).sum())):
                return UNDEFINED
            if cells.ndim == 2:
                return mean_estimate(np.dot(totals, cells), np.dot(sizes, cells), is_rate=is_rate)
            if set(totals + sizes) <= {0, 1} and is_rate:
                return rate_estimate(float(np.dot(totals, cells)) / size, size)
            return mean_estimate(np.repeat(totals, cells), np.repeat(sizes, cells), is_rate=is_rate)

        overlap = ratio((1, 0, 0, 0), (1, 1, 1, 0))  # Jaccard's index, a plain proportion that F1 is a function of
        f1 = Estimate(*(2 * share / (1 + share) for share in (overlap.value, *overlap.bounds)))
        objective, weight = None, self.beta**2
        if self._has_costs:
            objective = ratio((0, *self._costs, 0), (1, 1, 1, 1), is_rate=False)
        elif self.beta != 1:
            objective = ratio((1 + weight, 0, 0, 0), (1 + weight, 1, weight, 0))
        precision, recall = ratio((1, 0, 0, 0), (1, 1, 0, 0)), ratio((1, 0, 0, 0), (1, 0, 1, 0))
        return Figures(precision, recall, f1, ratio((0, 1, 1, 0), (1, 1, 1, 1)), objective)

    @property
    def _is_constrained(self) -> bool:
        return bool(self.min_recall or self.min_precision)

    @property
    def _has_costs(self) -> bool:
        return bool(self.false_positive_cost or self.false_negative_cost)

    @property
    def _costs(self) -> tuple[float, float]:
        return self.false_positive_cost or 1.0, self.false_negative_cost or 1.0
