"""Each rule, on evidence made by hand."""

import ast
import inspect
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yearning as yn
from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.remedies import MEASUREMENTS, REMEDIES
from yearning.analysis.advice.result import Advice
from yearning.analysis.advice.rules import advise
from yearning.analysis.curves.rules import judge
from yearning.analysis.curves.runs import Run
from yearning.analysis.intervals import rate_estimate
from yearning.analysis.review.result import Review
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.verification.result import Verification
from yearning.analysis.weighting.result import Source


def rate(value):
    return rate_estimate(value, 4_000)


def whole(train, train_dev, dev, target=0.02, optimal=0.0, **fields):
    errors = {
        name: np.arange(4_000) < 4_000 * error
        for name, error in {"train": train, "train_dev": train_dev, "dev": dev}.items()
        if error is not None
    }
    return replace(yn.decompose(**errors, optimal_error=optimal, target_error=target), **fields)


def keys(**evidence):
    return [item.key for item in advise(Evidence(**evidence)).items]


def curve(devs):
    runs = [
        Run(size, 0, size, train=rate(0.01), dev=rate(dev), steps=size)
        for size, dev in zip((250, 500, 1_000, 2_000, 4_000), devs, strict=True)
    ]
    return judge(runs, target=0.02, error_name="error rate", is_rate=True, budget="epochs")


def fit(trains, held=None):
    """At steps 400, 800 and 1,600."""
    steps = (400, 800, 1_600)
    history = tuple(
        whole(train, other, other, step=step) for train, other, step in zip(trains, held or trains, steps, strict=True)
    )
    return {"decomposition": history[-1], "history": history, "training_loss": tuple(zip(steps, trains, strict=True))}


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((0.01, 0.11, 0.11), ["more_data", "regularize"]),
        ((0.15, 0.16, 0.16), ["bigger_model"]),
        ((0.15, 0.35, 0.35), ["bigger_model", "more_data", "regularize"]),
        ((0.01, 0.015, 0.10), ["match_dev"]),
        ((0.10, 0.11, 0.20), ["bigger_model", "match_dev"]),
        ((0.005, 0.01, 0.01), []),
    ],
)
def test_each_gap_gets_its_remedy(errors, expected):
    assert keys(decomposition=whole(*errors)) == expected


def test_an_item_has_evidence_a_ceiling_code_and_a_risk_and_dead_ends_are_named():
    advice = advise(Evidence(found := whole(0.15, 0.16, 0.16)))
    (item,) = advice.items
    assert (item.gain, "15.0%" in item.evidence[0], "adds variance" in item.risk) == (found.avoidable_bias, True, True)
    assert list(advice.skip) == ["more of the same training data", "data more like dev"]
    assert any("expert" in check for check in advice.checks)
    assert Advice.from_dict(advice.to_dict()) == advice


def test_missing_measurements_are_asked_for():
    advice = advise(Evidence(whole(0.1, None, 0.3, target=None, optimal=None)))
    asked = ["train_dev", "optimal_error", "learning_curve", "target_error", "error_analysis"]
    assert [question.key for question in advice.questions] == asked
    assert [question.key for question in advise(Evidence()).questions][:1] == ["decomposition"]


def test_variance_with_a_flat_curve_does_not_advise_more_data():
    falling, flat = curve([0.4, 0.3, 0.22, 0.16, 0.11]), curve([0.11] * 5)
    assert (
        keys(decomposition=whole(0.01, 0.11, 0.11), learning_curve=falling)[0]
        == keys(learning_curve=falling)[0]
        == "more_data"
    )
    advice = advise(Evidence(whole(0.01, 0.11, 0.11), flat))
    assert ([item.key for item in advice.items], "more of the same training data" in advice.skip) == (
        ["regularize"],
        True,
    )


def test_bias_with_a_falling_loss_advises_training_longer_first():
    assert keys(**fit([0.4, 0.3, 0.2])) == ["train_longer", "bigger_model"]
    assert keys(**fit([0.22, 0.21, 0.2])) == ["bigger_model"]
    assert keys(**fit([0.4, 0.3, 0.2], held=[0.42] * 3))[0] == "bigger_model"


def test_a_model_stuck_at_the_constant_answer_is_judged_by_its_loss():
    stuck = fit([0.12] * 3) | {"training_loss": ((400, 0.6), (800, 0.5), (1_600, 0.3))}
    assert keys(**stuck) == ["bigger_model"]
    stuck["decomposition"] = replace(stuck["decomposition"], beats_constant=False)
    assert keys(**stuck)[0] == "train_longer"


