import re
import time

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint

import yearning as yn
from tests.contract.scenarios import SCHEDULES, Scenario
from tests.support import DEV, TRAIN, Classifier, error_rate, loader, trainer

MODELS = [(0.90, 80), (0.92, 95), (0.95, 1_500)]


class Scripted(Classifier):
    def on_validation_epoch_end(self):
        self.log_dict(dict(zip(("accuracy", "ms"), map(float, MODELS[self.current_epoch]), strict=True)))


def fitted(*callbacks, module=Scripted, **options):
    fitter = trainer(*callbacks, **{"max_epochs": 3, "enable_checkpointing": True} | options)
    fitter.fit(module(), loader(TRAIN), loader(DEV))
    return fitter


@pytest.mark.parametrize(
    ("satisfice", "epoch", "words"),
    [
        ({"ms": "<= 100"}, 1, "meets every limit is that of epoch 1"),
        ({"ms": "< 95", "accuracy": (0.9, None)}, 0, "meets every limit"),
        (None, 2, "The best model by accuracy is"),
        ({"ms": "<= 50"}, 0, "No model meets every limit. .* ms is 80, not <= 50"),
        ({"parameters": "<= 5"}, 2, "No model meets every limit"),
    ],
)
def test_the_checkpoint_is_the_best_that_is_good_enough_or_else_the_nearest(satisfice, epoch, words):
    card = yn.Scorecard(maximize="accuracy", satisfice=satisfice)
    fitted(card, saver := ModelCheckpoint(".", monitor=card.monitor, mode=card.mode))
    assert torch.load(saver.best_model_path)["epoch"] == card.result.best.epoch == epoch
    assert re.search(words, card.result.headline)
    assert [old.epoch for old in card.history] == [0, 1, 2]


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_monitors_listed_first_see_the_score_of_the_weights_they_save(schedule):
    saver, seen = ModelCheckpoint(".", monitor="yearning/score", save_top_k=-1), []

    class Stopping(EarlyStopping):
        def _evaluate_stopping_criteria(self, current):
            seen.append(current.item())
            return False, None

    callbacks = (
        Stopping("yearning/score"),
        saver,
        (card := yn.Scorecard(minimize="yearning/dev/error")),
        yn.ErrorDecomposition(),
    )
    Scenario().fit(*callbacks, enable_checkpointing=True, **schedule)
    assert saver.best_k_models
    for path, score in saver.best_k_models.items():
        assert score.item() == pytest.approx(error_rate(Classifier.load_from_checkpoint(path), DEV))
    assert seen == pytest.approx([old.score for old in card.history][: len(seen)])
    assert len(seen) >= max(len(card.history) - 1, 1)


def test_a_metric_of_the_training_epoch_is_that_epochs():
    losses = []
    record = LambdaCallback(
        on_train_epoch_end=lambda fitter, _: losses.append(fitter.callback_metrics["train_loss_epoch"].item())
    )
    fitted(card := yn.Scorecard(minimize="train_loss_epoch"), record)
    assert [old.score for old in card.history] == losses


@pytest.mark.parametrize("batches", [0, 1.0])
def test_a_metric_of_the_modules_last_hook_is_that_epochs_too(batches):
    class Late(Classifier):
        def on_train_epoch_end(self):
            self.log("late", [1.0, 5.0, 2.0][self.current_epoch])

    saver = ModelCheckpoint(".", monitor="yearning/score", mode="max")
    fitter = fitted(yn.Scorecard(maximize="late"), saver, module=Late, limit_val_batches=batches)
    assert (torch.load(saver.best_model_path)["epoch"], saver.best_model_score) == (1, 5)
    assert "on_train_epoch_end" not in vars(fitter.model)


@pytest.mark.parametrize("schedule", [{"check_val_every_n_epoch": 2}, {"val_check_interval": 4}])
def test_a_metric_that_would_be_stale_or_never_comes_is_refused_on_any_schedule(schedule):
    with pytest.raises(ValueError, match="metric of the training epoch"):
        fitted(yn.Scorecard(minimize="train_loss_epoch"), **schedule)
    with pytest.raises(ValueError, match="needs 'bleu'"):
        fitted(yn.Scorecard(maximize="bleu"), **schedule)


def test_resuming_with_other_limits_is_refused():
    fitted(yn.Scorecard(maximize="accuracy"), saver := ModelCheckpoint(".", monitor="yearning/score", mode="max"))
    fitter = trainer(
        yn.Scorecard(maximize="accuracy", satisfice={"ms": "< 90"}), saver, enable_checkpointing=True, max_epochs=5
    )
    with pytest.raises(ValueError, match="other metrics or limits"):
        fitter.fit(Scripted(), loader(TRAIN), loader(DEV), ckpt_path=saver.best_model_path)


def test_latency_is_of_one_example_without_the_loss_and_size_is_the_checkpoints():
    rows = []

    class Slow(Classifier):
        def forward(self, x):
            rows.append(len(x))
            time.sleep(0.002 * (len(x) == 1))
            return super().forward(x)

        def validation_step(self, batch, batch_idx):
            super().validation_step(batch, batch_idx)
            assert len(batch[0]) > 1

    fitter = fitted(card := yn.Scorecard(minimize="val_loss", satisfice={"latency_ms": "< 1"}), module=Slow)
    values = card.result.values
    assert (card.result.verdict, 2 <= values["latency_ms"].low <= values["latency_ms"].high) == ("not_met", True)
    assert {old.values["latency_ms"] for old in card.history} == {values["latency_ms"]}
    assert values["size_mb"].value == sum(part.nbytes for part in fitter.model.state_dict().values()) / 1e6


def test_the_call_to_time_can_be_given_and_a_trained_model_scored():
    calls = []
    card = yn.Scorecard(
        minimize="latency_ms", infer=lambda module, batch: calls.append((module.training, len(batch[0])))
    )
    trainer(card).validate(Classifier(), loader(DEV), verbose=False)
    assert (set(calls), card.result.verdict, card.result.best) == ({(False, 1)}, "met", None)
    assert (card.run_dir / "scorecard.validate.json").exists()


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (lambda: [yn.Scorecard(maximize="val_acc")], "needs 'val_acc', but what is logged is: accuracy, ms, val_loss"),
        (lambda: [yn.Scorecard(maximize="acuracy")], "needs 'acuracy'"),
        (lambda: [yn.Scorecard(maximize="accuracy", satisfice={"latency": "< 1"})], "measures latency_ms"),
        (lambda: [yn.Scorecard(maximize="accuracy"), ModelCheckpoint(monitor="yearning/score")], "mode='max'"),
        (lambda: [yn.Scorecard(maximize="accuracy", satisfice={"ms": 100})], "which side is good enough"),
        (lambda: [yn.Scorecard(maximize="accuracy", minimize="ms")], "give its name"),
    ],
)
def test_bad_input_is_refused_before_training(callbacks, message):
    with pytest.raises(ValueError, match=message):
        fitted(*callbacks(), LambdaCallback(on_train_batch_start=lambda *_: pytest.fail("it trained")))


def test_any_other_unknown_metric_ends_the_first_epoch_unless_that_is_the_last():
    with pytest.raises(ValueError, match=r"needs 'bleu', but what is logged is: .*train_loss"):
        fitted(yn.Scorecard(maximize="bleu"))
    with pytest.warns(UserWarning, match="yearning has no score"):
        assert fitted(yn.Scorecard(maximize="bleu"), max_epochs=1).global_step == 10
