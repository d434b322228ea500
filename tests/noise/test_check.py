"""The check for overfitting to the noise, on planted faults and in simulation."""

import numpy as np
import pytest
import torch
from scipy import special
from torch.utils.data import TensorDataset

import yearning as yn
from tests.noise import tones
from tests.noise.tones import UNSEEN, background, checked, hiss, hum
from tests.support import Classifier, error_rate, loader, trainer, with_loss
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.synthesis.rules import Experiment, Trials, judge

VARIED = [hiss(seed) for seed in range(12)]


def test_it_fires_on_one_short_clip():
    result = checked(hum(900), unseen=UNSEEN)
    assert result.verdict == "overfit"
    assert result.hours_of_noise * 3600 == pytest.approx(400 / tones.RATE)
    assert result.hours_synthesized * 3600 == pytest.approx(tones.SYNTHESIZED * tones.SIZE / tones.RATE)
    assert "heard 819 times over" in " ".join(str(result).split())
    assert checked(hum(900)).verdict == "overfit"


def test_it_is_quiet_on_a_varied_library_of_which_training_hears_three_quarters():
    def listen(self, batch):
        if self.training:
            steps.append(batch[0])
        return Classifier.loss(self, batch)

    result = checked(background(VARIED))
    assert (result.verdict, len(result.seen_recordings), len(result.unseen_recordings)) == ("no_sign", 9, 3)

    steps, marked = [], [torch.tensor([1.0, level + 2]) for level in range(8)]
    callback, ones = (
        yn.NoiseAugmentation(background(marked)),
        loader(TensorDataset(torch.ones(200, 6), torch.zeros(200).long())),
    )
    trainer(callback).fit(with_loss(listen), ones, ones)
    added = torch.cat(steps) - 1
    levels = (added.amax(1) / added.amin(1)).round().int().unique() - 2
    assert {f"clips[{level}]" for level in levels} == set(callback.result.seen_recordings)
    assert len(levels) == 6


def test_unseen_noise_that_is_only_harder_is_not_called_overfitting():
    harder = [torch.fft.irfft(torch.fft.rfft(clip)[:1_200], len(clip)) for clip in UNSEEN]  # all among the tones
    result = checked(background(VARIED, snr_db=-10), unseen=harder)
    assert result.gap.low > 0.05
    assert result.verdict == "cant_tell"
    assert result.excess["retuned"].value < 1.4
    third = yn.NoiseAugmentation(yn.noise.White(snr_db=-10))
    for control, verdict in ((tones.fitted(), "cant_tell"), (tones.fitted(third), "unseen_is_harder")):
        assert checked(background(VARIED, snr_db=-10), unseen=harder, control=control).verdict == verdict


def test_the_errors_are_those_under_noise_added_by_hand_and_a_control_costs_no_weights():
    torch.save({"state_dict": (clean := tones.fitted()).state_dict()}, "clean.ckpt")
    callback = yn.NoiseAugmentation(
        torch.neg, unseen=lambda audio: audio + 3 * tones.tone(1500, 128), control="clean.ckpt"
    )
    module, without = tones.fitted(callback), tones.fitted(yn.NoiseAugmentation(torch.neg))
    errors = {name: error.value for name, error in callback.result.errors.items()}
    assert errors["clean"] == errors["seen"] == pytest.approx(error_rate(module, tones.DEV))
    for name, model in (("unseen", module), ("control_unseen", clean)):
        assert errors[name] == pytest.approx(
            error_rate(model, tones.DEV, lambda x, m=model: m(x + 3 * tones.tone(1500, 128)))
        )
    assert all(map(torch.equal, module.state_dict().values(), without.state_dict().values(), strict=True))


def test_a_check_that_cannot_run_leaves_training_all_the_recordings():
    callback = yn.NoiseAugmentation(background(VARIED))
    trainer(callback).fit(
        with_loss(lambda self, batch: self(batch[0][:, :6]).sum()), loader(tones.TRAIN), loader(tones.DEV)
    )
    assert (callback.result.verdict, len(callback.result.seen_recordings)) == ("not_checked", 12)
    assert "predict=" in callback.result.notes[0]
    assert len(checked(background(VARIED), unseen=False, fit={"max_epochs": 1}).seen_recordings) == 12


def test_what_would_spoil_the_check_is_refused_before_training():
    with pytest.raises(ValueError, match=r"clips\[1\] is in the training noise too"):
        yn.NoiseAugmentation(background(VARIED), unseen=[hiss(99), VARIED[3]])
    with pytest.raises(ValueError, match="`control` differs from the module in net"):
        checked(background(VARIED), control=Classifier())


def test_a_clear_gap_between_large_errors_is_a_sign():
    def trials(error):
        return Trials((np.random.default_rng(0).random((4, 600)) < error) * 1.0, np.zeros((4, 600), int))

    experiment = Experiment(
        {"seen": trials(0.64), "retuned": trials(0.66), "unseen": trials(0.8)}, np.ones(600), None, True
    )
    assert judge(experiment, Synthesis("not_checked", 1), 0.9).verdict == "cant_tell"


def simulated(generator, *, unseen_shift, retuned_shift, recordings=6):
    """Errors that depend on the example and on the recording. Returns the result, and the true mean gap."""

    def trials(hardness, places):
        return Trials(
            (generator.random(places.shape) < special.expit(examples + hardness[places])).astype(float), places
        )

    examples, places = generator.normal(-3, 1.5, 500), generator.integers(recordings, size=(4, 500))
    seen = generator.normal(0, 0.6, recordings)
    conditions = {
        "seen": trials(seen, places),
        "retuned": trials(seen + generator.normal(retuned_shift, 0.3, recordings), places),
        "unseen": trials(generator.normal(unseen_shift, 0.6, recordings), places),
    }
    population = generator.normal(-3, 1.5, 50_000)
    unseen = special.expit(population + generator.normal(unseen_shift, 0.6, len(population))).mean()
    result = judge(Experiment(conditions, np.ones(500), None, True), Synthesis("not_checked", 1), 0.9)
    return result, unseen - special.expit(population[:, None] + seen).mean()


def test_intervals_cover_over_recordings_and_harder_noise_raises_no_alarm():
    generator = np.random.default_rng(0)
    runs = [simulated(generator, unseen_shift=1.5, retuned_shift=0) for _ in range(300)]
    assert np.mean([result.gap.low <= truth <= result.gap.high for result, truth in runs]) >= 0.93
    assert not any(result.verdict == "overfit" for result, _ in runs)
    planted = [simulated(generator, unseen_shift=1.5, retuned_shift=1.5)[0] for _ in range(50)]
    assert np.mean([result.verdict == "overfit" for result in planted]) >= 0.9
