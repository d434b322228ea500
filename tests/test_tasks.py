"""Each task's default error, against scikit-learn or arithmetic."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from tests.support import (
    BINARY,
    DEV,
    MULTILABEL,
    VALUES,
    Classifier,
    Echo,
    diagnose,
    loader,
    outputs,
    tagged,
    with_loss,
)


def plain(module, batch):
    return module(batch[0]), batch[1]


@pytest.mark.parametrize(
    ("loss", "predict"),
    [
        (lambda z, y: F.binary_cross_entropy_with_logits(z.squeeze(-1), y), None),
        (lambda z, y: F.binary_cross_entropy(z.sigmoid(), y[:, None].type_as(z)), None),
        (lambda z, y: F.binary_cross_entropy_with_logits(z.squeeze(-1), y), plain),
        (lambda z, y: z.sum(), plain),
        (lambda z, y: z.sum(), lambda m, b: (m(b[0]).sigmoid().flatten(), b[1].long())),
        (lambda z, y: z.sum(), lambda m, b: ((m(b[0]) > 0).numpy(), b[1].tolist())),
    ],
)
def test_binary(loss, predict):
    module = with_loss(lambda self, batch: loss(self(batch[0]), batch[1]), nn.Linear(6, 1))
    result = diagnose(module, *BINARY, predict=predict).result
    logits, labels = outputs(module, BINARY[1])
    assert result.dev.value == pytest.approx(metrics.zero_one_loss(labels, logits > 0))


def test_logits_that_all_lie_between_0_and_1_are_still_logits():
    module = with_loss(lambda self, batch: 0 * self(batch[0]).sum(), nn.Linear(6, 1))
    nn.init.zeros_(module.net.weight), nn.init.constant_(module.net.bias, 0.25)
    assert diagnose(module, *BINARY, predict=plain).result.dev.value == pytest.approx(1 - BINARY[1][:][1].mean())


def test_outputs_taken_for_probabilities_become_logits_once_one_is_out_of_range():
    scores = torch.full((500,), 0.25).index_fill(0, torch.tensor(7), -3)
    train, dev = TensorDataset(scores[8:], torch.ones(492)), TensorDataset(scores, torch.ones(500))
    result = diagnose(with_loss(lambda self, b: self(b[0]).sum(), base=Echo), train, dev, predict=lambda m, b: b).result
    assert (result.train.value, result.dev.value) == (0, 1 / 500)


@pytest.mark.parametrize("predict", [None, plain])
def test_multilabel(predict):
    module = with_loss(lambda self, b: F.binary_cross_entropy_with_logits(self(b[0]), b[1]), nn.Linear(6, 4))
    callback = diagnose(module, *MULTILABEL, predict=predict)
    logits, labels = outputs(module, MULTILABEL[1])
    assert callback.result.dev.value == pytest.approx(metrics.hamming_loss(labels, logits > 0))
    table = pd.read_parquet(callback.run_dir / "decomposition.dev.parquet")
    np.testing.assert_array_equal(np.stack(table.prediction), logits > 0)


@pytest.mark.parametrize(
    ("loss", "truth"),
    [
        (F.mse_loss, metrics.mean_squared_error),
        (lambda z, y: F.huber_loss(y, z), metrics.mean_squared_error),
        (lambda z, y: 0 * F.l1_loss(z, y) + F.mse_loss(z, y), metrics.mean_squared_error),
        (F.l1_loss, metrics.mean_absolute_error),
        (lambda z, y: ((y - z) ** 2).mean().sqrt(), metrics.mean_squared_error),
        (lambda z, y: (z - y).abs().mean(), metrics.mean_absolute_error),
    ],
)
def test_regression(loss, truth):
    module = with_loss(lambda self, batch: loss(self(batch[0]).squeeze(-1), batch[1]), nn.Linear(6, 1))
    result = diagnose(module, *VALUES, optimal_error=1.5).result
    predictions, targets = outputs(module, VALUES[1])
    assert result.dev.value == pytest.approx(truth(targets, predictions), rel=1e-5)
    assert result.error_name == truth.__name__.replace("_", " ")


def test_a_loss_that_broadcasts_is_named():
    module = with_loss(lambda self, batch: ((self(batch[0]) - batch[1]) ** 2).mean(), nn.Linear(6, 1))
    with pytest.raises(ValueError, match=r"shape \(16, 1\) with targets of shape \(16,\).*squeeze"):
        diagnose(module, *VALUES)


@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (lambda z, y: (z.flatten(0, 1), y.flatten()), {}),
        (lambda z, y: (z.transpose(1, 2), y), {}),
        (lambda z, y: (z.transpose(0, 1).flatten(0, 1), y.T.flatten()), {}),
        (lambda z, y: (z.flatten(0, 1), y.flatten()), {"predict": plain}),
        (lambda z, y: (z.flatten(0, 1), y.flatten()), {"predict": lambda m, b: (m(b[0]).transpose(1, 2), b[1])}),
        (lambda z, y: (z[:, 0], y[:, 0]), {"predict": lambda m, b: (m(b[0]).argmax(-1), b[1]), "ignore_index": 0}),
    ],
    ids=["flat", "classes second", "time major", "predict", "predict classes second", "predict answers"],
)
def test_tokens_are_counted_for_their_own_example_and_padding_is_not(arrange, options):
    module = with_loss(lambda s, b: F.cross_entropy(*arrange(s(b[0]), b[1]), ignore_index=0), nn.Embedding(20, 4))
    callback = diagnose(module, tagged(64, 0), dev := tagged(37, 1), **options)
    logits, labels = outputs(module, dev)
    wrong, counted = (logits.argmax(-1) != labels) & (labels != 0), labels != 0
    assert callback.result.dev.value == pytest.approx(wrong.sum() / counted.sum())
    table = pd.read_parquet(callback.run_dir / "decomposition.dev.parquet")
    np.testing.assert_allclose(table.error, wrong.sum(1) / counted.sum(1), rtol=1e-6)


def by_hand(z, y):
    return (F.cross_entropy(z.mT, y, reduction="none") * (y != 0)).sum() / (y != 0).sum()


@pytest.mark.parametrize(
    ("loss", "predict"),
    [
        (by_hand, None),
        (by_hand, plain),
        (lambda z, y: F.cross_entropy(z.mT, y, reduction="none").masked_fill(y == 0, 0).mean(), None),
        (lambda z, y: F.cross_entropy(z.mT, y, weight=torch.tensor([0.0, 1, 1, 1])), None),
        (lambda z, y: sum(F.cross_entropy(z[:, i], y[:, i], ignore_index=0, reduction="sum") for i in range(5)), plain),
    ],
)
def test_other_ways_of_leaving_padding_out(loss, predict):
    module = with_loss(lambda self, batch: loss(self(batch[0]), batch[1]), nn.Embedding(20, 4))
    result = diagnose(module, tagged(64, 0), dev := tagged(37, 1), predict=predict).result
    logits, labels = outputs(module, dev)
    assert result.dev.value == pytest.approx((logits.argmax(-1) != labels)[labels != 0].double().mean())


def test_classes_trained_as_yes_or_no_are_never_guessed_to_be_multilabel():
    module = with_loss(lambda s, b: F.binary_cross_entropy_with_logits(s(b[0]), F.one_hot(b[1], 3).float()))
    with pytest.raises(ValueError, match=r"one-hot targets. Set `task="):
        diagnose(module)
    result = diagnose(module, task="multiclass").result
    logits, labels = outputs(module, DEV)
    assert result.dev.value == pytest.approx(metrics.zero_one_loss(labels, logits.argmax(1)))


def test_segmentation():
    data = [TensorDataset(x := torch.randn(n, 2, 4, 4), x.argmax(1)) for n in (40, 21)]
    module = Classifier(nn.Conv2d(2, 4, 1))
    result = diagnose(module, *data).result
    logits, labels = outputs(module, data[1])
    assert result.dev.value == pytest.approx((logits.argmax(1) != labels).double().mean())


def test_a_last_batch_of_one_that_the_step_squeezes():
    module = with_loss(lambda s, b: F.mse_loss(s(b[0]).squeeze(), b[1].squeeze()), nn.Linear(6, 1))
    result = diagnose(module, VALUES[0], loader(VALUES[1], batch_size=70)).result
    assert result.dev.value == pytest.approx(metrics.mean_squared_error(*outputs(module, VALUES[1])), rel=1e-5)


def test_one_hot_targets_are_never_guessed_to_be_multilabel():
    def predict(module, batch):
        return module(batch[0]), F.one_hot(batch[1], 3)

    with pytest.raises(ValueError, match=r"one-hot targets. Set `task="):
        diagnose(Classifier(), predict=predict)
    result = diagnose(module := Classifier(), predict=predict, task="multiclass").result
    logits, labels = outputs(module, DEV)
    assert result.dev.value == pytest.approx(metrics.zero_one_loss(labels, logits.argmax(1)))


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda m, b: (m(b[0]), b[1][:-1]), r"shape \(16, 3\) don't match targets of shape \(15,\)"),
        (lambda m, b: (m(b[0])[:5], b[1][:5]), "16 examples gave 5 targets"),
        (lambda m, b: (m(b[0]), b[1] + 1), "A target is 3, but the model scores 3 classes"),
        (lambda m, b: m(b[0]), r"must return \(predictions, targets\)"),
        (lambda m, b: ({"logits": m(b[0])}, b[1]), "Return two tensors"),
        (lambda m, b: (m(b[0])[:, 0], (b[1] > 0) * 2 - 1), "targets -1 and 1"),
    ],
)
def test_a_faulty_predict_is_refused_before_training(predict, message):
    with pytest.raises((ValueError, TypeError), match=message):
        diagnose(module := Classifier(), predict=predict)
    assert module.trainer.global_step == 0
