"""Which examples each fit gets, and which sizes there are."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yearning.analysis.curves.plan import Plan
from yearning.analysis.curves.subsets import Pool

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def counts(total, classes=0, full_batch=1, with_all=False, groups=None, **plan):
    pool = Pool(np.arange(total), np.arange(total) % classes if classes else None, groups)
    return Plan(**plan).counts(pool, full_batch=full_batch, with_all=with_all)


@pytest.mark.parametrize("seed", range(20))
def test_ten_of_ninety_to_ten_sorted_labels_are_nine_and_one(seed):
    labels = np.array([0] * 90 + [1] * 10)
    assert np.bincount(labels[Pool(np.arange(100), labels).subset(10, seed, 0)]).tolist() == [9, 1]


@quick
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 99))
def test_subsets_are_nested_exact_in_size_and_have_every_class_in_proportion(class_sizes, seed):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    pool = Pool(np.arange(len(labels)) * 2, labels)
    subsets = {size: pool.subset(size, seed, 0) for size in range(len(class_sizes), len(labels) + 1)}
    assert all(set(smaller) < set(larger) for smaller, larger in itertools.pairwise(subsets.values()))
    for size, subset in subsets.items():
        found = np.bincount(labels[subset // 2], minlength=len(class_sizes))
        assert (len(set(subset)), found.min() > 0) == (size, True)
        assert np.abs(found - size * np.array(class_sizes) / len(labels)).max() <= len(class_sizes)


@quick
@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.integers(0, 99), st.floats(0.05, 1))
def test_groups_stay_whole_and_the_size_is_as_near_as_they_allow(group_sizes, seed, share):
    groups = np.repeat([f"speaker {number}" for number in range(len(group_sizes))], group_sizes)
    pool, size = Pool(np.arange(len(groups)), groups=groups), max(round(share * len(groups)), 1)
    subset = pool.subset(size, seed, 0)
    assert np.isin(groups, groups[subset]).sum() == len(subset)
    assert abs(len(subset) - size) < max(group_sizes)
    assert set(pool.subset(max(size // 2, 1), seed, 0)) <= set(subset)


def test_seeds_and_repeats_choose_other_subsets():
    pool = Pool(np.arange(100))
    chosen = [tuple(pool.subset(10, seed, repeat)) for seed, repeat in [(0, 0), (0, 0), (0, 1), (1, 0)]]
    assert (chosen[0] == chosen[1], len(set(chosen))) == (True, 3)


def test_the_default_plan_halves_and_trains_on_less_than_twice_the_data():
    assert counts(50_000) == [3_125, 6_250, 12_500, 25_000, 50_000]
    assert all(sum(counts(total)) < 2 * total for total in range(4, 300))
    assert counts(800, classes=100) == counts(800, full_batch=64) == [100, 200, 400, 800]
    assert len(counts(800, full_batch=64, budget="steps")) == 5


@pytest.mark.parametrize(
    "sizes",
    [[0.1, 0.5, 1.0], [1, 0.5, 0.1], [20, 100, 200, 100], np.array([20.0, 100, 200]), torch.tensor([0.1, 0.5, 1])],
)
def test_sizes_are_counts_or_fractions(sizes):
    assert counts(200, sizes=sizes) == [20, 100, 200]


def test_the_main_fit_is_always_a_size_and_equal_groups_count_once():
    assert counts(200, sizes=[50], with_all=True) == [50, 200]
    assert counts(200, sizes=[45, 50, 55, 200], groups=np.arange(200) // 50) == [55, 200]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [50, 201]}, "holds 201, but the training loader draws on 200"),
        ({"sizes": [0.02], "classes": 10}, "or 4 examples, fewer than the 10 that it takes to have one of each class"),
        ({"sizes": [10], "full_batch": 16}, "drop_last=True"),
        ({"sizes": [2.5]}, "whole counts"),
        ({"sizes": [0]}, "whole counts"),
        ({"sizes": [float("nan")]}, "whole counts"),
        ({"sizes": ["10"]}, "whole counts"),
        ({"sizes": 5}, "Give a list"),
        ({"sizes": []}, "Give a list"),
        ({"repeats": 0}, "`repeats` is 0"),
        ({"repeats": 5_000}, "25,000 fits. The most is 10,000"),
        ({"budget": "time"}, "'epochs' or 'steps'"),
        ({"classes": 60}, "too few for a learning curve"),
        ({"groups": np.arange(200) // 100}, "only 2 groups"),
    ],
)
def test_bad_plans(arguments, message):
    with pytest.raises(ValueError, match=message):
        counts(200, **arguments)
