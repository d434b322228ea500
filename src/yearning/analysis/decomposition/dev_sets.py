"""Several dev sets: their names, and a verdict for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.decomposition.rules import Goals, Measured, judge
from yearning.analysis.text import printable

_RESERVED = ("train", "train_dev", "trained_dev", "test", "optimal", "optimal_dev")


def judge_each(
    splits: Mapping[str, Measured], dev_sets: Sequence[str], goals: Goals, error_name: str, *, is_rate: bool
) -> Decomposition:
    """The first dev set's result, carrying them all unless there is only an unnamed one."""
    results = {}
    for place, name in enumerate(dev_sets):
        roles = {"train": "train", "train_dev": "train_dev", "dev": name, "test": test_name(place)}
        if place == 0:
            roles["trained_dev"] = "trained_dev"
        own_splits = {role: splits[key] for role, key in roles.items() if key in splits}
        own_goals = replace(goals, optimal_dev_error=None) if place else goals
        results[name] = judge(own_splits, own_goals, error_name, is_rate=is_rate)
    first = results[dev_sets[0]]
    return first if list(results) == ["dev"] else replace(first, dev_sets=results)


def test_name(place: int) -> str:
    """The name of the test set that goes with the dev set in this place."""
    return f"test_{place}" if place else "test"


def named_dev_sets(dev_sets: Mapping[Any, Any]) -> dict[str, Any]:
    if not dev_sets:
        raise ValueError("`dev` is empty. Give at least one dev set.")
    named = {printable(name): data for name, data in dev_sets.items()}
    for place, name in enumerate(named):
        if name in (*_RESERVED, *map(test_name, range(len(named)))) or (name == "dev" and place):
            raise ValueError(f"A dev set is named {name!r}, which names another split. Rename it.")
    return named


def check_split_names(by_split: object, option: str, splits: Sequence[str], *, complete: bool) -> None:
    if by_split is None:
        return
    if not isinstance(by_split, Mapping):
        raise TypeError(f"`{option}` must be a dict by split name, as in `{option}={{'dev': values}}`.")
    if unknown := [name for name in by_split if name not in splits and not str(name).startswith("test")]:
        raise ValueError(f"`{option}` names {unknown}, but the splits with examples are {list(splits)}.")
    if complete and (missing := [name for name in splits if name not in by_split]):
        raise ValueError(f"`{option}` lacks {missing}. Errors compare only if every split has its {option}.")
