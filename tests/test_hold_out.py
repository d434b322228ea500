import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import yearning as yn
from tests.support import TRAIN, Stream


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.integers(0, 4), min_size=2, max_size=80), st.data())
def test_the_parts_divide_the_dataset_at_the_size_asked(labels, data):
    size = data.draw(st.integers(1, len(labels) - 1))
    rest, held = yn.hold_out(labels, size, stratify=labels, seed=size)
    assert len(held) == size
    assert sorted(rest.indices + held.indices) == list(range(len(labels)))
    assert (
        np.abs(np.bincount(list(held), minlength=5) - np.bincount(labels, minlength=5) * size / len(labels)).max() < 2
    )


def test_the_split_depends_on_its_seed_and_leaves_global_generators_alone():
    splits = []
    for global_seed, seed in [(1, 0), (2, 0), (1, 1)]:
        state = torch.manual_seed(global_seed).get_state()
        splits.append(yn.hold_out(TRAIN, 0.2, seed=seed)[1].indices)
        assert torch.equal(torch.get_rng_state(), state)
    assert splits[0] == splits[1] != splits[2]


@pytest.mark.parametrize("seed", range(5))
def test_sorted_skewed_labels_keep_their_proportions(seed):
    labels = ["common"] * 90 + ["rare"] * 10
    assert list(yn.hold_out(labels, 10, stratify=labels, seed=seed)[1]) == ["common"] * 9 + ["rare"]


def test_labels_too_rare_for_one_example_are_still_held_out_in_proportion():
    labels = np.concatenate([np.zeros(1000, int), np.arange(1, 1001)])
    assert 80 < np.count_nonzero(list(yn.hold_out(labels, 0.1, stratify=labels)[1])) < 120


def test_no_group_is_divided_even_on_a_second_split():
    speakers = np.repeat(np.arange(40), np.arange(40) % 7 + 1)
    rest, held = yn.hold_out(speakers, 0.25, groups=speakers, stratify=speakers % 2)
    assert not set(rest) & set(held)
    assert abs(len(held) - len(speakers) / 4) <= 4
    assert not set.intersection(*map(set, yn.hold_out(rest, 0.5)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "leaves one part empty"),
        ({"size": 150}, "leaves one part empty"),
        ({"size": 0.001}, "leaves one part empty"),
        ({"size": 10.0}, "fraction such as 0.1"),
        ({"size": 5, "stratify": [0, 1]}, "2 values for 150 examples"),
        ({"size": 5, "groups": [7] * 150}, "one distinct value"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        yn.hold_out(TRAIN, **arguments)


@pytest.mark.parametrize("source", [Stream(TRAIN), DataLoader(TRAIN)])
def test_what_cannot_be_indexed_is_refused(source):
    with pytest.raises(TypeError, match="length and indexing"):
        yn.hold_out(source, 5)
