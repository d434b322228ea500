import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import yearning as yn
from benchmarks.slices import is_first, planted, table
from yearning.analysis.slices.evidence import Null
from yearning.analysis.slices.result import Slices


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_planted_pair_of_two_percent_is_first_and_alone(mixed):
    cases = [planted(rng(seed), 20_000, 6, 0.3, mixed=mixed) for seed in range(1000, 1030)]
    results = [yn.find_slices(errors, metadata) for errors, metadata, _ in cases]
    assert np.mean([is_first(result, case[2]) for result, case in zip(results, cases, strict=True)]) >= 0.9
    assert np.mean([len(result.slices) == 1 for result in results]) >= 0.85
    truths = [0.1 + 0.2 * case[2][result.slices[0].indices].mean() for result, case in zip(results, cases, strict=True)]
    bounds = [result.slices[0].error.bounds for result in results]
    assert np.mean([low < truth < high for truth, (low, high) in zip(truths, bounds, strict=True)]) >= 0.95


@pytest.mark.parametrize("kind", ["mistakes", "losses", "groups"])
def test_chance_alone_makes_a_slice_in_at_most_five_percent(kind):
    def alarm(generator):
        units = np.arange(600) // (10 if kind == "groups" else 1)
        errors = generator.standard_t(2, 600) ** 2 if kind == "losses" else generator.random(600)[units] < 0.2
        metadata = {name: column[units] for name, column in table(generator, 600, 4, mixed=True).items()}
        return bool(yn.find_slices(errors, metadata, groups=units if kind == "groups" else None).slices)

    assert np.mean([alarm(rng(seed)) for seed in range(120)]) <= 0.05


def test_the_exact_test_is_scipys():
    errors, inside = rng().random(300) < np.repeat([0.4, 0.1], [40, 260]), np.arange(300) < 40
    expected = stats.fisher_exact(pd.crosstab(inside, errors), alternative="greater").pvalue
    assert Null(errors.astype(float), None).p_value(inside) == pytest.approx(expected)


def test_slices_are_ranked_by_the_error_they_account_for_and_twins_are_merged():
    kind = rng().choice(["rare", "common", "fine"], 20_000, p=[0.01, 0.3, 0.69])
    errors = rng(1).random(20_000) < np.select([kind == "rare", kind == "common"], [0.95, 0.12], 0.05)
    twin = np.where(rng(2).random(20_000) < 0.98, kind, "fine")
    found = yn.find_slices(errors, {"twin": twin, "kind": kind})
    assert [item.description for item in found.slices] == ["kind = common", "kind = rare"]
    assert sum(item.gain.value for item in found.slices) == pytest.approx(errors.mean() - errors[kind == "fine"].mean())
    assert Slices.from_dict(found.to_dict()) == found


def test_three_conditions():
    metadata = {name: rng(seed).integers(4, size=30_000).astype(str) for seed, name in enumerate("abcde")}
    inside = (metadata["a"] == "1") & (metadata["c"] == "2") & (metadata["e"] == "0")
    assert is_first(yn.find_slices(rng(9).random(30_000) < 0.1 + 0.4 * inside, metadata, depth=3), inside)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(["f8", "f4", "i8"]), st.floats(-4, 7), st.floats(0, 0.8), st.integers(0, 99))
def test_a_description_selects_exactly_its_indices(dtype, magnitude, start, seed):
    values = (rng(seed).normal(size=1_500) * 10 ** (abs(magnitude) if dtype == "i8" else magnitude)).astype(dtype)
    low, high = np.quantile(values, [start, start + 0.2])
    frame = pd.DataFrame({"x": values})
    found = yn.find_slices((values >= low) & (values <= high), frame).slices
    assert found
    for item in found:
        assert frame.query(item.description.replace(" = ", " == ")).index.tolist() == item.indices.tolist()


MISSING = np.arange(400) % 5 == 0


