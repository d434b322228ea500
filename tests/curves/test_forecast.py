"""`forecast`. Its accuracy on real curves is in `benchmarks/forecast_accuracy.py`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import yearning as yn

SIZES = np.array([250, 500, 1_000, 2_000, 4_000])
quick = settings(max_examples=80, deadline=None, derandomize=True, database=None)
any_curve = st.lists(
    st.tuples(st.integers(1, 10**7), st.floats(0, 0.5)), min_size=3, max_size=9, unique_by=lambda p: p[0]
)


@pytest.mark.parametrize(("floor", "exponent"), [(0, 0.3), (0.02, 0.5), (0.1, 0.7), (0.05, 0.2)])
def test_a_clean_power_law_is_followed(floor, exponent):
    def error(size):
        return floor + 0.05 * (size / 4_000) ** -exponent

    for at in (8_000, 16_000):
        estimate = yn.forecast(SIZES, error(SIZES), at=at)
        assert estimate.low < error(at) < estimate.high
        assert estimate.value == pytest.approx(error(at), rel=0.1)


def test_intervals_cover_on_noisy_power_laws():
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        floor, exponent = generator.uniform(0, 0.15), generator.uniform(0.1, 0.8)
        *errors, later = floor + 0.04 * (np.append(SIZES, 16_000) / 4_000) ** -exponent
        estimate = yn.forecast(SIZES, generator.binomial(2_000, errors) / 2_000, at=16_000, dev_size=2_000)
        covered.append(estimate.low <= later <= estimate.high)
    assert np.mean(covered) >= 0.92


@quick
@given(any_curve)
def test_any_curve_gets_ordered_bounds_that_widen_with_distance(points):
    sizes, errors = map(list, zip(*points, strict=True))
    ahead = [yn.forecast(sizes, errors, at=max(sizes) * factor) for factor in (1, 2, 4, 16, 100)]
    assert all(0 <= estimate.low <= estimate.value <= estimate.high <= 1 for estimate in ahead)
    widths = [estimate.high - estimate.low for estimate in ahead if estimate.low > 0 and estimate.high < 1]
    assert (np.diff(widths) >= -1e-12).all()


def test_neither_the_unit_of_a_loss_nor_that_of_size_nor_the_order_matters():
    losses = np.array([9.0, 6.5, 5.1, 4.4, 3.9])
    plain, scaled = yn.forecast(SIZES, losses, at=16_000), yn.forecast(SIZES[::-1] / 10, losses[::-1] * 1e3, at=1_600)
    assert plain.high > 1
    assert [scaled.value, *scaled.bounds] == pytest.approx(np.array([plain.value, *plain.bounds]) * 1e3)


def test_runs_may_be_rows_ragged_or_repeated_sizes():
    runs = [[0.3, 0.32], [0.2, 0.21], [0.15, 0.16]]
    expected = yn.forecast([100, 300, 1_000], runs, at=4_000)
    assert yn.forecast(torch.tensor([100, 300, 1_000]), torch.tensor(runs, dtype=torch.float64), at=4_000) == expected
    assert yn.forecast(np.repeat([100, 300, 1_000], 2), np.ravel(runs), at=4_000) == expected
    assert expected.low < yn.forecast([100, 300, 1_000], [*runs[:2], 0.155], at=4_000).value < expected.high


def test_a_small_dev_set_widens_the_interval():
    errors = [0.3, 0.24, 0.2, 0.17, 0.15]
    small, large = (yn.forecast(SIZES, errors, at=8_000, dev_size=size) for size in (50, 50_000))
    assert small.low < large.low < large.high < small.high


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [10, 20, 20]}, "3 or more different `sizes`, but there are 2"),
        ({"sizes": [0, 10, 20]}, "positive numbers"),
        ({"dev_errors": [0.3, 0.2]}, "for each of 3 sizes"),
        ({"dev_errors": [0.3, np.nan, 0.1]}, "Leave out the runs that diverged"),
        ({"train_errors": [0.1]}, "`train_errors` must have"),
        ({"dev_errors": [30, 20, 10], "dev_size": 100}, "fractions, not percents"),
        ({"dev_errors": [0.7, 0.8, 0.85]}, "as accuracies do"),
        ({"at": 5}, "Give one size, of 10 or more"),
        ({"at": float("inf")}, "Can't forecast"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        yn.forecast(**{"sizes": [10, 20, 40], "dev_errors": [0.3, 0.2, 0.1], "at": 80} | arguments)
