"""`NoiseAugmentation` changes the training batches, and nothing else."""

import copy
import json
import pickle
import random
from collections import namedtuple
from dataclasses import dataclass

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset
from transformers import BatchEncoding

import yearning as yn
from tests.contract.scenarios import SCENARIOS, Scenario
from tests.noise import tones
from tests.support import DEV, TRAIN, Classifier, errors_of, loader, trainer, true_errors

pytestmark = pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensors)")


class Listening(Classifier):
    """Notes the batches that its steps get."""

    def __init__(self):
        super().__init__()
        self.trained, self.validated = [], []

    def training_step(self, batch, batch_idx):
        self.trained.append(batch)
        return self.net[0].weight.sum()

    def validation_step(self, batch, batch_idx):
        self.validated.append(batch)


def heard(batches, noise=None, fit=None, **options):
    callback = yn.NoiseAugmentation(noise or yn.noise.Gaussian(1), **options)
    data = DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)
    trainer(callback, **{"max_epochs": 1} | (fit or {})).fit(module := Listening(), data)
    return module.trained


Pair = namedtuple("Pair", "sound label")


@dataclass
class Record:
    label: torch.Tensor
    sound: torch.Tensor


@pytest.mark.parametrize(
    ("make", "get", "field"),
    [
        (lambda x, y: x, lambda batch: batch, None),
        (lambda x, y: (x, y), lambda batch: batch[0], None),
        (lambda x, y: [y, x], lambda batch: batch[1], 1),
        (lambda x, y: {"label": y, "sound": x}, lambda batch: batch["sound"], None),
        (lambda x, y: BatchEncoding({"input_values": x, "other": x}), lambda batch: batch["input_values"], None),
        (Pair, lambda batch: batch.sound, "sound"),
        (lambda x, y: Record(y, x), lambda batch: batch.sound, None),
        (lambda x, y: ({"a": x, "b": x}, y), lambda batch: batch[0]["b"], (0, "b")),
    ],
)
def test_the_step_sees_noise_and_the_stored_batch_is_unchanged(make, get, field):
    stored = make(torch.zeros(4, 6), torch.arange(4))
    first, second = heard([stored, stored], field=field)
    assert type(first) is type(stored)
    assert get(first).all()
    assert not torch.equal(get(first), get(second))
    assert not get(stored).any()


def test_only_training_is_noisy_and_the_users_hook_comes_after_the_noise():
    class Hooked(Listening):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0].abs()

    silence = loader(TensorDataset(torch.zeros(32, 6)))
    trainer(yn.NoiseAugmentation(yn.noise.Gaussian(1))).fit(module := Hooked(), silence, silence)
    assert (torch.cat(module.trained) > 0).all()
    assert not torch.cat(module.validated).any()


def test_lengths_are_found_by_their_name_and_labels_are_not_taken_for_them():
    batch = {"sound": torch.ones(2, 99) * (torch.arange(99) < 60), "lengths": torch.tensor([60, 60]), "label": [1, 2]}
    white = yn.noise.White(snr_db=0)
    assert heard([batch], white)[0]["sound"].count_nonzero() == 120
    assert heard([batch], white, lengths=False)[0]["sound"].all()
    with pytest.raises(ValueError, match="end before most of the sound"):
        heard([batch], white, lengths="label")


def test_p_is_the_chance_of_each_example():
    lengths = torch.arange(2_000) % 5 + 1
    ((noisy, _),) = heard([(torch.zeros(2_000, 6), lengths)], p=0.3, lengths=1)
    is_noisy = noisy[:, 0] != 0
    assert is_noisy.float().mean() == pytest.approx(0.3, abs=0.03)
    assert torch.equal(noisy.count_nonzero(1), lengths * is_noisy)
    ((texts, _),) = heard([(("abcdefgh",) * 500, lengths)], yn.noise.Typos(1), p=0.3)
    assert texts.count("abcdefgh") == pytest.approx(350, abs=35)


@pytest.mark.parametrize("name", SCENARIOS)
def test_p_zero_and_noise_that_adds_nothing_are_bit_identical(name):
    def nothing(x):
        return x.add_(0 * random.random() * torch.rand(()))

    _, without = SCENARIOS[name].fit()
    callbacks = yn.NoiseAugmentation(yn.noise.Gaussian(1), p=0), yn.NoiseAugmentation(nothing, unseen=nothing)
    assert SCENARIOS[name].fit(*callbacks)[1] == without
    assert callbacks[1].result.gap.value == 0


def test_any_callable_plugs_in_with_a_stream_of_its_own():
    kornia = pytest.importorskip("kornia")

    def run(seed):
        torch.manual_seed(7)
        chain = [kornia.augmentation.RandomErasing(p=1), lambda x: x.mul_(2), lambda x, generator: x + 1]
        return torch.stack(heard([images, images], chain, seed=seed))

    images = torch.ones(3, 1, 9, 9)
    assert run(0).unique().tolist() == [1, 3]
    assert torch.equal(run(0), run(0))
    assert not torch.equal(run(0), run(1))
    assert not torch.equal(*run(0))
    assert (images == 1).all()


def test_a_noises_annotations_may_name_what_only_a_type_checker_imports():
    def add_one(values: Unimported, generator: Unimported):  # noqa: F821
        return values + 1

    assert heard([torch.zeros(4, 6)], add_one)[0].eq(1).all()


