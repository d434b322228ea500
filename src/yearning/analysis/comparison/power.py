"""How large a dev set must be to show a difference, and the least difference that a given one can show."""

import math
from numbers import Real

import numpy as np
from scipy import optimize, special

from yearning.analysis.arguments import check_count
from yearning.analysis.intervals import NORMAL_QUANTILE

_SLACK = 0.015  # of power: the exact test is this much weaker than the formula says, even on many examples
_MOST_EXACT = 2_000  # disagreements; with more, the formula is within the slack


def dev_set_size(*, difference: float, disagreement: float, power: float = 0.8) -> int:
    """The examples that `compare` needs to detect a difference in error between two models, at the 5% level.

    n = (1.96 sqrt(disagreement) + z(power) sqrt(disagreement - difference²))² / difference², or more where the exact
    test would fall over 1.5 points short of `power`.

    Args:
        difference: between the two error rates.
        disagreement: the share of examples that just one of the two gets right. `compare` reports it.
        power: the chance of detecting it.

    >>> dev_set_size(difference=0.001, disagreement=0.01)
    78487
    """
    _check(difference=difference, disagreement=disagreement, power=power)
    if difference > disagreement:
        raise ValueError(
            f"`difference` is {difference:g}, but models that disagree on {disagreement:g} of the examples can't "
            "differ by more than that."
        )
    margin = NORMAL_QUANTILE * math.sqrt(disagreement) + special.ndtri(power) * math.sqrt(disagreement - difference**2)
    size = max(math.ceil((max(margin, 0) / difference) ** 2), 1)
    while size * disagreement < _MOST_EXACT and exact_power(size, difference, disagreement) < power - _SLACK:
        size = math.ceil(size * 1.005)
    return size


def detectable_difference(examples: int, *, disagreement: float, power: float = 0.8) -> float:
    """The least difference in error that a dev set of this size detects: the inverse of `dev_set_size`.

    It is infinite if the models disagree on too few of its examples for any.

    >>> round(detectable_difference(10_000, disagreement=0.01), 4)
    0.0028
    """
    check_count(examples, "examples")
    _check(disagreement=disagreement, power=power)

    def shortfall(difference: float) -> float:
        spread = math.sqrt(max(disagreement - difference**2, 1e-300))
        reached = special.ndtr((difference * math.sqrt(examples) - NORMAL_QUANTILE * math.sqrt(disagreement)) / spread)
        if examples * disagreement < _MOST_EXACT:
            reached = min(reached, exact_power(examples, difference, disagreement) + _SLACK)
        return float(power - reached)

    if shortfall(disagreement) > 0 or shortfall(0) <= 0:
        return math.inf if shortfall(0) > 0 else 0.0
    return float(optimize.brentq(shortfall, 0, disagreement, rtol=1e-4))


def exact_power(examples: int, difference: float, disagreement: float) -> float:
    """The chance that McNemar's exact test finds for the better model."""
    expected = examples * disagreement
    reach = 6 * math.sqrt(expected) + 6
    counts = np.arange(max(int(expected - reach), 1), min(int(expected + reach), examples) + 1)
    chances = np.diff(special.betaincc(*_tail(np.append(counts[0] - 1, counts), examples), disagreement))
    # The most disagreements that may go the other way: the normal guess, which is at most one off.
    most = np.floor((counts - 1 - NORMAL_QUANTILE * np.sqrt(counts)) / 2).clip(0) + 1
    for _ in range(3):
        most -= (most >= 0) & (special.bdtr(most.clip(0, counts), counts, 0.5) > 0.025)
    passes = special.bdtr(most.clip(0), counts, (1 - difference / disagreement) / 2) * (most >= 0)
    return float(chances @ passes)


def _tail(counts: np.ndarray, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """The incomplete beta function's arguments for a binomial count; `bdtr` takes at most 2^31 trials."""
    return counts + 1.0, np.maximum(trials - counts, 1e-300)


def _check(**shares: float) -> None:
    for name, value in shares.items():
        if not (isinstance(value, Real) and (0 < value < 1 or (value == 1 and name != "power"))):
            raise ValueError(f"`{name}` is {value!r}. Give a fraction between 0 and 1, not a percent.")
