"""A figure together with its uncertainty."""

import math
from dataclasses import dataclass
from numbers import Real


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. A bare number is taken as exact and has no bounds."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval, which for an exact value is that value twice."""
        return (self.value, self.value) if self.low is None or self.high is None else (self.low, self.high)

    def __sub__(self, other: Estimate) -> Estimate:
        """The difference of two independent estimates, by Newcombe's square-and-add rule.

        Each side of the result is built from the matching sides of the inputs, so skewed intervals
        (few errors, heavy tails) stay skewed.
        """
        value = self.value - other.value
        if self.low is None and other.low is None:
            return Estimate(value)
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        below = math.hypot(self.value - low, other_high - other.value)
        above = math.hypot(high - self.value, other.value - other_low)
        return Estimate(value, value - below, value + above)

    def __mul__(self, other: Estimate) -> Estimate:
        """The product of two independent estimates that are not negative: `__sub__`'s rule, on their logarithms."""
        value = self.value * other.value
        if self.low is None and other.low is None:
            return Estimate(value)
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        if not value:
            return Estimate(value, 0.0, high * other_high)
        below = (
            math.hypot(math.log(self.value / low), math.log(other.value / other_low)) if low * other_low else math.inf
        )
        above = math.hypot(math.log(high / self.value), math.log(other_high / other.value))
        return Estimate(value, value * math.exp(-below), value * math.exp(above))

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        bounds = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{bounds}"

    def __str__(self) -> str:
        return format(self)


def check_level(value: object, name: str, *, is_rate: bool) -> None:
    """Refuse an error that the user gave as a goal, if it can't be one. None is no goal."""
    if value is None:
        return
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"`{name}` is {value!r}. Give a number that is not negative.")
    if is_rate and float(value) >= 1:
        raise ValueError(
            f"`{name}` is {value:g}, but error rates are fractions, not percents. "
            f"For {value:g}%, give {float(value) / 100:g}."
        )