def test_two_callbacks_apply_in_their_order_with_their_own_noise():
    callbacks = [
        yn.NoiseAugmentation(noise) for noise in (yn.noise.Gaussian(1), torch.neg, yn.noise.Gaussian(1), torch.abs)
    ]
    trainer(*callbacks).fit(module := Listening(), DataLoader(torch.zeros(9, 6), 9))
    assert (module.trained[0] > 0).all()


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended")
@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 5}])
def test_a_resumed_fit_goes_on_with_the_same_noise(saving):
    def run(seed, *callbacks, ckpt_path=None, **options):
        L.seed_everything(seed, verbose=False)
        callback, module = yn.NoiseAugmentation(yn.noise.Gaussian(1)), Listening()
        trainer(callback, *callbacks, **options).fit(module, DataLoader(torch.zeros(6, 6), 2), ckpt_path=ckpt_path)
        return torch.stack(module.trained), callback.result.examples_synthesized

    whole, count = run(0, max_epochs=4)
    run(0, ModelCheckpoint(".", "saved", **saving), enable_checkpointing=True)
    torch.load("saved.ckpt", weights_only=True)
    rest, resumed_count = run(1, ckpt_path="saved.ckpt", max_epochs=4)
    assert 0 < len(rest) < len(whole)
    assert torch.equal(rest, whole[-len(rest) :])
    assert resumed_count == count == 24
    assert not torch.equal(run(1, max_epochs=4)[0], whole)


@pytest.mark.parametrize("ours_first", [True, False])
def test_noise_never_reaches_an_evaluation_but_refits_inherit_it(ours_first):
    class Hooked(Classifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch

        def training_step(self, batch, batch_idx):
            spreads.append(batch[0].std())
            return self.loss(batch)

    spreads, observers = [], [yn.ErrorDecomposition(), yn.LearningCurve(sizes=[64], workers=1)]
    callbacks = [yn.NoiseAugmentation(yn.noise.Gaussian(50)), *observers][:: 1 if ours_first else -1]
    module, _ = Scenario(Hooked).fit(*callbacks)
    assert errors_of(observers[0].result) == pytest.approx(true_errors(module, train=TRAIN, dev=DEV))
    assert observers[0].result.verdict != "withheld"
    assert observers[1].result.runs[0].steps == 12
    assert sum(spread > 20 for spread in spreads) == 30 + 12 + 1  # the main fit, the refit, and its rehearsal


def events_of(noise, batch, **options):
    logger = TensorBoardLogger(".")
    heard([batch], noise, {"logger": logger}, **options)
    return EventAccumulator(logger.log_dir).Reload()


def test_samples_before_and_after_reach_tensorboard():
    audio = events_of(tones.background([tones.hiss(0)]), tones.DEV[:2][0])
    assert sorted(audio.Tags()["audio"]) == [
        f"yearning/noise/{row}/{side}" for row in "01" for side in ("after", "before")
    ]
    before, after = (audio.Audio(f"yearning/noise/0/{side}")[0] for side in ("before", "after"))
    assert (before.sample_rate, before.length_frames) == (tones.RATE, tones.SIZE)
    assert before.encoded_audio_string != after.encoded_audio_string
    for shape in ((9, 3, 8, 8), (9, 8, 8), (9, 6)):
        images = events_of(yn.noise.Gaussian(9), torch.zeros(shape, dtype=torch.uint8 if shape[2:] else None))
        assert sorted(images.Tags()["images"]) == ["yearning/noise/after", "yearning/noise/before"]
    (text,) = events_of(yn.noise.Typos(1), ["<b>*red*</b>"]).Tensors("yearning/noise/samples/text_summary")
    assert text.tensor_proto.string_val[0].startswith(b"    before  <b>*red*</b>\n    after   <b>*")


def test_the_result_is_saved_and_survives_copies_and_testing():
    saver, callback = ModelCheckpoint("."), yn.NoiseAugmentation(tones.hum(900), unseen=tones.UNSEEN)
    module = tones.fitted(
        callback, saver, fit={"enable_checkpointing": True, "max_epochs": 1, "logger": TensorBoardLogger(".")}
    )
    module.trainer.test(module, loader(tones.DEV), ckpt_path="best", verbose=False)
    stored = json.loads((callback.run_dir / "noise.json").read_text())["result"]
    assert type(callback.result).from_dict(stored) == callback.result
    assert copy.deepcopy(callback).result == pickle.loads(pickle.dumps(callback)).result == callback.result
    events = EventAccumulator(str(callback.run_dir.parent)).Reload()
    assert events.Scalars("yearning/noise/unseen/error")[0].value == pytest.approx(callback.result.unseen.value)
    assert "yearning/noise/check" in events.Tags()["images"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "sound"}, r"`field` is 'sound'.*\['a', 'b'\]"),
        ({}, r"Which of the batch's fields \['a', 'b'\]"),
        ({"field": "a", "lengths": 3}, "`lengths` is 3"),
        ({"field": "a", "p": 30}, "`p` is 30"),
        ({"field": "a", "noise": "folder"}, "Give something to call"),
        ({"field": "a", "noise": lambda x: x[:1]}, r"turned \(4, 6\) into \(1, 6\)"),
        ({"field": "a", "unseen": torch.neg}, "no held-out examples"),
        ({"field": "a", "control": "clean.ckpt"}, "Give `unseen=`"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        heard([{"a": torch.zeros(4, 6), "b": torch.zeros(4, 6)}], **options)
