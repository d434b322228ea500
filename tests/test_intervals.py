"""Coverage, worked out exactly where that is possible and by seeded simulation elsewhere."""

import numpy as np
import pytest
from scipy import stats

import yearning as yn
from tests.support import shown
from yearning.analysis.confusion import CountMetric
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.outcomes import Outcomes

RUNS = 1000


def binomial(wrong, n):
    return mean_estimate(np.arange(n) < wrong, is_rate=True)


def coverage(draw, truth, runs=RUNS):
    generator = np.random.default_rng(0)
    estimates = [draw(generator) for _ in range(runs)]
    return shown(np.mean([estimate.low <= truth <= estimate.high for estimate in estimates]))


@pytest.mark.parametrize(("wrong", "n"), [(0, 2), (0, 50), (1, 50), (25, 50), (50, 50), (7, 20_000)])
def test_plain_outcomes_get_scipys_exact_interval(wrong, n):
    assert binomial(wrong, n).bounds == pytest.approx(tuple(stats.binomtest(wrong, n).proportion_ci()), abs=1e-9)


@pytest.mark.parametrize(("n", "m"), [(50, 50), (50, 400), (120, 50)])
def test_gaps_cover_at_every_pair_of_rates(n, m):
    upper, lower = ([binomial(wrong, size) for wrong in range(size + 1)] for size in (n, m))
    low, high = np.moveaxis(np.array([[(a - b).bounds for b in lower] for a in upper]), -1, 0)
    rates = [0, 0.002, 0.01, 0.03, 0.1, 0.25, 0.5, 0.9]
    covered = []
    for p in rates:
        for q in rates:
            chance = np.outer(stats.binom.pmf(range(n + 1), n, p), stats.binom.pmf(range(m + 1), m, q))
            covered.append(chance[(low <= p - q) & (p - q <= high)].sum())
    assert shown(min(covered)) >= 0.95


@pytest.mark.parametrize(("groups", "size"), [(5, 10), (10, 5), (25, 20)])
@pytest.mark.parametrize(("a", "b"), [(0.05, 0.95), (0.2, 3.8), (1, 4), (20, 80)])
def test_grouped_errors_cover(groups, size, a, b):
    group = np.repeat(np.arange(groups), size)

    def draw(generator):
        wrong = generator.random(len(group)) < generator.beta(a, b, groups)[group]
        return mean_estimate(wrong, groups=group, is_rate=True)

    assert coverage(draw, a / (a + b)) >= 0.93


@pytest.mark.parametrize("n", [50, 1000])
@pytest.mark.parametrize(
    ("losses", "truth"),
    [
        (lambda generator, n: generator.normal(size=n) ** 2, 1),
        (lambda generator, n: generator.standard_t(5, n) ** 2, 5 / 3),
        (lambda generator, n: generator.lognormal(0, 1.5, n), np.exp(1.125)),
    ],
)
def test_skewed_losses_cover(n, losses, truth):
    assert coverage(lambda generator: mean_estimate(losses(generator, n), is_rate=False), truth) >= 0.93


@pytest.mark.parametrize("n", [50, 1000])
def test_rare_costly_examples_cover(n):
    def draw(generator):
        costs = np.where(generator.random(n) < 0.1, 100, 1)
        return mean_estimate((generator.random(n) < np.where(costs > 1, 0.3, 0.05)) * costs, costs, is_rate=True)

    assert coverage(draw, (10 * 0.3 + 0.9 * 0.05) / 10.9) >= 0.93


def test_tokens_that_fail_together_cover():
    def draw(generator):
        lengths = generator.integers(3, 40, 50)
        return mean_estimate(generator.binomial(lengths, generator.beta(0.3, 5.7, 50)), lengths, is_rate=True)

    assert coverage(draw, 0.05) >= 0.93


@pytest.mark.parametrize("n", [50, 200, 2000])
@pytest.mark.parametrize(("classes", "accuracy", "skew"), [(2, 0.9, 3), (3, 0.97, 0), (10, 0.8, 1.5), (100, 0.7, 1)])
def test_macro_f1_covers(n, classes, accuracy, skew):
    prior = 1 / np.arange(1, classes + 1) ** skew
    prior /= prior.sum()

    def draw(generator):
        label, guess = generator.choice(classes, (2, n), p=prior)
        ones = np.ones(n, int)
        outcomes = Outcomes(ones, ones, ones, ones, ones, np.where(generator.random(n) < accuracy, label, guess), label)
        return CountMetric(0.5, "macro").estimate(outcomes, None)

    # Guesses follow the prior, so each class's precision equals its recall.
    assert coverage(draw, np.mean(accuracy + (1 - accuracy) * prior), runs=400) >= 0.93


@pytest.mark.parametrize(("n", "rate"), [(50, 0.02), (50, 0.3), (2000, 0.1)])
def test_gaps_that_are_zero_are_rarely_named(n, rate):
    generator = np.random.default_rng(0)

    def names_any():
        train, train_dev, dev = generator.random((3, n)) < rate
        return bool(yn.decompose(train=train, train_dev=train_dev, dev=dev, optimal_error=rate).causes)

    assert shown(np.mean([names_any() for _ in range(RUNS)])) <= 0.05


def test_a_real_gap_is_found():
    generator = np.random.default_rng(0)
    runs = (generator.random((3, 500)) < np.array([[0.05], [0.05], [0.12]]) for _ in range(200))
    found = ["data_mismatch" in yn.decompose(train=a, train_dev=b, dev=c).causes for a, b, c in runs]
    assert shown(np.mean(found)) >= 0.9
