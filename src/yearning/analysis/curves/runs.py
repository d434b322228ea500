"""The fits of a curve, and the points that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from yearning.analysis.estimate import Estimate
from yearning.analysis.stored import estimate, estimates, plain_fields

_UNKNOWN = Estimate(math.nan)


@dataclass(frozen=True)
class Run:
    """One fit, measured with the weights that it ended with.

    Attributes:
        size: the examples asked for. `examples` is how many it got, which differs if groups are kept whole.
        metrics: `metrics[split][name]`, for the metrics that were asked for.
        constant_answer_error: the dev error of a model that ignores its input, where that can be told.
        favours_rare: whether it gives rare classes far too often, on train and on dev, as class weights make it.
        augmented: the splits whose examples changed from one read to the next.
        failure: why there are no errors, if the fit failed or was stopped.
    """

    size: int
    repeat: int
    examples: int
    train: Estimate = _UNKNOWN
    dev: Estimate = _UNKNOWN
    steps: int = 0
    epochs: int = 0
    metrics: Mapping[str, Mapping[str, Estimate]] = field(default_factory=dict)
    constant_answer_error: float | None = None
    favours_rare: bool = False
    augmented: tuple[str, ...] = ()
    dev_fingerprint: str | None = None
    failure: str | None = None

    @property
    def has_errors(self) -> bool:
        return math.isfinite(self.train.value) and math.isfinite(self.dev.value)

    @property
    def has_diverged(self) -> bool:
        return self.failure is None and not self.has_errors

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Run:
        revived = {
            "train": estimate(data["train"]),
            "dev": estimate(data["dev"]),
            "metrics": {split: estimates(values) for split, values in data["metrics"].items()},
            "augmented": tuple(data["augmented"]),
        }
        return Run(**{**data, **revived})


def by_size(runs: Sequence[Run]) -> list[list[Run]]:
    rows: dict[int, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.size, run.repeat)):
        rows.setdefault(run.size, []).append(run)
    return list(rows.values())


def points(rows: Sequence[Sequence[Estimate]], *, is_rate: bool) -> tuple[Estimate, ...]:
    """The mean error at each size. Its interval allows for the examples measured on, and for the spread of runs.

    A few runs say little of their spread, so that of the neighbouring sizes counts too.
    """
    values = [np.array([error.value for error in row]) for row in rows]
    result = []
    for place, row in enumerate(rows):
        if not row:
            result.append(_UNKNOWN)
            continue
        near = [errors for errors in values[max(place - 1, 0) : place + 2] if len(errors) > 1]
        freedom = sum(len(errors) - 1 for errors in near)
        variance = sum(errors.var() * len(errors) for errors in near) / max(freedom, 1)
        if len(row) > 1:
            variance = max(variance, values[place].var(ddof=1))
        spread = float(special.stdtrit(max(freedom, 1), 0.975)) * math.sqrt(variance / len(row))
        mean = float(values[place].mean())
        low, high = np.mean([error.bounds for error in row], 0).tolist()
        low, high = mean - math.hypot(mean - low, spread), mean + math.hypot(high - mean, spread)
        result.append(Estimate(mean, max(low, 0.0) if mean >= 0 else low, min(high, 1.0) if is_rate else high))
    return tuple(result)
