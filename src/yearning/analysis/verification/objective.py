"""`verify_objective`: is the optimizer at fault, or what it optimizes?"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from yearning.analysis import paired as intervals
from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result

Verdict = Literal["optimizer", "objective", "simulator", "algorithm", "reward", "cant_tell"]

_TIE = 8  # units in the last place
_FINDINGS = {
    "optimizer": (
        "The optimizer is at fault: the reference does better on your own objective.",
        "more iterations, another step size or optimizer, scaled features",
        "changing the objective, until it is really optimized",
    ),
    "objective": (
        "The objective is at fault: it rates what you found at least as highly as the reference.",
        "another loss, other weights or regularization",
        "optimizing harder",
    ),
    "simulator": (
        "The simulator is at fault: the policy does well there, and badly in reality.",
        "a truer simulator; randomising what it gets wrong",
        "more training in this one",
    ),
    "algorithm": (
        "The learning algorithm is at fault: the reference earns more of your own reward.",
        "more training, more exploration, another algorithm or policy class",
        "changing the reward, until it is really optimized",
    ),
    "reward": (
        "The reward is at fault: the policy earns at least as much of it as the reference, which does better.",
        "a reward that prefers the reference",
        "more training",
    ),
}


@dataclass(frozen=True, repr=False)
class Diagnosis(Result):
    """`found` and `reference` are the objective's values. `advantage` is by how much the reference is better on it."""

    verdict: Verdict
    found: Estimate
    reference: Estimate
    advantage: Estimate
    notes: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        named = {"found": self.found, "reference": self.reference, "the reference's advantage": self.advantage}
        rows = [[name, *f"{value:.5g} ".split(" ", 1)] for name, value in named.items()]
        headline, *remedies = _FINDINGS.get(self.verdict, ("Can't tell.",))
        yield from (Table([["", "objective", ""], *rows]), headline)
        if remedies:
            yield Remedies(*remedies)
        yield Notes(self.notes)


def verify_objective(
    objective: Callable[[Any], Any],
    *,
    found: Any,
    reference: Any,
    maximize: bool,
    episodes: bool = False,
    paired: bool = False,
    performance: Callable[[Any], Any] | None = None,
    simulated: Any = None,
) -> Diagnosis:
    """Given a reference that does better than what you found, tell which of the two your own objective prefers.

    Args:
        objective: what your method optimizes, regularization included. It gives a number; or one for each episode.
        found, reference: what it takes: your solution and the better one, such as a policy's episodes and a person's.
        maximize: whether more of the objective is better.
        episodes: `found`, `reference` and `simulated` are lists of episodes, and the functions take one at a time.
        paired: the n-th episodes of `found` and `reference` start alike, which narrows the interval.
        performance: what you really care about; more is better. It checks that the reference does do better.
        simulated: the policy's episodes in the simulator, if `found` holds those in reality. It needs `performance`.

    >>> verify_objective(lambda w: (w - 3) ** 2, found=2.0, reference=2.9, maximize=False).verdict
    'optimizer'
    """
    if not isinstance(maximize, bool | np.bool_):
        raise TypeError(f"`maximize` is {maximize!r}. Give True for a reward or a likelihood, and False for a loss.")
    if simulated is not None and performance is None:
        raise ValueError("A bad reward is high in the simulator too, so `simulated` needs `performance=` to judge by.")
    given = {"found": found, "reference": reference, "simulated": simulated}
    precisions: list[Any] = []

    def values(function: Callable[[Any], Any], name: str) -> Array:
        result = to_numpy([function(item) for item in given[name]] if episodes else function(given[name]))
        if result.dtype.kind not in "biuf" or result.squeeze().ndim > 1 or not result.size or np.isnan(result).any():
            raise ValueError(
                f"For `{name}` a function gave {result!r:.60}. Return a number, or one for each episode; no NaN."
            )
        precisions.append(np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0)
        if not (episodes or maximize or simulated is not None):  # a loss for each example: their mean is the objective
            return np.asarray(result.mean(dtype=np.float64))
        return result.astype(np.float64).reshape(-1 if episodes or result.size > 1 else ())

    ours, theirs = values(objective, "found"), values(objective, "reference")
    advantage = _difference(theirs, ours, paired) if maximize else _difference(ours, theirs, paired)
    sizes = np.abs([ours.mean(), theirs.mean()])
    tie, is_control = (
        _TIE * max(precisions) * sizes[np.isfinite(sizes)].max(initial=0),
        bool(ours.ndim or simulated is not None),
    )

    def result(verdict: Verdict, *notes: str) -> Diagnosis:
        return Diagnosis(verdict, _mean(ours), _mean(theirs), advantage, notes)

    if episodes and ours.size == theirs.size == 1:
        return result("cant_tell", "One episode of each says nothing of how episodes vary.")
    if performance is not None:
        real = values(performance, "found")
        shortfall = _difference(values(performance, "reference"), real, paired)
        if not shortfall.bounds[0] > 0:
            return result(
                "cant_tell", f"The reference is not clearly better: it leads in performance by {shortfall:.3g}."
            )
        if simulated is not None:
            lost = _difference(values(performance, "simulated"), real, paired=False)
            note = f"The policy trails the reference by {shortfall:.3g}, and does {lost:.3g} better in the simulator."
            if lost.bounds[0] > 0 and lost.value >= shortfall.value / 2:
                return result("simulator", note)
            if lost.bounds[1] >= shortfall.value:
                return result("cant_tell", f"{note} It takes more episodes to clear the simulator.")
    if advantage.bounds[0] > tie:
        return result("algorithm" if is_control else "optimizer")
    if advantage.bounds[1] <= tie:
        return result("reward" if is_control else "objective")
    return result("cant_tell", "It takes more episodes, or `paired` ones, to tell which earns more.")


def _spread(values: Array) -> list[intervals.Spread]:
    return [intervals.over_units(values, np.ones(len(values)))] if values.size > 1 else []


def _mean(values: Array) -> Estimate:
    return intervals.estimate(values.mean(), _spread(values)) if values.size > 1 else Estimate(float(values.mean()))


def _difference(first: Array, second: Array, paired: bool) -> Estimate:
    if paired:
        if first.shape != second.shape:
            raise ValueError(f"`paired` episodes must be as many, but there are {first.size} and {second.size}.")
        return _mean(first - second)
    value, spreads = float(first.mean()) - float(second.mean()), [*_spread(first), *_spread(second)]
    if first.size == 1 < second.size or second.size == 1 < first.size:
        # One episode is taken to vary as much as one of the others does.
        spreads = [spreads[0]._replace(variance=spreads[0].variance * (1 + max(first.size, second.size)))]
    if math.isnan(value):
        raise ValueError("The objective is infinite for both. Compute it in logarithms, or in double precision.")
    return intervals.estimate(value, spreads) if spreads else Estimate(value)