def test_wrong_labels_and_conflicts_take_the_place_of_the_gaps_they_explain():
    sure = {"train": rate(0.2), "train_dev": rate(0.3), "dev": rate(0.02)}
    advice = advise(Evidence(whole(0.25, 0.4, 0.12, sure_errors=sure)))
    assert [(item.key, item.gain.value) for item in advice.items] == [("fix_train_labels", 0.12)]
    assert "fix_train_labels" not in keys(
        decomposition=whole(0.25, 0.3, 0.3, sure_errors=dict.fromkeys(sure, rate(0.2)))
    )
    sources = {"0": Source(10, 1, 0.4, rate(0.4)), "1": Source(15, 1, 0.6, rate(0.05))}
    assert keys(decomposition=whole(0.19, 0.2, 0.41, sources=sources)) == ["separate_sources"]
    memorised = whole(0.01, 0.25, 0.3, sources=dict.fromkeys("01", Source(10, 1, 0.5, rate(0.01))))
    assert keys(decomposition=memorised)[0] == "more_data"
    assert keys(decomposition=memorised, history=(whole(0.19, 0.2, 0.41, sources=sources), memorised)) == [
        "separate_sources"
    ]


def review(inside, outside):
    night = np.arange(4_000) < 800
    errors = np.random.default_rng(0).random(4_000) < np.where(night, inside, outside)
    found, counts = yn.find_slices(errors, {"night": night}), {"all": 1, "eyeball": 1}
    return Review(
        "mistakes_found", "dev", {"all": found.error}, counts, counts, None, 1, "error rate", True, slices=found
    )


def test_a_slice_is_the_cause_only_if_the_mismatch_sits_in_it():
    assert keys(decomposition=whole(0.02, 0.03, 0.12), error_analysis=review(0.5, 0.03)) == ["fix_slice"]
    assert keys(decomposition=whole(0.11, 0.12, 0.12), error_analysis=review(0.5, 0.03)) == [
        "bigger_model",
        "fix_slice",
    ]


def test_tags_noise_and_search():
    tally = yn.tally(
        {"id": range(100), "blurry": ["x"] * 61 + ["0"] * 39, "mislabeled": ["x"] * 20 + [""] * 80}, error=0.1
    )
    assert keys(error_analysis=replace(review(0.1, 0.1), tally=tally)) == ["fix_tag", "fix_dev_labels"]
    noise = Synthesis("overfit", 9, errors={"seen": rate(0.05), "unseen": rate(0.3)}, gap=rate(0.3) - rate(0.05))
    assert keys(decomposition=whole(0.02, 0.03, 0.3), noise=noise) == ["more_noise"]
    search = Verification("search", error=rate(0.2), search=rate(0.8), scoring=rate(0.2), unreachable=rate(0))
    assert advise(Evidence(verification=search)).items[0].gain.value == pytest.approx(0.16)
    scoring = replace(search, verdict="scoring", search=rate(0.1), scoring=rate(0.9))
    assert (keys(verification=scoring), list(advise(Evidence(verification=scoring)).skip)) == (
        ["improve_scoring"],
        ["a wider beam"],
    )


def test_the_worst_dev_set_is_judged_and_a_curve_lends_only_its_target():
    good, bad = whole(0.005, 0.01, 0.01), whole(0.005, 0.01, 0.4)
    advice = advise(Evidence(replace(good, dev_sets={"clean": good, "noisy": bad})))
    assert (advice.items[0].key, "noisy" in advice.notes[0]) == ("match_dev", True)
    assert advise(Evidence(replace(bad, target_error=None), curve([0.01] * 5))).verdict == "act"
    assert keys(decomposition=bad, learning_curve=replace(curve([0.4] * 5), verdict="diverged")) == ["match_dev"]


def test_the_course_of_the_fit_counts():
    assert keys(**fit([0.4, 0.3, 0.2]) | {"training_loss": ((800, -1.0), (1_600, -2.0))})[0] == "train_longer"
    assert keys(**fit([0.2] * 3) | {"training_loss": ((400, 1.0), (800, 1.0), (1_600, 6.0))})[0] == "fix_training"
    assert "keep_best" in keys(**fit([0.01] * 3, held=[0.2, 0.1, 0.2]))


def test_nothing_is_read_from_a_withheld_or_diverged_run():
    withheld = whole(0.15, 0.3, 0.3, verdict="withheld", causes=(), notes=("Train and dev overlap.",))
    advice = advise(Evidence(withheld))
    assert (advice.verdict, advice.skip, advice.headline.endswith("overlap.")) == ("cant_tell", {}, True)
    assert not keys(decomposition=withheld, error_analysis=review(0.5, 0.03))
    assert keys(decomposition=replace(withheld, verdict="diverged"), error_analysis=review(0.5, 0.03)) == [
        "fix_training"
    ]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=3, max_size=3), st.integers(1, 30), st.integers(0, 10))
def test_advice_never_contradicts_itself_nor_promises_more_than_there_is(errors, target, optimal):
    found = whole(*(error / 100 for error in errors), target / 100, optimal / 100)
    advice = advise(Evidence(found))
    advised = {item.key for item in advice.items}
    assert not (advised and found.dev.value <= found.target_error)
    assert not ("more_data" in advised and "more of the same training data" in advice.skip)
    assert not ("bigger_model" in advised and "a bigger model or longer training" in advice.skip)
    assert all(0 <= item.gain.low <= item.gain.value <= found.dev.value + 1e-9 for item in advice.items)


