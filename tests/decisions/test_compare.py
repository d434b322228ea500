import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.utils.data import Subset

import yearning as yn
from tests.review.helpers import analysed, with_mistakes
from tests.support import Echo, Examples, diagnose, loader, shown
from yearning.analysis.comparison.difference import mcnemar
from yearning.analysis.comparison.power import exact_power
from yearning.cli import main


def pair(only_a, only_b, n):
    rows = np.arange(n)
    return rows < only_a + 3, (rows < 3) | (rows >= n - only_b)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 40), st.integers(0, 40))
def test_mistakes_get_scipys_exact_test_and_an_interval_that_agrees(only_a, only_b):
    result = yn.compare(*pair(only_a, only_b, 200))
    assert result.p_value == pytest.approx(stats.binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1)
    assert result.difference.value == pytest.approx((only_a - only_b) / 200)
    assert (result.difference.low <= 0 <= result.difference.high) == (result.verdict == "cant_tell")
    assert (result.fixed.tolist(), len(result.broke)) == (list(range(3, only_a + 3)), only_b)
    assert "only of these two models" in str(result)


def test_losses_get_scipys_paired_test():
    a, b = np.random.default_rng(0).exponential(size=(2, 80))
    result, expected = yn.compare(torch.tensor(a), b.tolist()), stats.ttest_rel(a, b)
    assert result.p_value == pytest.approx(expected.pvalue)
    assert result.difference.bounds == pytest.approx(expected.confidence_interval())
    assert len(result.plot().containers) == 1


@pytest.mark.parametrize(
    ("n", "only_a", "only_b"), [(50, 0.05, 0.05), (300, 0.05, 0), (1_000, 0.003, 0.0005), (5_000, 0.1, 0.06)]
)
def test_the_interval_covers(n, only_a, only_b):
    counts = np.random.default_rng(0).multinomial(n, [only_a, only_b, 1 - only_a - only_b], 2_000)
    bounds = np.array([mcnemar(a, b, n).estimate.bounds for a, b, _ in counts])
    assert shown(np.mean((bounds[:, 0] <= only_a - only_b) & (only_a - only_b <= bounds[:, 1]))) >= 0.945


@pytest.mark.parametrize(
    ("seeds", "luck", "group"),
    [
        ((1, 1), 0, 1),
        ((1, 1), 0, 20),
        ((3, 3), 0.3, 1),
        ((2, 5), 0.1, 1),
        ((1, 4), 0.3, 1),
        ((5, 5), 0, 1),
        ((2, 10), 0.3, 1),
    ],
)
def test_equal_recipes_raise_at_most_five_percent_false_alarms(seeds, luck, group):
    def alarm(generator):
        units, difficulty = np.arange(1_000) // group, generator.normal(size=1_000)
        sides = []
        for count in seeds:
            taste = generator.normal(size=1_000)[units]  # the recipe's own strengths, which no seed changes
            noise = generator.normal(size=(count, 1_000)) + luck * generator.normal(size=(count, 1))
            sides.append(difficulty + taste + noise > 1.5)
        return yn.compare(*sides, groups=units if group > 1 else None).verdict != "cant_tell"

    assert shown(np.mean([alarm(np.random.default_rng(seed)) for seed in range(800)])) <= 0.05


def test_a_lucky_seed_is_no_better_recipe():
    generator = np.random.default_rng(0)
    a, b = (
        generator.random((3, 20_000)) < np.array(rates)[:, None] for rates in ([0.1, 0.14, 0.08], [0.07, 0.12, 0.1])
    )
    assert (yn.compare(a[0], b[0]).verdict, yn.compare(a, b).verdict) == ("b_is_better", "cant_tell")
    assert yn.compare(a, generator.random((3, 20_000)) < 0.01).verdict == "b_is_better"


def test_a_tenth_of_a_point_takes_78500_examples_and_10000_have_little_power():
    assert yn.dev_set_size(difference=0.001, disagreement=0.01) == pytest.approx(78_500, abs=50)
    assert yn.dev_set_size(difference=0.001, disagreement=0.01, power=0.17) == pytest.approx(10_000, rel=0.1)


@pytest.mark.parametrize(
    ("difference", "disagreement", "power"), [(0.001, 0.01, 0.8), (0.05, 0.06, 0.8), (0.02, 0.1, 0.9), (0.3, 0.3, 0.8)]
)
def test_the_size_delivers_its_power_and_the_inverse_agrees(difference, disagreement, power):
    size = yn.dev_set_size(difference=difference, disagreement=disagreement, power=power)
    chances = [(disagreement + difference) / 2, (disagreement - difference) / 2, 1 - disagreement]
    only_a, only_b, _ = np.random.default_rng(0).multinomial(size, chances, 40_000).T
    reached = shown(np.mean(stats.binom.cdf(only_b, only_a + only_b, 0.5) < 0.025))
    assert reached == pytest.approx(power, abs=0.02)
    assert exact_power(size, difference, disagreement) == pytest.approx(reached, abs=0.006)
    assert yn.detectable_difference(size, disagreement=disagreement, power=power) == pytest.approx(difference, rel=0.03)


