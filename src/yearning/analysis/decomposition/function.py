"""`decompose`: the decomposition of errors that you already have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from yearning.analysis.arrays import Array, checked_costs, per_example, to_numpy
from yearning.analysis.decomposition.dev_sets import check_split_names, judge_each, named_dev_sets
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.decomposition.rules import Goals, Measured
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate


def decompose(
    *,
    train: Any,
    dev: Any,
    train_dev: Any = None,
    optimal_error: float | None = None,
    target_error: float | None = None,
    test: Any = None,
    trained_dev: Any = None,
    optimal_dev_error: float | None = None,
    baseline_error: float | None = None,
    groups: Mapping[str, Any] | None = None,
    costs: Mapping[str, Any] | None = None,
    is_rate: bool | None = None,
) -> Decomposition:
    """Split dev error into avoidable bias, variance and data mismatch.

    Each split is an error for each example (1 or True where wrong, or a loss), which gives 95% intervals,
    or a bare rate, which is taken as exact.

    Args:
        train: errors on examples that the model trained on, measured with fixed weights in eval mode.
        dev: errors on data like that which the model will meet, or a dict of several such sets by name.
        train_dev: errors on examples drawn like train and never trained on.
        optimal_error: the least error possible, usually the best human-level error.
        target_error: the dev error that would be good enough.
        test: adds the gap from (the first) dev set to test.
        trained_dev: errors on examples like dev that the model trained on.
        optimal_dev_error: the optimal error on data like (the first) dev set, if it differs.
        baseline_error: the error of always giving the commonest answer on (the first) dev set.
        groups: by split name, a group for each example, such as its speaker.
        costs: by split name, a cost for each example. The error is then sum(cost · error) / sum(cost).
        is_rate: False for a loss, which may pass 1. By default only per-example errors may pass 1.

    >>> decompose(train=0.01, train_dev=0.015, dev=0.10, optimal_error=0).causes
    ('data_mismatch',)
    """
    dev_sets = named_dev_sets(dev if isinstance(dev, Mapping) else {"dev": dev})
    optional = {"train_dev": train_dev, "trained_dev": trained_dev, "test": test}
    given = {
        "train": train,
        **dev_sets,
        **{name: data for name, data in optional.items() if data is not None},
    }
    arrays = {name: _errors(data, name) for name, data in given.items()}
    measured = {name: array for name, array in arrays.items() if array.ndim}
    check_split_names(groups, "groups", list(measured), complete=False)
    check_split_names(costs, "costs", list(measured), complete=True)

    if is_rate is None:
        is_rate = not any(((array > 1) & np.isfinite(array)).any() for array in measured.values())
    for name, array in arrays.items():
        if is_rate and (largest := np.where(np.isfinite(array), array, 0).max()) > 1:
            raise ValueError(
                f"`{name}` holds {largest:g}, but error rates are fractions, not percents. For {largest:g}%, "
                f"give {largest / 100:g}. If these are losses, pass `is_rate=False`."
            )
    goals = Goals(optimal_error, optimal_dev_error, target_error)
    goals.check(is_rate=is_rate)
    if baseline_error is not None and not 0 <= baseline_error <= (1 if is_rate else np.inf):
        raise ValueError(f"`baseline_error` is {baseline_error}. Error rates are fractions, from 0 to 1.")

    errors = {name: _estimate(array, name, groups or {}, costs or {}, is_rate) for name, array in arrays.items()}
    splits = {
        name: Measured(error, examples=len(measured[name]) if name in measured else None)
        for name, error in errors.items()
    }
    if baseline_error is not None:
        first = next(iter(dev_sets))
        splits[first] = replace(splits[first], constant_answer_error=baseline_error)
    return judge_each(splits, list(dev_sets), goals, "error rate" if is_rate else "loss", is_rate=is_rate)


def _errors(data: Any, name: str) -> Array:
    array = to_numpy(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be an error rate, or a number for each example, not {data!r:.60}.")
    array = (per_example(array, name) if array.ndim else array).astype(np.float64)
    if not array.size:
        raise ValueError(f"`{name}` is empty. Give an error for each of its examples.")
    if (array < 0).any():
        raise ValueError(f"`{name}` holds {array.min():g}. Errors are not negative: square residuals first.")
    return array


def _estimate(errors: Array, name: str, groups: Mapping[str, Any], costs: Mapping[str, Any], is_rate: bool) -> Estimate:
    if not errors.ndim:
        return Estimate(float(errors))
    weights = np.ones(len(errors))
    if name in costs:
        weights = checked_costs(per_example(costs[name], f"costs[{name!r}]", len(errors)), f"costs[{name!r}]")
    units = per_example(groups[name], f"groups[{name!r}]", len(errors)) if name in groups else None
    return mean_estimate(errors * weights, weights, groups=units, is_rate=is_rate)
