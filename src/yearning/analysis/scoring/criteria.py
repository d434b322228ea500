"""The metric to optimize, the limits on the others, and the one number that ranks models by them."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

# Beyond any real metric, yet finite, since EarlyStopping ends a fit at infinity.
UNMET = 1e12
_MOST_SHORTFALL = 1e6
_TESTS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_LIMIT = re.compile(r"\s*(<=|<|>=|>)\s*([^\s<>=]+)\s*")
_ROUNDING = 2e-7  # Lightning logs in single precision, in which 0.9 is below 0.9


@dataclass(frozen=True)
class Limit:
    metric: str
    test: str
    bound: float

    def __str__(self) -> str:
        return f"{self.test} {self.bound:g}"

    def holds(self, value: float) -> bool:
        return bool(
            _TESTS[self.test](self.bound if math.isclose(value, self.bound, rel_tol=_ROUNDING) else value, self.bound)
        )

    def shortfall(self, value: float) -> float:
        """As a share of the bound, so that limits in different units add up."""
        if self.holds(value):
            return 0.0
        share = abs(value - self.bound) / (abs(self.bound) or 1)
        return min(share, _MOST_SHORTFALL) if math.isfinite(share) else _MOST_SHORTFALL


@dataclass(frozen=True)
class Criteria:
    metric: str
    maximize: bool
    limits: tuple[Limit, ...]

    @staticmethod
    def of(maximize: Any, minimize: Any, satisfice: Any) -> Criteria:
        metric = minimize if maximize is None else maximize
        if (maximize is None) == (minimize is None) or not isinstance(metric, str):
            raise ValueError(
                "Log the metric, and give its name, as `maximize='val_acc'` or `minimize='val_loss'`. The others go in "
                "`satisfice={'latency_ms': '<= 100'}`."
            )
        if not isinstance(satisfice, Mapping | None):
            raise TypeError(f"`satisfice` is {satisfice!r:.80}. Give a dict, such as {{'latency_ms': '<= 100'}}.")
        limits = (limit for name, given in (satisfice or {}).items() for limit in _limits(str(name), given))
        return Criteria(metric, maximize is not None, tuple(limits))

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Criteria:
        return Criteria(data["metric"], data["maximize"], tuple(Limit(**limit) for limit in data["limits"]))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *(limit.metric for limit in self.limits)]))

    def unmet(self, values: Mapping[str, float]) -> list[Limit]:
        return [limit for limit in self.limits if not limit.holds(values[limit.metric])]

    def score(self, values: Mapping[str, float], *, has_diverged: bool) -> float:
        """The metric itself if every limit is met. Otherwise worse than any such, and the worse the further off."""
        shortfall = sum(limit.shortfall(values[limit.metric]) for limit in self.limits)
        if has_diverged:
            shortfall = _MOST_SHORTFALL * (len(self.limits) + 1)
        elif not self.unmet(values):
            return values[self.metric]
        else:  # of those that miss alike, as they do by latency, the best is still the one to keep
            gain = values[self.metric] * (1 if self.maximize else -1)
            shortfall += (50 - math.asinh(gain)) / 500
        return float(np.float32((-UNMET if self.maximize else UNMET) * (1 + shortfall)))  # as monitors will see it


def _limits(metric: str, given: Any) -> list[Limit]:
    if isinstance(given, str) and (found := _LIMIT.fullmatch(given)):
        try:
            if math.isfinite(bound := float(found[2])):
                return [Limit(metric, found[1], bound)]
        except ValueError:
            pass
    elif isinstance(given, Sequence) and len(given) == 2 and all(isinstance(item, Real | None) for item in given):
        limits = [
            Limit(metric, test, float(bound))
            for test, bound in zip((">=", "<="), given, strict=True)
            if bound is not None
        ]
        if limits and limits[0].bound <= limits[-1].bound:
            return [limit for limit in limits if math.isfinite(limit.bound)]
    raise ValueError(
        f"`satisfice` has {given!r} for {metric!r}. Say which side is good enough, in the metric's own unit: '<= 100', "
        "'>= 0.9', or a pair (least, most)."
    )
