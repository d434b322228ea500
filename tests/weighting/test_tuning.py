"""`tune_weights` on extra data that is planted to help, hurt or conflict; and its statistics, in simulation."""

import json

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn
from torch.utils.data import ConcatDataset, TensorDataset

import yearning as yn
from tests.support import QUIET, Classifier, Stream, loader
from yearning.analysis.weighting.tuned import Tuned
from yearning.analysis.weighting.tuning import Fits, choose_betas, judge


def points(count, seed, label, shift=0.0):
    inputs = torch.randn(count, 12, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs + shift * (torch.arange(12) == 11), label(inputs).long())


def right(inputs):
    return inputs[:, 0] + inputs[:, 1] > 0


def linear():
    return Classifier(nn.Linear(12, 2))


def tuned(few, extra, module=linear, fit=None, **options):
    train, dev = (
        loader(ConcatDataset([few, extra]), batch_size=32, shuffle=True),
        loader(points(800, 9, right), batch_size=400),
    )
    options = {"betas": [0.1, 1], "workers": 1, "verbose": False} | options
    return yn.tune_weights(module, train, dev, trainer=QUIET | {"max_epochs": 8} | (fit or {}), **options)


def test_more_of_the_same_helps_and_the_sweep_is_saved_and_resumed():
    data = points(12, 0, right), points(400, 1, right)
    result = tuned(*data, workers=2)
    assert (result.verdict, result.weights) == ("helps", {"0": 1, "1": result.beta})
    assert result.error.high < 0.15 < result.errors[0].low
    assert Tuned.from_dict(json.loads((result.run_dir / "tuned_weights.json").read_text())["result"]) == result
    assert result.plot().lines

    fits = sorted(result.run_dir.glob("*.fits/beta*"))
    fits.pop(4).unlink()
    written = [path.stat().st_mtime_ns for path in fits]
    assert tuned(*data, resume_dir=result.run_dir) == result
    assert [path.stat().st_mtime_ns for path in fits] == written
    with pytest.raises(ValueError, match="the sources changed"):
        tuned(*data, resume_dir=result.run_dir, target=1)


def test_other_answers_for_the_same_inputs_conflict():
    result = tuned(points(200, 0, right), points(400, 1, lambda inputs: inputs[:, 2] > 0))
    assert (result.verdict, result.beta) == ("conflicts", 0)


def test_other_answers_for_other_inputs_only_hurt():
    result = tuned(points(200, 0, right), points(400, 1, lambda inputs: inputs[:, 2] > 0, shift=12))
    assert result.verdict == "hurts"
    assert "Too few of the extra inputs look like dev's" in result.notes[0]


def test_every_fit_takes_as_many_steps_and_beta_zero_sees_no_extra_example():
    class Counting(Classifier):
        def on_train_start(self):
            fits.append([])

        def on_train_batch_start(self, batch, batch_idx):
            fits[-1].append(int((batch[0][:, 11] > 50).sum()))

    fits, callbacks = [], [yn.LossWeighting([0, 1], sources=np.arange(100) >= 20)]
    data = points(20, 0, right), points(80, 1, right, shift=99)
    tuned(*data, lambda: Counting(nn.Linear(12, 2)), {"max_epochs": 2, "callbacks": callbacks}, repeats=2)
    assert [(len(fit), sum(fit)) for fit in fits[1:]] == [(8, 0)] * 2 + [(8, 160)] * 4


def test_a_weight_whose_fit_diverges_is_left_out():
    class Fragile(Classifier):
        def on_train_end(self):
            if len(self.trainer.callbacks) > 2:  # only the weighted fits
                self.net.weight.data.fill_(torch.nan)

    result = tuned(points(12, 0, right), points(99, 1, right), lambda: Fragile(nn.Linear(12, 2)), {"max_epochs": 1})
    assert result.betas == (0, 1)
    assert "The weight 0.1 is left out, as a fit diverged." in result.notes


def test_the_default_weights_include_the_one_that_balances():
    assert choose_betas(None, 5_000, 200_000) == pytest.approx([0, 1 / 160, 1 / 40, 0.0855, 0.292, 1])


def simulated(generator, effects, luck=0.15):
    """Errors that depend on the example, the seed and the weight. Returns the result and each weight's true error."""
    hardness, seeds = generator.normal(-2, 2, 600), generator.normal(0, 0.1, (3, 1))
    errors = {
        beta: (
            generator.random((3, 600)) < special.expit(hardness + effect + seeds + generator.normal(0, luck, (3, 1)))
        )
        * 1.0
        for beta, effect in effects.items()
    }
    truth = {
        beta: special.expit(np.random.default_rng(0).normal(effect - 2, 2.008, 20_000)).mean()
        for beta, effect in effects.items()
    }
    so_far = Tuned("withheld", ("0", "1"), "0", 3, "error rate", True)
    return judge(Fits(errors, np.ones(600), None, True), so_far, 0, lambda: "Unknown."), truth


def test_weights_that_change_nothing_get_no_verdict_and_the_winner_is_not_flattered():
    generator = np.random.default_rng(0)
    runs = [simulated(generator, dict.fromkeys([0, 0.01, 0.03, 0.1, 0.3, 1], 0.0)) for _ in range(300)]
    assert np.mean([result.verdict != "cant_tell" for result, _ in runs]) <= 0.05
    assert np.mean([result.error.low <= truth[0] <= result.error.high for result, truth in runs]) >= 0.95
    runs = [simulated(generator, dict.fromkeys([0, 0.01, 0.03, 0.1, 0.3, 1], 0.0), luck=0) for _ in range(300)]
    reported = np.mean([result.error.value - truth[0] for result, truth in runs])
    naive = np.mean([min(error.value for error in result.errors) - truth[0] for result, truth in runs])
    assert abs(reported) < abs(naive) / 2


def test_a_real_effect_is_found_with_intervals_that_hold_at_once():
    generator = np.random.default_rng(1)
    runs = [simulated(generator, {0: 0.0, 0.01: 0.0, 0.03: -0.3, 0.1: -1.0, 0.3: 0.0, 1: 0.9}) for _ in range(200)]
    assert np.mean([(result.verdict, result.beta) == ("helps", 0.1) for result, _ in runs]) >= 0.8
    covered = [
        all(
            item.low <= truth[beta] - truth[0] <= item.high
            for beta, item in zip(result.betas[1:], result.differences[1:], strict=True)
        )
        for result, truth in runs
    ]
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 1}, "2 or more"),
        ({"betas": [-1]}, "none negative"),
        ({"target": "app"}, "source 'app'"),
        ({"sources": ["a"] * 20 + ["b"] * 20}, "target="),
        ({"sources": np.zeros(40)}, "only one source"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        tuned(points(20, 0, right), points(20, 1, right), **options)


def test_a_stream_is_refused():
    with pytest.raises(TypeError, match="a stream"):
        yn.tune_weights(linear, loader(Stream(points(20, 0, right))), loader(points(20, 1, right)), trainer=QUIET)