class Reversing(Echo):
    """It gets an example wrong if its first score is in `wrong`, so that runs on the same data can differ."""

    wrong = ()

    def forward(self, x):
        return torch.where(torch.isin(x[:, :1], torch.tensor(self.wrong)), -1, 1) * super().forward(x)


DEV, TRAIN = with_mistakes(400, []), with_mistakes(200, [], seed=1)


def fit(on_dev, on_train=(), dev=DEV, **options):
    (module := Reversing()).wrong = [dev[row][0][0] for row in on_dev] + [TRAIN[row][0][0] for row in on_train] or [9.0]
    return diagnose(module, TRAIN, loader(dev, batch_size=200), {"max_epochs": 1}, verbose=False, **options).run_dir


def test_runs_give_what_their_errors_do_and_how_each_gap_moved(capsys):
    a, b = fit(range(80), range(30)), fit(range(60, 84), range(2))
    result, expected = yn.compare(a, b), yn.compare(np.arange(400) < 80, np.isin(np.arange(400), range(60, 84)))
    assert (result.difference, result.p_value) == (expected.difference, expected.p_value)
    assert (result.fixed.tolist(), result.broke.tolist()) == (list(range(60)), [80, 81, 82, 83])
    assert result.gaps["bias"] == mcnemar(28, 0, 200).estimate
    assert result.gaps["variance_or_mismatch"].value == pytest.approx(0)
    main(["compare", str(a), str(b)])
    assert capsys.readouterr().out.strip() == str(result)
    main(["compare", str(a), str(fit(range(70))), "--vs", str(b), str(fit(range(20))), "--json"])
    assert json.loads(capsys.readouterr().out)["by_seed"] == [[80 / 400, 70 / 400], [24 / 400, 20 / 400]]


def test_other_preprocessing_and_the_other_callback_will_do():
    rescaled = fit(range(9), dev=Examples(DEV, lambda x, y: (2 * x, y)))
    result = yn.compare(rescaled, analysed(DEV, verbose=False).run_dir, same_examples=True)
    assert (result.difference.value, "preprocessed otherwise" in result.notes[0]) == (9 / 400, True)


def test_runs_on_different_dev_sets_are_refused():
    def in_order(data):
        return Subset(data, [*np.flatnonzero(data[:][1] == 0)[:150], *np.flatnonzero(data[:][1] == 1)[:150]])

    first, other = fit([]), with_mistakes(400, [], seed=5)
    with pytest.raises(SystemExit, match=r"different dev sets: \d+ labels differ"):
        main(["compare", str(first), str(fit([], dev=other))])
    with pytest.raises(ValueError, match="of 400 and 300 examples"):
        yn.compare(first, sorted_run := fit([], dev=in_order(DEV)))
    with pytest.raises(ValueError, match="the inputs differ"):
        yn.compare(sorted_run, fit([], dev=in_order(other)))
    with pytest.raises(ValueError, match=r"holds 4 runs: yearning, yearning_2"):
        yn.compare(first, ".")
    with pytest.raises(ValueError, match="has no outcomes on test"):
        yn.compare(first, first, split="test")
    Path(first, "decomposition.dev.parquet").write_text("cut short")
    with pytest.raises(ValueError, match=r"decomposition\.dev\.parquet can't be read"):
        yn.compare(first, sorted_run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: yn.compare([0, 1], [0, 1, 1]), "2 examples, but `errors_b` 3"),
        (lambda: yn.compare([0, np.nan], [0, 1]), "`errors_a` is nan at row 1"),
        (lambda: yn.compare(np.zeros((50, 3)), np.zeros(50)), "a row for each seed"),
        (lambda: yn.compare([[0, 1], [0]], [0, 1]), "seeds of `errors_a`"),
        (lambda: yn.compare([0.2, 0.21, 0.19], [0.1, 0.11, 0.12]), "each seed's error rate"),
        (lambda: yn.compare(pd.Series([0, 1]), pd.Series([1, 0], [1, 0])), "differ in their index"),
        (lambda: yn.compare("nowhere", "else"), "nowhere does not exist"),
        (lambda: yn.dev_set_size(difference=0.02, disagreement=0.01), "can't differ by more"),
        (lambda: yn.dev_set_size(difference=0.01, disagreement=0.02, power=80), "not a percent"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
