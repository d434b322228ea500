"""What a curve may say, and how it shows it."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import yearning as yn
from yearning.analysis.curves.rules import judge
from yearning.analysis.curves.runs import Run
from yearning.analysis.intervals import rate_estimate

SIZES = (1_000, 2_000, 4_000, 8_000, 16_000)
FALLING = (0.25, 0.19, 0.145, 0.11, 0.085)
MEMORISED = (0, 0, 0, 0.002, 0.004)


def runs_of(train, dev, dev_size=5_000, repeat=0):
    return [
        Run(size, repeat, size, rate_estimate(trained, min(size, 2_000)), rate_estimate(held, dev_size), steps=size)
        for size, trained, held in zip(SIZES, train, dev, strict=False)
    ]


def curve_of(runs, target=0.05, budget="epochs"):
    return judge(runs, target=target, error_name="error rate", is_rate=True, budget=budget)


PICTURES = {
    "high_bias": ((0.13, 0.14, 0.145, 0.148, 0.15), (0.18, 0.17, 0.162, 0.158, 0.155)),
    "high_variance": (MEMORISED, FALLING),
    "both": ((0.05, 0.07, 0.08, 0.09, 0.1), (0.4, 0.34, 0.29, 0.25, 0.22)),
    "train_longer": ((0.4, 0.3, 0.21, 0.15, 0.11), (0.42, 0.32, 0.23, 0.17, 0.125)),
    "plateau": (MEMORISED, (0.33, 0.31, 0.305, 0.3, 0.3)),
    "meets_target": (MEMORISED, (0.15, 0.1, 0.07, 0.05, 0.03)),
    "cant_tell": (MEMORISED, (0.15, 0.1, 0.07, 0.055, 0.049)),
}


@pytest.mark.parametrize("verdict", PICTURES)
def test_each_picture_gets_its_verdict_and_survives_storage(verdict):
    curve = curve_of(runs_of(*PICTURES[verdict]))
    assert curve.verdict == verdict
    assert yn.results.Curve.from_dict(json.loads(json.dumps(curve.to_dict(), allow_nan=False))) == curve
    assert max(map(len, str(curve).splitlines())) <= 79


@pytest.mark.parametrize("verdict", ["high_bias", "high_variance", "train_longer", "plateau"])
def test_the_shape_is_read_without_a_target_too(verdict):
    assert curve_of(runs_of(*PICTURES[verdict]), target=None).verdict == verdict


def test_without_a_target_a_train_error_is_not_blamed_while_data_still_helps():
    assert curve_of(runs_of(*PICTURES["both"]), target=None).verdict == "high_variance"


def test_a_near_target_neither_makes_a_tiny_train_error_count_nor_a_steady_fall_a_plateau():
    tiny = runs_of((0.05, 0.04, 0.025, 0.012, 0.005), (0.26, 0.21, 0.17, 0.14, 0.115))
    steady = runs_of(MEMORISED, (0.4, 0.375, 0.35, 0.328, 0.307))
    assert curve_of(tiny, 0.1).verdict == curve_of(steady, 0.29).verdict == "high_variance"


def test_a_train_error_that_falls_slowly_all_the_way_is_no_floor():
    runs = runs_of((0.2, 0.15, 0.125, 0.108, 0.11), (0.24, 0.19, 0.16, 0.145, 0.136))
    assert curve_of(runs).verdict == "train_longer"


def test_no_size_that_clearly_fell_short_is_said_to_be_enough():
    curve = curve_of(runs_of(MEMORISED, (0.12, 0.118, 0.11, 0.1, 0.105), dev_size=3_000))
    assert curve.examples_needed(0.09).low >= 16_000


def test_no_curve_is_read_from_fits_that_did_not_learn_or_from_negative_errors():
    idle = [replace(run, constant_answer_error=0.8) for run in runs_of(*[(0.8, 0.8, 0.8, 0.8, 0.05)] * 2)]
    curve = curve_of(idle, 0.01)
    assert (curve.verdict, "no better than a constant" in curve.notes[0]) == ("withheld", True)
    curve = curve_of([replace(run, dev=yn.Estimate(-1.1, -1.2, -1)) for run in idle])
    assert (curve.verdict, curve.dev[0].low, "negative" in curve.no_forecast) == ("withheld", pytest.approx(-1.2), True)


def test_at_equal_steps_a_falling_train_error_is_not_for_want_of_steps():
    curve = curve_of(runs_of(*PICTURES["train_longer"]), budget="steps")
    assert (curve.verdict, "At 16,000 steps the train error is too high" in str(curve)) == ("high_bias", True)


def test_small_fits_that_were_starved_of_steps_are_noted_when_the_largest_was_not():
    curve = curve_of(runs_of((0.2, 0.1, 0.05, 0.01, 0.001), FALLING))
    assert (curve.verdict, "budget='steps'" in curve.notes[0]) == ("high_variance", True)


def test_an_easy_dev_set_keeps_the_train_error_from_being_a_floor():
    curve = curve_of(runs_of((0.2, 0.21, 0.21, 0.21, 0.21), (0.17, 0.13, 0.1, 0.08, 0.06)))
    assert curve.verdict == "cant_tell"
    assert math.isfinite(curve.examples_needed().value)


@pytest.mark.parametrize("dev_size", [100, 1_000, 10_000])
@pytest.mark.parametrize(
    ("truth", "wrong"),
    [
        ("high_bias", {"high_variance", "train_longer", "plateau", "meets_target"}),
        ("high_variance", {"high_bias", "both", "train_longer", "plateau", "meets_target"}),
        ("plateau", {"high_variance", "high_bias", "both", "train_longer"}),
    ],
)
def test_noise_gives_a_wrong_verdict_at_most_one_time_in_twenty(truth, wrong, dev_size):
    generator, (train, dev) = np.random.default_rng(0), PICTURES[truth]
    verdicts = []
    for _ in range(150):
        sampled = np.minimum(SIZES, 2_000)
        noisy = generator.binomial(sampled, train) / sampled, generator.binomial(dev_size, dev) / dev_size
        verdicts.append(curve_of(runs_of(*noisy, dev_size)).verdict)
    assert np.isin(verdicts, list(wrong)).mean() <= 0.05
    assert dev_size < 10_000 or verdicts.count(truth) >= 140


def test_examples_needed_is_where_the_forecast_reaches_the_error():
    curve = curve_of(runs_of(MEMORISED, FALLING))
    needed = curve.examples_needed(0.06)
    assert SIZES[-1] <= needed.low < needed.value < needed.high
    assert curve.forecast(needed.value).value == pytest.approx(0.06, abs=1e-4)
    assert curve.forecast(needed.low).low == pytest.approx(0.06, abs=1e-4)
    assert 2_000 < curve.examples_needed(0.16).value < 4_000
    assert curve.examples_needed() == curve.examples_needed(0.05)
    assert curve.examples_needed(0.001).value == math.inf
    with pytest.raises(ValueError, match="fractions, not percents"):
        curve.examples_needed(5)


def test_under_high_bias_no_number_of_examples_is_promised():
    assert curve_of(runs_of(*PICTURES["both"])).examples_needed(0.08).value == math.inf


def test_repeats_widen_a_point_by_students_interval():
    spread = (-0.02, 0, 0.02)
    runs = [r for n, by in enumerate(spread) for r in runs_of([0], [0.2 + by], dev_size=10**9, repeat=n)]
    curve = curve_of(runs)
    assert curve.dev_errors == (pytest.approx((0.18, 0.2, 0.22)),)
    assert curve.dev[0].bounds == pytest.approx(stats.t.interval(0.95, 2, 0.2, 0.02 / 3**0.5), abs=1e-5)


def test_lost_fits_are_named_and_the_others_are_read():
    runs = runs_of(MEMORISED, FALLING)
    runs[0], runs[1] = Run(1_000, 0, 1_000, failure="OSError: \x1b[2J full"), Run(2_000, 0, 2_000)
    curve = curve_of(runs)
    assert curve.verdict == "high_variance"
    assert np.isnan(curve.dev_errors).ravel().tolist() == [True, True, False, False, False]
    assert curve.notes[0] == r"Left out: 1 of 5 fits, on 1,000 examples. OSError: \x1b[2J full"
    assert "diverged" in curve.notes[1]


@pytest.mark.parametrize(
    ("change", "verdict", "reason"),
    [
        ({"dev": yn.Estimate(math.nan)}, "diverged", "largest size"),
        ({"dev": yn.Estimate(math.nan), "failure": "MemoryError"}, "withheld", "largest size"),
        ({"dev_fingerprint": "other"}, "withheld", "dev examples differed"),
        ({"augmented": ("dev",)}, "withheld", "random transform off the dev set"),
    ],
)
def test_no_forecast_rests_on_a_broken_curve(change, verdict, reason):
    *runs, last = (replace(run, dev_fingerprint="same") for run in runs_of(MEMORISED, FALLING))
    curve = curve_of([*runs, replace(last, **change)])
    assert curve.verdict == verdict
    assert "forecast" not in [text.get_text()[-8:] for text in curve.plot().get_legend().get_texts()]
    with pytest.raises(ValueError, match=f"no forecast.*{reason}"):
        curve.forecast(32_000)


def test_a_constant_answer_never_meets_the_target():
    runs = [replace(run, constant_answer_error=0.01) for run in runs_of([0.01] * 5, [0.01] * 5)]
    assert (curve_of(runs).verdict, "always giving the commonest" in curve_of(runs).notes[0]) == ("withheld", True)


def test_the_picture_holds_the_errors_the_forecast_and_the_target():
    curve = curve_of(runs_of(MEMORISED, FALLING))
    ax = curve.plot()
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert (list(lines["dev"]), list(lines["train"]), lines["target"][0]) == (list(FALLING), list(MEMORISED), 0.05)
    assert lines["dev, forecast"][-1] == pytest.approx(curve.forecast(64_000).value)
    assert (len(ax.collections), ax.get_title("left")) == (3, "High variance: more data helps.")
    assert "<script>" not in replace(curve, notes=("<script>",))._repr_html_()


def test_steps_that_only_the_small_fits_lacked_are_no_reason_to_train_longer():
    levelled = runs_of((0.3, 0.23, 0.215, 0.205, 0.2), (0.34, 0.24, 0.214, 0.212, 0.21))
    assert curve_of(levelled).verdict == "high_bias"
