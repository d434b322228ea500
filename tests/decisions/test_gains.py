import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import yearning as yn


def in_turn(scores):
    return lambda names: scores[len(names)]


def values(result):
    return [gain.value for gain in result.gains.values()]


def test_face_and_eyes_deserve_the_work():
    stages = ["background", "face", "eyes", "nose", "mouth", "classifier"]
    result = yn.ceiling_analysis(in_turn([85, 85.1, 91, 95, 96, 97, 100]), stages, maximize=True)
    assert values(result) == pytest.approx([0.1, 5.9, 4, 1, 1, 3])
    assert (result.ranking[:2], result.gains["face"].low) == (("face", "eyes"), None)
    assert [bar.get_x() + bar.get_width() for bar in result.plot().patches] == pytest.approx(
        [85.1, 91, 95, 96, 97, 100]
    )


@pytest.mark.parametrize("maximize", [True, False])
def test_the_text_parser_matters_most(maximize):
    scores = np.array([99.9, 99.0, 98.9, 98.9, 95, 94.5, 94.0])
    names = ["spelling", "sender host", "headers", "text parser", "JavaScript", "images"]
    result = yn.ablation(in_turn(scores if maximize else 100 - scores), names, maximize=maximize)
    assert values(result) == pytest.approx([0.9, 0.1, 0, 3.9, 0.5, 0.5])
    assert "'text parser' is worth the most" in str(result)


def game(count):
    names, worth = [f"p{number}" for number in range(count)], np.random.default_rng(0).random(count)
    return names, lambda changed: sum(worth[names.index(name)] for name in sorted(changed)) ** 3


@pytest.mark.parametrize(("order", "count"), [("given", 6), ("alone", 6), ("average", 32)])
def test_orders_agree_with_brute_force_and_evaluate_each_configuration_once(order, count):
    (names, score), calls = game(5), []
    result = yn.ceiling_analysis(
        lambda changed: calls.append(changed) or score(changed), names, maximize=True, order=order
    )
    for name in names:
        walks = {"given": [names], "alone": [[name]], "average": itertools.permutations(names)}[order]
        steps = [score(walk[: walk.index(name) + 1]) - score(walk[: walk.index(name)]) for walk in walks]
        assert result.gains[name].value == pytest.approx(np.mean(steps))
    assert len(calls) == len(set(calls)) == count


def test_sampled_orders_cover_the_exact_values():
    names, score = game(7)
    exact = values(yn.ceiling_analysis(score, names, maximize=True, order="average"))
    results = [
        yn.ceiling_analysis(score, names, maximize=True, order="average", orders=24, seed=seed) for seed in range(25)
    ]
    covers = [
        gain.low < truth < gain.high
        for result in results
        for gain, truth in zip(result.gains.values(), exact, strict=True)
    ]
    assert np.mean(covers) >= 0.9
    assert sum(values(results[0])) == pytest.approx(sum(exact))
    assert yn.ceiling_analysis(*game(12)[::-1], maximize=True, order="average").gains["p0"].low is not None


def test_scores_for_each_example_give_paired_intervals():
    before, after = np.random.default_rng(0).random((2, 300)) + np.array([[0], [0.1]])
    gain = yn.ceiling_analysis(in_turn([before, after]), ["a"], maximize=True).gains["a"]
    assert gain.bounds == pytest.approx(stats.ttest_rel(after, before).confidence_interval())
    errors = [before > 0.7, after > 0.7]
    assert yn.ablation(in_turn(errors), ["a"], maximize=False).gains["a"] == yn.compare(*errors[::-1]).difference


def test_the_headline_compares_gains_pair_by_pair_and_names_what_harms():
    common, own = np.random.default_rng(0).normal(size=(2, 400))
    scores = {"": -common, "a": 0.35 + own / 100, "b": np.full(400, 0.3), "c": -common - 1}
    result = yn.ceiling_analysis(lambda names: scores["".join(names)], list("abc"), maximize=True, order="alone")
    assert result.gains["a"].low < result.gains["b"].value
    assert result.headline == "A perfect 'a' would win the most. The system is worse with a perfect c."


def noisy(removed):
    return torch.randn(3)[len(removed)].item() - 5 * len(removed)


def test_repeats_give_intervals_the_same_in_workers_and_leave_the_generators_alone():
    state, here = torch.get_rng_state(), yn.ablation(noisy, ["a", "b"], maximize=True, repeats=4)
    assert torch.equal(state, torch.get_rng_state())
    drops = [5 - torch.randn(3, generator=torch.Generator().manual_seed(seed)).diff()[0].item() for seed in range(4)]
    assert here.gains["a"].bounds == pytest.approx(stats.ttest_1samp(drops, 0).confidence_interval(), rel=1e-5)
    assert yn.ablation(noisy, ["a", "b"], maximize=True, repeats=4, workers=2) == here
    fixed = yn.ablation(lambda removed, seed: len(removed), ["a"], maximize=False, repeats=3)
    assert (fixed.gains["a"].low, "identical" in str(fixed)) == (None, True)


def test_a_failure_keeps_the_other_scores():
    def evaluate(removed):
        with Path("calls").open("a") as file:
            file.write(str(len(removed)))
        return Path("mended").stat().st_size if "b" in removed else 1

    with pytest.raises(RuntimeError, match=r"failed 1 of 3 times.*'b'.*FileNotFound"):
        yn.ablation(evaluate, ["a", "b"], maximize=True, resume_dir="kept")
    Path("mended").touch()
    assert values(yn.ablation(evaluate, ["a", "b"], maximize=True, resume_dir="kept")) == [0, 1]
    assert Path("calls").read_text() == "0122"
    with pytest.raises(ValueError, match="can't be reused"):
        yn.ablation(noisy, ["a", "b"], maximize=True, resume_dir="kept")


@pytest.mark.parametrize(
    ("evaluate", "names", "options", "message"),
    [
        (len, ["a", "a"], {}, "different names"),
        (len, "ab", {}, "Give a list"),
        (len, ["a"], {"order": "random"}, "given, alone, average"),
        (lambda names: np.nan, ["a"], {}, "not finite"),
        (lambda names: {"accuracy": 1}, ["a"], {}, "Return a number"),
        (lambda names: [1] * (2 + len(names)), ["a"], {}, "3 scores for {'a'}, but 2"),
    ],
)
def test_bad_input(evaluate, names, options, message):
    with pytest.raises(ValueError, match=message):
        yn.ablation(evaluate, names, maximize=True, **options)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_stage_is_swapped_for_truth_or_knocked_out(compiled):
    net, x, truth = nn.Sequential(nn.Linear(3, 3), nn.ReLU(True), nn.Linear(3, 2)), torch.randn(4, 3), -torch.eye(4, 3)
    model = torch.compile(net, backend="eager") if compiled else net
    usual = model(x)
    for given, middle in ((truth, truth), ("zeros", 0 * x), ("identity", x), (lambda inputs, own: -own, -net[0](x))):
        with yn.swapped(model, {"0": given}):
            assert torch.equal(model(x), net[2](middle.relu()))
    assert torch.equal(model(x), usual)
    assert truth.min() == -1


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"head": "zeros"}, r"There are \['0', '1'\]"),
        ({"0": "identity"}, r"gives shape \(4, 2\)"),
        ({"1": "zeros"}, "never called"),
    ],
)
def test_bad_swaps(outputs, message):
    net = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
    with pytest.raises(ValueError, match=message), yn.swapped(net, outputs):
        net[0](torch.ones(4, 3))
    assert not net[0]._forward_hooks
