"""`choose_threshold`: the score above which to say yes."""

import math
from typing import Any, NamedTuple

import numpy as np

from yearning.analysis.arrays import Array, codes, per_example, refuse_misaligned, to_numpy
from yearning.analysis.thresholds.goal import Figures, Goal
from yearning.analysis.thresholds.result import Threshold, Thresholds

_FOLDS = 10
_MOST_CANDIDATES = 20_000  # for each fold; the threshold itself is chosen among all
_CURVE_POINTS = 100


class _Side(NamedTuple):
    """The examples of one class, from the lowest score up."""

    scores: Array
    units: Array | None

    def passing(self, thresholds: Array) -> Array:
        return len(self.scores) - np.searchsorted(self.scores, thresholds)


def choose_threshold(
    scores: Any,
    labels: Any,
    *,
    min_recall: float | None = None,
    min_precision: float | None = None,
    beta: float = 1.0,
    false_positive_cost: float | None = None,
    false_negative_cost: float | None = None,
    groups: Any = None,
) -> Any:
    """The threshold with the best F1, or the best for another goal. An example is positive if score >= threshold.

    Args:
        scores, labels: (n,) any scores, and 0 or 1; this gives a `Threshold`. Or (n, labels), for `Thresholds`.
        min_recall: take the best precision that has this recall.
        min_precision: take the best recall that has this precision. With both, the best F1 that meets them.
        beta: take the best F-beta, in which recall counts `beta` times as much as precision.
        false_positive_cost, false_negative_cost: take the least cost. One that is left out is 1.
        groups: (n,) labels of examples that succeed or fail together.

    >>> choose_threshold([0.1, 0.4, 0.4, 0.7, 0.9], [0, 1, 0, 1, 1], min_precision=0.9).threshold
    0.7
    """
    goal = Goal(min_recall, min_precision, beta, false_positive_cost, false_negative_cost)
    refuse_misaligned(scores, labels, groups)
    names = tuple(map(str, getattr(scores, "columns", ())))
    scores, labels = (item[:, 0] if item.shape[1:] == (1,) else item for item in map(to_numpy, (scores, labels)))
    if scores.shape != labels.shape or scores.ndim not in (1, 2):
        fix = (
            "the score of class 1, `scores[:, 1]`" if scores.shape == (*labels.shape, 2) else "a 0 or 1 for each score"
        )
        raise ValueError(f"`scores` has shape {scores.shape}, but `labels` {labels.shape}. Give {fix}.")
    units = None if groups is None else codes(per_example(groups, "groups", len(scores)))
    if scores.ndim == 1:
        return _choose(scores, labels, units, goal, "")
    names = names or tuple(map(str, range(scores.shape[1])))
    columns = zip(names, scores.T, labels.T, strict=True)
    return Thresholds(
        tuple(_choose(own, truth, units, goal, f" of label {name}") for name, own, truth in columns), names
    )


