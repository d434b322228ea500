"""Which configurations of a system to evaluate, and how each part's gain is made of their scores."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from yearning.analysis.arrays import Array

Order = Literal["given", "alone", "average"]

MOST_EXACT_PARTS = 8
_USUAL_ORDERS = 64


@dataclass(frozen=True, eq=False)
class Design:
    """A part's gain is a weighted sum of the configurations' scores.

    Attributes:
        configurations: the parts that are changed in each. The first changes none.
        weights: (parts, configurations)
        samples: where orders are sampled, for each pair of them the configurations (2, parts, 2) just before and
            after each part is changed.
    """

    configurations: list[frozenset[str]]
    weights: Array
    samples: Array | None = None


def design(parts: Sequence[str], order: Order, orders: int | None, seed: int) -> Design:
    """`orders`: how many to sample. None evaluates every configuration, unless there are too many."""
    count = len(parts)
    if order == "given":
        return _of_steps(parts, [(part, frozenset(parts[:place]), 1.0) for place, part in enumerate(parts)])
    if order == "alone":
        return _of_steps(parts, [(part, frozenset(), 1.0) for part in parts])
    if orders is None and count <= MOST_EXACT_PARTS:
        steps = [
            (part, frozenset(before), 1 / (count * math.comb(count - 1, size)))
            for size in range(count)
            for part in parts
            for before in itertools.combinations([other for other in parts if other != part], size)
        ]
        return _of_steps(parts, steps)
    # Each order goes with its reverse, which cancels what two parts do together.
    generator = np.random.default_rng(seed)
    drawn = [generator.permutation(count).tolist() for _ in range(-(-(orders or _USUAL_ORDERS) // 2))]
    walks = [[parts[place] for place in walk] for forward in drawn for walk in (forward, forward[::-1])]
    steps = [(part, frozenset(walk[: walk.index(part)]), 1 / len(walks)) for walk in walks for part in parts]
    found = _of_steps(parts, steps)
    place = {configuration: number for number, configuration in enumerate(found.configurations)}
    samples = np.array([(place[before], place[before | {part}]) for part, before, _ in steps])
    return Design(found.configurations, found.weights, samples.reshape(len(drawn), 2, count, 2))


def _of_steps(parts: Sequence[str], steps: list[tuple[str, frozenset[str], float]]) -> Design:
    """Each step changes one part, after some others have been."""
    weights: dict[frozenset[str], Counter[str]] = {frozenset(): Counter()}
    for part, before, weight in steps:
        weights.setdefault(before, Counter())[part] -= weight  # type: ignore[assignment]
        weights.setdefault(before | {part}, Counter())[part] += weight  # type: ignore[assignment]
    return Design(list(weights), np.array([[row[part] for row in weights.values()] for part in parts], float))
