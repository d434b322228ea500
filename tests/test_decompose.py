import dataclasses
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import yearning as yn

METHOD_TABLE = [
    (0, 1, 11, 11, None, ("variance",)),
    (0, 15, 16, 16, None, ("avoidable_bias",)),
    (0, 15, 30, 30, None, ("avoidable_bias", "variance")),
    (0, 0.5, 1, 1, 1, ()),
    (14, 15, 30, 30, None, ("variance",)),
    (0, 1, 1.5, 10, None, ("data_mismatch",)),
    (0, 1, 5, 5, None, ("variance",)),
    (0, 10, 11, 12, None, ("avoidable_bias",)),
    (0, 10, 11, 20, None, ("avoidable_bias", "data_mismatch")),
]


def mistakes(rate, n=10_000):
    return np.arange(n) < round(rate * n)


def text(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("form", [float, mistakes])
@pytest.mark.parametrize(("optimal", "train", "train_dev", "dev", "target", "causes"), METHOD_TABLE)
def test_the_worked_examples(form, optimal, train, train_dev, dev, target, causes):
    result = yn.decompose(
        train=form(train / 100),
        train_dev=form(train_dev / 100),
        dev=form(dev / 100),
        optimal_error=optimal / 100,
        target_error=target and target / 100,
    )
    assert result.causes == causes
    gaps = (result.avoidable_bias, result.variance, result.data_mismatch)
    assert [gap.value * 100 for gap in gaps] == pytest.approx([train - optimal, train_dev - train, dev - train_dev])
    assert all((gap.low is None) == (form is float) for gap in gaps)
    assert result.verdict == ("gaps_found" if causes else "meets_target" if form is float else "cant_tell")


def test_without_train_dev_or_an_optimum_it_names_only_what_it_can():
    result = yn.decompose(train=0.1, dev=0.25)
    assert result.causes == ("variance_or_mismatch", "bias")
    assert result.avoidable_bias is result.variance is result.data_mismatch is result.train_dev is None
    assert "may all be unavoidable" in text(result)


def test_without_a_target_the_largest_gap_is_not_called_a_fault():
    assert "Largest gap: variance" in text(yn.decompose(train=0.01, train_dev=0.11, dev=0.11))
    assert "Short of the 5.0% target" in text(yn.decompose(train=0.01, train_dev=0.11, dev=0.11, target_error=0.05))


def test_what_is_uncertain_is_not_stated_as_fact():
    errors = {"train": mistakes(0.027, 5000), "train_dev": mistakes(0.03, 100), "dev": mistakes(0.08, 100)}
    assert "Clear gap: bias." in text(yn.decompose(**errors))
    assert "Data mismatch is uncertain, and may be the largest gap" in text(yn.decompose(**errors))
    assert "Can't tell if the 5.0% target is met" in text(yn.decompose(**errors, target_error=0.05))


def test_a_target_that_looks_like_an_accuracy_is_questioned():
    assert "If it is an accuracy" in text(yn.decompose(train=0.1, dev=0.2, target_error=0.95))


def test_an_easier_dev_set_gives_a_negative_mismatch():
    result = yn.decompose(train=0.01, train_dev=0.1, dev=0.06, optimal_error=0)
    assert result.data_mismatch.value == pytest.approx(-0.04)
    assert result.causes == ("variance",)
    assert "Dev is easier" in text(result)


def test_train_error_below_the_optimum_is_explained():
    assert "memorised noise" in text(yn.decompose(train=0.02, train_dev=0.2, dev=0.2, optimal_error=0.14))


def test_a_model_worse_than_the_commonest_answer_is_never_fine():
    result = yn.decompose(train=0.01, dev=0.01, target_error=0.02, baseline_error=0.005)
    assert result.verdict == "withheld"
    assert "no better than always giving the commonest answer" in text(result)


def test_a_small_sample_gives_cant_tell():
    result = yn.decompose(
        train=mistakes(0.04, 50), train_dev=mistakes(0.08, 50), dev=mistakes(0.1, 50), optimal_error=0.03
    )
    assert (result.verdict, result.causes) == ("cant_tell", ())


def test_the_target_is_met_only_when_the_whole_interval_meets_it():
    verdicts = [yn.decompose(train=0.0, dev=mistakes(0.04, n), target_error=0.05).verdict for n in (100, 10_000)]
    assert verdicts == ["cant_tell", "meets_target"]


def test_a_flattering_dev_set_does_not_meet_the_target():
    result = yn.decompose(train=0.01, dev=0.02, test=0.1, target_error=0.05)
    assert (result.verdict, result.causes) == ("gaps_found", ("overfit_to_dev",))


def test_a_dev_set_that_is_harder_for_people_too_is_not_a_mismatch():
    errors = {"train": 0.02, "train_dev": 0.03, "dev": 0.12, "optimal_error": 0.01}
    assert yn.decompose(**errors).causes == ("data_mismatch",)
    result = yn.decompose(**errors, optimal_dev_error=0.1, trained_dev=0.11)
    assert "data_mismatch" not in result.causes
    assert "human level 1.0% 10.0% trained on 2.0% 11.0% not trained on 3.0% 12.0%" in text(result)


def test_each_dev_set_gets_its_own_verdict():
    result = yn.decompose(train=0.01, train_dev=0.05, dev={"near": 0.05, "far\x1b[2J": 0.4}, optimal_error=0)
    assert [other.causes for other in result.dev_sets.values()] == [("variance",), ("data_mismatch",)]
    assert result.dev.value == 0.05
    assert "\x1b" not in str(result)


def test_costs_weight_the_error():
    costs = {"train": [1, 1], "dev": [10, 1, 1]}
    assert yn.decompose(train=[0, 1], dev=[1, 0, 0], costs=costs).dev.value == pytest.approx(10 / 12)


def test_groups_widen_the_interval():
    errors, speakers = np.repeat([1, 0, 0, 0, 1, 0, 0, 0, 0, 0], 100), np.repeat(list("abcdefghij"), 100)
    plain, grouped = (yn.decompose(train=0.0, dev=errors, groups=groups).dev for groups in (None, {"dev": speakers}))
    assert grouped.high - grouped.low > 8 * (plain.high - plain.low)


def test_losses_may_pass_one():
    assert yn.decompose(train=[0.5, 3.0], dev=[4.0, 9.0], optimal_error=1.5).dev.value == 6.5
    assert yn.decompose(train=2.0, dev=9.0, optimal_error=1.5, is_rate=False).causes == ("variance_or_mismatch",)


@pytest.mark.parametrize("dev", [float("nan"), [0, float("nan")], [0.1, float("inf")]])
def test_errors_that_are_not_finite_mean_divergence(dev):
    result = yn.decompose(train=0.1, dev=dev)
    assert (result.verdict, result.causes, result.gaps) == ("diverged", (), {})
    assert "diverged" in str(result)
    assert result.plot().figure


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda v: torch.tensor(v).bfloat16()[:, None]])
def test_any_kind_of_array(form):
    assert yn.decompose(train=form([0, 0, 1, 0]), dev=form([1, 0])).variance_or_mismatch.value == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dev": 11}, r"fractions, not percents. For 11%, give 0.11"),
        ({"optimal_error": 5}, r"`optimal_error` is 5.*give 0.05"),
        ({"target_error": 1}, r"`target_error` is 1.*give 0.01"),
        ({"dev": []}, "`dev` is empty"),
        ({"dev": [[0, 1], [1, 1]]}, r"shape \(2, 2\)"),
        ({"dev": [-1, 0]}, "not negative"),
        ({"dev": {"train": 0.1}}, "Rename"),
        ({"dev": [0, 1], "groups": {"dev": [1]}}, "1 values for 2 examples"),
        ({"dev": [0, 1], "groups": {"val": [1, 2]}}, "names \\['val'\\]"),
        ({"train": [0], "dev": [0, 1], "costs": {"dev": [1, 2]}}, "lacks \\['train'\\]"),
        ({"dev": [0, 1], "costs": {"dev": [1, -2]}}, "none negative"),
    ],
)
def test_bad_input_names_the_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        yn.decompose(**({"train": 0.01, "dev": 0.1} | arguments))


def test_a_result_is_frozen_and_shows_in_a_notebook_as_text():
    result = yn.decompose(train=0.01, dev={"<b>x</b>": 0.1})
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.verdict = "meets_target"
    assert "&lt;b&gt;x" in result._repr_html_()
    assert result.plot().figure._repr_png_().startswith(b"\x89PNG")


splits = st.lists(st.booleans(), min_size=1, max_size=60)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(splits, splits, splits, st.floats(0, 0.5))
def test_gaps_add_up_and_causes_are_certain_and_ordered(train, train_dev, dev, optimal):
    result = yn.decompose(train=train, train_dev=train_dev, dev=dev, optimal_error=optimal)
    assert sum(gap.value for gap in result.gaps.values()) == pytest.approx(np.mean(dev) - optimal, abs=1e-12)
    assert all(gap.low <= gap.value <= gap.high for gap in result.gaps.values())
    assert all(result.gaps[cause].low > 0 for cause in result.causes)
    sizes = [round(result.gaps[cause].value, 9) for cause in result.causes]
    assert sizes == sorted(sizes, reverse=True)
    assert yn.results.Decomposition.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))) == result
