"""Finding slices one after another, each among the examples that the earlier ones leave."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yearning.analysis.arrays import Array, codes, distinct
from yearning.analysis.slices.columns import Column, Condition
from yearning.analysis.slices.evidence import Null, likelihood_ratio
from yearning.analysis.slices.tables import Block, Tables

FALSE_ALARMS = 0.05
_SHARES = {1: (1.0,), 2: (0.5, 0.5), 3: (0.4, 0.4, 0.2)}  # of the false alarms, for each number of conditions
_BEAM = 25  # the pairs that a third condition is tried on
_TESTED = 3
_COST_OF_A_BOUND = 5.0  # in log-likelihood: about what the best of a hundred useless cuts gains


class Candidate(NamedTuple):
    ratio: float
    conditions: tuple[Condition, ...]


class Found(NamedTuple):
    conditions: tuple[Condition, ...]
    among: float  # how many slices it was picked from


def inside(conditions: Iterable[Condition], start: Array) -> Array:
    for condition in conditions:
        start = start & condition.holds()
    return start


class Search:
    """Leaving out what is found merges near-duplicates: once a slice is gone, its parents and twins are no worse."""

    def __init__(self, columns: Sequence[Column], chances: Array, groups: Array | None, depth: int, least: int) -> None:
        self._columns, self._chances, self._groups, self._least = columns, chances, groups, least
        self._depth = min(depth, len(columns))
        self._group_columns = [] if groups is None else _naming_groups(columns, codes(groups))
        self._left = np.ones(len(chances), bool)
        self._tables = Tables(columns, chances, pairs=self._depth > 1)
        self._tables.count(np.arange(len(chances)))

    def __iter__(self) -> Iterator[Found]:
        while self._depth and (found := self._next()):
            yield found
            taken = inside(found.conditions, self._left)
            self._tables.count(np.flatnonzero(taken), -1)
            self._left &= ~taken

    def _next(self) -> Found | None:
        """Of the slices that pass Bonferroni's test, the likeliest after a charge for its conditions."""
        left = self._left
        self._totals = float(np.count_nonzero(left)), float(self._chances[left].sum())
        null = Null(self._chances[left], None if self._groups is None else self._groups[left])
        passed, best = [], list[Candidate]()
        for depth, share in enumerate(_SHARES[self._depth], 1):
            best, tests = self._best(self._tables.blocks(depth)) if depth < 3 else self._extended(best)
            among = max(tests, 1) / share
            for candidate in best[: _TESTED if self._groups is None else _BEAM]:
                may_be_a_group = depth == 1 and candidate.conditions[0].column in self._group_columns
                rows = inside(candidate.conditions, left)[left]
                if null.p_value(rows, may_be_a_group=may_be_a_group) <= FALSE_ALARMS / among:
                    passed.append((candidate.ratio - math.log(among), Found(candidate.conditions, among)))
                    break
        if not passed:
            return None
        found = max(passed, key=lambda item: item[0])[1]
        return found._replace(conditions=self._settled(found.conditions))

    def _best(self, blocks: Iterable[Block], given: tuple[Condition, ...] = ()) -> tuple[list[Candidate], int]:
        """The best candidates, and how many were large enough to try."""
        all_rows, all_wrong = self._totals
        rate, best, tests = all_wrong / all_rows, [], 0
        bar = [0.0] * _BEAM  # a heap of the best ratios so far
        for block in blocks:
            rows, wrong = block.rows.ravel(), block.wrong.ravel()
            is_tried = (rows >= self._least) & (rows <= all_rows - self._least)
            tests += int(np.count_nonzero(is_tried))
            # Pearson's statistic is cheap, and never below the ratio.
            excess, scale = wrong - rate * rows, bar[0] * rate * (1 - rate) / all_rows
            worse = np.flatnonzero(is_tried & (excess > 0) & (excess * excess >= scale * rows * (all_rows - rows)))
            if not len(worse):
                continue
            ratios = likelihood_ratio(rows[worse], wrong[worse], all_rows, all_wrong)
            for place in np.argsort(-ratios, kind="stable")[:_TESTED]:
                best.append((float(ratios[place]), block.columns, worse[place], block.rows.shape))
                heapq.heappushpop(bar, best[-1][0])
        return [
            Candidate(ratio, given + tuple(map(self._condition, columns, np.unravel_index(cell, shape), strict=True)))
            for ratio, columns, cell, shape in heapq.nlargest(_BEAM, best, key=lambda item: item[0])
        ], tests

    def _condition(self, column: int, number: np.intp) -> Condition:
        return self._columns[column].condition(int(number))

    def _extended(self, pairs: list[Candidate]) -> tuple[list[Candidate], int]:
        """The pairs were chosen by their errors, so every triple counts as tried."""
        best = []
        for _, conditions in pairs:
            rows, used = np.flatnonzero(inside(conditions, self._left)), [item.column for item in conditions]
            others = (number for number, column in enumerate(self._columns) if column not in used)
            best += self._best((self._tables.within(rows, number) for number in others), conditions)[0]
        triples = itertools.combinations([len(column.spans) for column in self._columns], 3)
        return heapq.nlargest(_BEAM, best, key=lambda item: item.ratio), sum(map(math.prod, triples))

    def _settled(self, found: tuple[Condition, ...]) -> tuple[Condition, ...]:
        """Move each number's bounds to where they fit best, given the other conditions."""
        conditions = list(found)
        for place in [*range(len(found))] * 2:
            column = conditions[place].column
            if not column.is_ordered or conditions[place].start == column.levels:
                continue
            rows = inside(conditions[:place] + conditions[place + 1 :], self._left)
            starts, stops = np.triu_indices(column.levels + 1, 1)
            counts = (
                np.bincount(column.codes[rows], weights, column.levels) for weights in (None, self._chances[rows])
            )
            sizes, wrong = (sums[stops] - sums[starts] for sums in (np.append(0, part.cumsum()) for part in counts))
            bounds = np.where(column.is_exact & (stops == starts + 1), 1, (starts > 0) * 1 + (stops < column.levels))
            worth = likelihood_ratio(sizes, wrong, *self._totals) - _COST_OF_A_BOUND * np.maximum(bounds, 1)
            is_allowed = (sizes >= self._least) & (sizes <= self._totals[0] - self._least)
            choice = np.where(is_allowed, worth - 1e-9 * (stops - starts), -np.inf).argmax()
            conditions[place] = Condition(column, int(starts[choice]), int(stops[choice]))
        return tuple(conditions)


def _naming_groups(columns: Sequence[Column], groups: Array) -> list[Column]:
    """Those in which each value is one whole group."""

    def names_groups(column: Column) -> bool:
        is_named = column.codes < column.levels
        pairs = distinct(groups[is_named] * column.levels + column.codes[is_named])
        return column.is_exact and len(pairs) == len(distinct(groups[is_named])) == len(
            distinct(column.codes[is_named])
        )

    return list(filter(names_groups, columns))