def _choose(scores: Array, labels: Array, units: Array | None, goal: Goal, which: str) -> Threshold:
    is_positive = _checked(scores, labels, which)
    scores = scores if scores.dtype.kind == "f" else scores.astype(np.float64)
    sides = positive, negative = _side(scores, units, is_positive), _side(scores, units, ~is_positive)
    # The best threshold is always at a positive's score, or above every score.
    firsts = np.flatnonzero(np.append(True, positive.scores[1:] != positive.scores[:-1]))
    count, rising = len(positive.scores), positive.scores[firsts]
    hits, alarms = (np.append(0, passing[::-1]) for passing in (count - firsts, negative.passing(rising)))
    best, is_met = goal.best(hits, alarms, count)
    threshold = float(rising[-best]) if best else math.inf
    chosen = goal.figures(
        _cells(sides, [_passes(side, hits[best] if side is positive else alarms[best]) for side in sides])
    )
    if not is_met:
        raise ValueError(
            f"No threshold{which} has a precision of {goal.min_precision:g}"
            f"{f' with a recall of {goal.min_recall:g}' if goal.min_recall else ''}. The nearest is {threshold!r}, "
            f"with precision {chosen.precision.value:.4g} and recall {chosen.recall.value:.4g}. Ask for less."
        )
    shown = np.unique(np.searchsorted(hits, np.linspace(1, count, _CURVE_POINTS)).tolist() + [best] * bool(best))
    curve = np.column_stack([hits[shown] / count, hits[shown] / (hits[shown] + alarms[shown])]).round(4)
    says_yes = 2 * count > len(scores)
    majority = goal.figures(_cells(sides, [np.full(len(side.scores), says_yes) for side in sides]))
    tried = np.union1d(rising[:: 1 + len(rising) // _MOST_CANDIDATES], rising[-max(best, 1)])
    held_out = (found := _held_out(sides, tried, goal)) and found.spanning(chosen)
    return Threshold(threshold, goal, chosen, held_out, majority, count, len(scores), tuple(map(tuple, curve.tolist())))


def _held_out(sides: tuple[_Side, _Side], rising: Array, goal: Goal) -> Figures | None:
    """Cross-validation of the choice. Each fold's counts are those of all the examples, less its own."""
    generator, folds, by_fold = np.random.default_rng(0), [], []
    fold_of_unit = (
        generator.permutation(max(0 if side.units is None else side.units.max() for side in sides) + 1) % _FOLDS
    )
    for side in sides:
        count = len(side.scores)
        if side.units is not None:
            folds.append(fold_of_unit[side.units])
        else:  # a few are dealt out evenly, so that no fold has them all
            folds.append(
                generator.permutation(count) % _FOLDS if count < 1_000 else generator.integers(_FOLDS, size=count)
            )
        # For each example, how many thresholds it fails.
        fails = np.repeat(
            np.arange(len(rising), -1, -1), np.diff(count - side.passing(rising), prepend=0, append=count)
        )
        counts = np.bincount(fails * _FOLDS + folds[-1], minlength=(len(rising) + 1) * _FOLDS).reshape(-1, _FOLDS)
        others = np.vstack([np.zeros(_FOLDS, int), counts.cumsum(0)])
        by_fold.append((others.sum(1, keepdims=True) - others).T)
    if not all(rest[:, -1].all() for rest in by_fold):
        return None
    choices = np.array([goal.best(hits[:-1], alarms[:-1], hits[-1])[0] for hits, alarms in zip(*by_fold, strict=True)])
    decisions = []
    for side, fold in zip(sides, folds, strict=True):
        passed = np.append(0, side.passing(rising)[::-1])[choices]
        decisions.append(np.arange(len(fold)) >= (len(fold) - passed)[fold])
    return goal.figures(_cells(sides, decisions))


def _side(scores: Array, units: Array | None, is_member: Array) -> _Side:
    own = np.compress(is_member, scores)
    if units is None:
        own.sort()
        return _Side(own, None)
    order = np.argsort(own)
    return _Side(own[order], units[is_member][order])


def _passes(side: _Side, count: int) -> Array:
    return np.repeat([False, True], [len(side.scores) - count, count])


def _cells(sides: tuple[_Side, _Side], decisions: list[Array]) -> Array:
    pairs = [
        (side, says if answer else ~says)
        for answer in (True, False)
        for side, says in zip(sides, decisions, strict=True)
    ]
    if sides[0].units is None:
        return np.array([np.count_nonzero(says) for _, says in pairs])
    count = max(side.units.max() for side in sides if side.units is not None) + 1
    return np.array([np.bincount(side.units[says], minlength=count) for side, says in pairs if side.units is not None])


def _checked(scores: Array, labels: Array, which: str) -> Array:
    if scores.dtype.kind not in "biuf" or labels.dtype.kind not in "biuf":
        raise ValueError("`scores` must be numbers, and `labels` 0 or 1. For names, give `labels == 'spam'`.")
    if (is_nan := np.isnan(scores)).any():
        raise ValueError(
            f"{is_nan.sum():,} `scores`{which} are NaN, the first at row {is_nan.argmax():,}. Drop those rows, or "
            "mend the model."
        )
    is_positive = labels == 1
    if (is_other := ~is_positive & (labels != 0)).any():
        raise ValueError(f"`labels`{which} is {labels[is_other.argmax()]} at row {is_other.argmax():,}. Give 0 or 1.")
    if is_positive.all() or not is_positive.any():
        raise ValueError(f"All {len(labels):,} `labels`{which} are of one class. A threshold needs examples of both.")
    return np.asarray(is_positive)