@pytest.mark.parametrize(
    "code", [entry[1] for entry in (*REMEDIES.values(), *MEASUREMENTS.values())], ids=[*REMEDIES, *MEASUREMENTS]
)
def test_the_code_to_try_uses_names_and_arguments_that_exist(code):
    code = "" if code.startswith("yearning ") else code.replace("{what}", "2")
    for call in (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)):
        if (name := ast.unparse(call.func)).startswith("yn."):
            inspect.signature(eval(name)).bind(*call.args, **{item.arg: None for item in call.keywords})


def losses(of_share):
    return tuple((step, of_share(step / 1_600)) for step in range(20, 1_601, 20))


@pytest.mark.parametrize(
    ("loss", "first"),
    [
        (lambda share: 0.1 * share**-0.5, "train_longer"),  # on its way to nothing
        (lambda share: 1 + 2 * np.exp(-10 * share), "bigger_model"),  # levelling off
    ],
)
def test_a_falling_error_is_worth_waiting_for_only_if_the_loss_is_not_levelling_off(loss, first):
    assert keys(**fit((0.40, 0.27, 0.20)) | {"training_loss": losses(loss)})[0] == first


@pytest.mark.parametrize(("slope", "first"), [(0.1, "train_longer"), (0.001, "bigger_model")])
def test_a_loss_that_still_falls_in_a_straight_line_has_had_too_few_steps_though_the_error_stands_still(slope, first):
    assert keys(**fit((0.2, 0.2, 0.2)) | {"training_loss": losses(lambda share: 0.7 - slope * share)})[0] == first


def test_wrong_labels_are_named_unless_the_target_is_surely_met():
    sure = {"train": rate(0.3), "train_dev": rate(0.3), "dev": rate(0.01)}
    assert keys(decomposition=whole(0.35, 0.36, 0.098, target=0.1, sure_errors=sure)) == ["fix_train_labels"]
    assert keys(decomposition=whole(0.35, 0.36, 0.05, target=0.1, sure_errors=sure)) == []


def test_a_loss_that_falls_as_the_learning_rate_decays_says_nothing_of_more_steps():
    evidence = fit((0.2, 0.2, 0.2)) | {"training_loss": losses(lambda share: 0.7 - 0.1 * share)}
    assert keys(**evidence, has_decayed=True) == ["bigger_model"]


def test_a_frozen_backbone_is_to_be_trained_before_the_model_is_enlarged():
    assert keys(decomposition=whole(0.15, 0.16, 0.16), frozen_share=0.99) == ["unfreeze"]
    assert keys(decomposition=whole(0.15, 0.16, 0.16), frozen_share=0.5) == ["bigger_model"]


def test_a_train_error_that_may_be_unavoidable_does_not_hide_a_mismatch():
    advice = advise(Evidence(whole(0.53, 0.535, 0.69, target=None, optimal=None)))
    assert [item.key for item in advice.items] == ["bigger_model", "match_dev"]
    assert "data more like dev" not in advice.skip


def test_a_dev_set_without_an_error_is_the_worst():
    good = whole(0.005, 0.01, 0.01)
    broken = replace(good, errors={**good.errors, "dev": yn.Estimate(np.nan)}, verdict="withheld")
    assert advise(Evidence(replace(good, dev_sets={"good": good, "broken": broken}))).verdict == "cant_tell"


def test_a_model_that_has_learned_nothing_is_not_told_to_grow_first():
    flat = fit([0.9] * 3) | {"training_loss": losses(lambda share: 2.3)}
    flat["decomposition"] = replace(flat["decomposition"], beats_constant=False)
    advice = advise(Evidence(**flat))
    assert ([item.key for item in advice.items], advice.skip) == (["start_learning", "bigger_model"], {})


def test_a_slow_fit_whose_error_falls_needs_more_steps():
    slow = fit((0.86, 0.8, 0.69)) | {"training_loss": losses(lambda share: 2.3 - 0.04 * share)}
    assert keys(**slow)[0] == "train_longer"


def test_a_slice_wins_no_more_than_can_be_avoided():
    (item,) = advise(Evidence(whole(0.1, 0.1, 0.12, optimal=0.1), error_analysis=review(0.5, 0.03))).items
    assert (item.key, item.gain.value) == ("fix_slice", pytest.approx(0.02))


def test_the_wrong_side_of_a_boundary_is_no_kind_of_data():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=4_000)
    labels = inputs + generator.normal(size=4_000) > 0
    found = yn.find_slices(labels != (inputs > 0), {"label": labels.astype(int).astype(str), "input": inputs})
    assert found.slices[0].description.startswith("label = ")
    advice = advise(Evidence(error_analysis=replace(review(0.1, 0.1), slices=found)))
    assert not any("label" in item.action for item in advice.items)


def test_an_earlier_checkpoint_is_judged_by_the_end_of_the_fit_only_if_that_memorised():
    early = whole(0.2, 0.21, 0.21, step=100)
    memorised, better = whole(0.01, 0.22, 0.22, step=900), whole(0.01, 0.01, 0.01, step=900)
    diverged = replace(early, errors=dict.fromkeys(early.errors, yn.Estimate(np.nan)), verdict="diverged", step=900)
    firsts = [keys(decomposition=early, history=(early, end))[0] for end in (memorised, better, diverged)]
    assert firsts == ["more_data", "bigger_model", "bigger_model"]
