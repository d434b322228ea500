"""Comparing two models, or two recipes, example by example."""

from typing import Any

import numpy as np

from yearning.analysis import paired
from yearning.analysis.arrays import Array, checked_errors, per_example, refuse_misaligned, to_numpy
from yearning.analysis.comparison.difference import is_right_or_wrong, paired_difference, seed_spreads
from yearning.analysis.comparison.power import detectable_difference
from yearning.analysis.comparison.result import Comparison
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate, rate_estimate

_MOST_SEEDS, _FEWEST_LOSSES = 1_000, 11
_DETECTABLE_MARGINS = 1.43  # (1.96 + 0.84) / 1.96


def compare_errors(errors_a: Any, errors_b: Any, groups: Any) -> Comparison:
    refuse_misaligned(errors_a, errors_b, groups)
    a, b = _by_seed(errors_a, "errors_a"), _by_seed(errors_b, "errors_b")
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"`errors_a` has {a.shape[1]:,} examples, but `errors_b` {b.shape[1]:,}. Evaluate both models on the same "
            "examples, in the same order."
        )
    if a.shape[1] < _FEWEST_LOSSES and not (is_right_or_wrong(a) and is_right_or_wrong(b)):
        raise ValueError(
            f"There are only {a.shape[1]} errors a side. If they are each seed's error rate, give instead each seed's "
            "error on every example: shape (seeds, examples)."
        )
    groups = None if groups is None else per_example(groups, "groups", a.shape[1])
    return compare_outcomes(a, b, None, groups, is_rate=is_right_or_wrong(a) and is_right_or_wrong(b))


def compare_outcomes(a: Array, b: Array, sizes: Array | None, groups: Array | None, *, is_rate: bool) -> Comparison:
    """Each side is (seeds, n). An error is the sum of a row over the sum of `sizes`."""
    difference, examples = paired_difference(a, b, sizes, groups), a.shape[1]
    means = [side[0] if len(side) == 1 else side.mean(0) for side in (a, b)]
    changes, disagreement = means[0] - means[1], None
    detectable = _DETECTABLE_MARGINS * float(np.diff(difference.estimate.bounds)[0]) / 2
    if is_binary := is_rate and is_right_or_wrong(a) and is_right_or_wrong(b):
        disagreement = float(means[0].mean() + means[1].mean() - 2 * (means[0] @ means[1]) / examples)
        if len(a) == len(b) == 1 and sizes is None and groups is None:
            disagreement = np.count_nonzero(changes) / examples
            detectable = detectable_difference(examples, disagreement=disagreement) if disagreement else np.inf
    least = 0.499 if is_binary else 0

    def error(side: Array, mean: Array) -> Estimate:
        if is_binary and len(side) == 1 and sizes is None and groups is None:
            return rate_estimate(float(mean.mean()), examples)
        estimate = mean_estimate(mean, sizes, groups=groups, is_rate=is_rate)
        spreads = seed_spreads([side.sum(1) / (examples if sizes is None else sizes.sum())])
        return paired.widened(estimate, spreads[0], is_rate=is_rate) if spreads else estimate

    fixed, broke = np.flatnonzero(changes > least), np.flatnonzero(changes < -least)
    errors = error(a, means[0]), error(b, means[1])
    estimate, weight = difference.estimate, examples if sizes is None else sizes.sum()
    if is_rate:
        estimate = Estimate(estimate.value, *np.clip(estimate.bounds, -1, 1).tolist())
        detectable = detectable if detectable <= max(item.value for item in errors) else np.inf
    by_seed = (tuple((a.sum(1) / weight).tolist()), tuple((b.sum(1) / weight).tolist()))
    p_value = difference.p_value
    return Comparison(estimate, p_value, *errors, fixed, broke, examples, by_seed, disagreement, detectable, is_rate)


def _by_seed(errors: Any, name: str) -> Array:
    if isinstance(errors, list | tuple) and errors and hasattr(errors[0], "__len__") and np.ndim(errors[0]) > 0:
        if len(lengths := {len(row) for row in errors}) > 1:
            raise ValueError(f"The seeds of `{name}` have {sorted(lengths)} examples. Evaluate them all on the same.")
        errors = [to_numpy(row) for row in errors]
    array = to_numpy(errors)
    if array.ndim != 2 or array.shape[1] == 1:
        return checked_errors(array, name)[None]
    if len(array) > min(array.shape[1], _MOST_SEEDS):
        raise ValueError(f"`{name}` has shape {array.shape}. Give a row for each seed, and a column for each example.")
    rows = np.stack([checked_errors(row, f"{name}[{seed}]") for seed, row in enumerate(array)])
    if len(rows) > 1 and np.ptp(rows[0]) and (rows == rows[0]).all():
        return rows[:1]  # one model several times over says nothing of the seed
    return rows