@pytest.mark.parametrize(
    "column",
    [
        np.where(MISSING, np.nan, np.arange(400.0)),
        torch.tensor(np.where(MISSING, np.nan, 1.0)),
        [None if missing else "a" for missing in MISSING],
        [float("nan") if missing else ["a", 3][row % 2] for row, missing in enumerate(MISSING)],
        pd.Series(np.arange(400) % 3, dtype="Int64").mask(MISSING),
        pd.Series(np.arange(400) % 3, dtype="category").mask(MISSING),
        pd.Series(pd.date_range("2020", periods=400)).mask(MISSING),
    ],
)
def test_missing_values_are_a_category(column):
    (found,) = yn.find_slices(MISSING, {"x": column}).slices
    assert (found.description, found.indices.tolist()) == ("x is missing", np.flatnonzero(MISSING).tolist())


HOURS = pd.Series(np.arange(400))


@pytest.mark.parametrize(
    ("column", "description"),
    [
        (pd.to_timedelta(HOURS, "s"), "x in seconds >= 300"),
        (pd.cut(HOURS, [-1, 299, 400]), "x = (299, 400]"),
        (pd.Series(pd.date_range("2020", periods=400, freq="h", tz="Asia/Tokyo")), "x >= 2020-01-13T12:00"),
        (HOURS.map(lambda hour: f"{'a' * 30}{hour >= 300}{'z' * 30}"), f"x = {'a' * 30}True{'z' * 30}"),
    ],
)
def test_kinds_of_column(column, description):
    assert [item.description for item in yn.find_slices(HOURS >= 300, {"x": column}).slices] == [description]


def test_a_group_is_a_slice_only_by_a_column_that_names_the_groups():
    speaker = HOURS // 50
    found = yn.find_slices(speaker == 2, {"age": speaker * 1.37, "speaker": speaker.astype(str)}, groups=speaker)
    assert found.slices[0].indices.tolist() == list(range(100, 150))
    assert not yn.find_slices(speaker == 2, {"a": speaker // 2, "b": speaker % 2}, groups=speaker).slices


def test_a_steady_rise_is_one_slice():
    assert len(yn.find_slices(np.arange(2_000.0) ** 4, {"x": np.arange(2_000)}).slices) == 1


def test_a_model_that_beats_people_overall_loses_to_them_on_a_slice():
    night = np.arange(10_000) < 1_000
    errors = rng().random(10_000) < np.where(night, 0.12, 0.01)
    named = {"night": night, "day": np.flatnonzero(~night), "none": []}
    found = yn.find_slices(errors, {"night": night}, named=named, human_error=0.05)
    assert found.error.high < 0.05
    assert [item.description for item in found.behind_humans] == ["night = True", "night"]
    assert [item.is_worse for item in found.named.values()] == [True, False, False]
    interval = stats.binomtest(errors[night].sum(), 1_000).proportion_ci()
    assert found.named["night"].error.bounds == pytest.approx(interval)
    assert "Behind people" in str(found)
    assert len(found.plot().patches) == 4
    assert not yn.find_slices(errors, {}, named=named, human_error={"night": 0.2}).behind_humans


@pytest.mark.parametrize("errors", [np.zeros(50), np.ones(50), [1]])
def test_nothing_to_find(errors):
    assert not yn.find_slices(errors, {"x": np.arange(len(errors)), "empty": [None] * len(errors)}).slices


@pytest.mark.parametrize(
    ("errors", "metadata", "options", "message"),
    [
        ([0, 1], {"age": [1, 2, 3]}, {}, r"metadata\['age'\]` has 3 values for 2 examples"),
        ([0, np.nan], {}, {}, "nan at row 1"),
        ([0, 1], [[1], [2]], {}, "dict of columns"),
        ([0, 1], {"tags": [[1], [2, 3]]}, {}, "'tags'.*several values"),
        ([0, 1], {}, {"named": {"a": [True]}}, "'a'.*1 values for 2"),
        ([0, 1], {}, {"human_error": 5}, "not percents"),
        ([0, 1], {}, {"human_error": {"a": 0.1}}, "named slices are"),
        (pd.Series([0, 1]), pd.DataFrame({"a": [1, 2]}, [1, 0]), {}, "differ in their index"),
        ([0, 1], {}, {"depth": 4}, "1, 2 or 3"),
    ],
)
def test_bad_input(errors, metadata, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        yn.find_slices(errors, metadata, **options)
