"""Everyday recipes whose errors look like a fault that they don't have."""

import math
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Subset, TensorDataset, WeightedRandomSampler
from torchmetrics.classification import BinaryF1Score, MulticlassF1Score, MultilabelF1Score

import yearning as yn
from tests.support import (
    ACCELERATOR,
    DEV,
    TRAIN,
    Classifier,
    blobs,
    diagnose,
    error_rate,
    loader,
    outputs,
    trainer,
    with_loss,
)


def advised(callback):
    return [item.key for item in yn.load(callback.run_dir).advice.items]


def skewed(n, seed, rare=1, apart=0.7):
    generator = torch.Generator().manual_seed(seed)
    is_rare = torch.rand(n, generator=generator) < 0.05
    inputs = torch.randn(n, 6, generator=generator) + apart * is_rare.unsqueeze(1)
    return TensorDataset(inputs, (is_rare == bool(rare)).long())


def fit_skewed(how, train, dev, *callbacks, **options):
    labels = train[:][1]
    weights = 1 / labels.bincount()
    torch.manual_seed(0)
    weight = weights.to(ACCELERATOR) if how == "class weights" else None
    module = with_loss(lambda self, batch: F.cross_entropy(self(batch[0]), batch[1], weight), nn.Linear(6, 2))
    order = {"sampler": WeightedRandomSampler(weights[labels], len(train))} if how == "sampler" else {"shuffle": True}
    callbacks = callbacks or (yn.ErrorDecomposition(**options), yn.ErrorAnalysis())
    trainer(*callbacks, max_epochs=8).fit(module, loader(train, batch_size=100, **order), loader(dev, batch_size=500))
    return module, *callbacks


@pytest.mark.parametrize("how", ["sampler", "class weights"])
def test_rebalancing_is_taken_neither_for_bias_nor_for_wrong_labels(how):
    train = skewed(3_000, 0)
    module, diagnosis, analysis = fit_skewed(how, train, skewed(1_000, 1))
    assert error_rate(module, train) > 0.15  # three times that of never giving the rare class
    assert (diagnosis.result.verdict, diagnosis.result.causes) == ("withheld", ())
    assert "`error=`" in diagnosis.result.notes[0]
    assert advised(diagnosis) in (["better_metric"], ["better_metric", "move_threshold"])
    assert len(analysis.result.train_label_errors.indices) < 0.02 * len(train)


def yes_or_no(scores, labels, weight):
    return F.binary_cross_entropy_with_logits(scores[..., 1], labels.float(), pos_weight=weight[1])


def tagging(scores, labels, weight):
    return F.cross_entropy(scores.flatten(0, 1), labels.flatten(), weight)


@pytest.mark.parametrize(
    ("loss", "shape", "metric", "average"),
    [
        (yes_or_no, (4,), MultilabelF1Score(4), "macro"),
        (yes_or_no, (2, 2), BinaryF1Score(), "micro"),
        (tagging, (4,), MulticlassF1Score(2), "macro"),
    ],
    ids=["labels", "masks", "tokens"],
)
def test_rebalancing_is_seen_where_an_example_has_many_answers(loss, shape, metric, average):
    train, dev = (
        TensorDataset(x.view(-1, *shape, 6), y.view(-1, *shape)) for x, y in (skewed(4_000, 0)[:], skewed(2_000, 1)[:])
    )

    def fitted(weight, **options):
        weights = torch.tensor([1.0, weight], device=ACCELERATOR)
        module = with_loss(lambda self, batch: loss(self(batch[0]), batch[1], weights), nn.Linear(6, 2))
        return module, diagnose(module, train, dev, {"max_epochs": 4}, **options)

    assert not fitted(1)[1].result.favours_rare
    _, callback = fitted(19, optimal_error=0.04)
    assert (callback.result.verdict, advised(callback)) == ("withheld", ["better_metric"])

    module, callback = fitted(19, error=metric)
    scores, labels = outputs(module, dev)
    if loss is tagging:
        expected = f1_score(labels.flatten(), scores.argmax(-1).flatten(), average=average)
    else:
        expected = f1_score(labels.flatten(1), scores[..., 1].flatten(1) > 0, average=average)
    assert callback.result.dev.value == pytest.approx(1 - expected)


@pytest.mark.parametrize("how", ["sampler", "class weights"])
def test_a_learning_curve_does_not_take_rebalancing_for_bias(how):
    _, callback = fit_skewed(how, skewed(2_000, 0), skewed(1_000, 1), yn.LearningCurve(sizes=[0.25, 0.5], workers=1))
    assert (callback.result.verdict, advised(callback)) == ("withheld", ["better_metric"])
    assert "`error=`" in callback.result.notes[0]


@pytest.mark.parametrize(
    ("make", "is_alone"),
    [
        (yn.ErrorDecomposition, True),
        (partial(yn.ErrorDecomposition, target_error=0.01), False),
        (partial(yn.LearningCurve, sizes=[0.25, 0.5], workers=1, budget="steps"), True),
    ],
)
def test_a_class_too_rare_for_any_model_to_predict_asks_for_another_metric(make, is_alone):
    """A linear model is the best there is for these data."""
    _, callback = fit_skewed("plain", skewed(2_000, 0, apart=0.3), skewed(2_000, 1, apart=0.3), make())
    assert advised(callback)[0] == "better_metric"
    assert {"bigger_model", "train_longer"}.isdisjoint(advised(callback)) == is_alone


def test_wrong_labels_are_still_found_under_rebalancing():
    train = skewed(3_000, 0)
    train.tensors[0][:10], train.tensors[1][:10] = 2.0 + 0.1 * torch.arange(10.0).unsqueeze(1), 0
    suspects = fit_skewed("sampler", train, skewed(1_000, 1))[2].result.train_label_errors
    drawn = {place for place in range(10) if not math.isnan(suspects.scores[place])}  # the sampler misses a few
    assert (len(drawn) >= 8, drawn <= set(suspects.indices[:20])) == (True, True)


def test_a_plain_fit_on_skewed_classes_is_not_taken_for_a_rebalanced_one():
    assert not any(old.favours_rare for old in fit_skewed("plain", skewed(3_000, 0), skewed(1_000, 1))[1].history)


@pytest.mark.parametrize("rare", [0, 1])
def test_the_advised_metric_sees_the_rare_class_whichever_it_is(rare):
    dev = skewed(1_000, 1, rare)
    module, diagnosis, _ = fit_skewed("sampler", skewed(3_000, 0, rare), dev, error=MulticlassF1Score(2))
    expected = 1 - f1_score(dev[:][1], outputs(module, dev)[0].argmax(1), average="macro")
    assert (diagnosis.result.dev.value, diagnosis.result.verdict) == (pytest.approx(expected), "gaps_found")
    assert ("move_threshold" in advised(diagnosis), "better_metric" in advised(diagnosis)) == (True, False)


@pytest.mark.parametrize("train_examples", ["all", 100])
def test_data_sorted_by_class_is_to_be_shuffled(train_examples):
    inputs, labels = blobs(600, 0)[:]
    by_class = TensorDataset(inputs[labels.argsort()], labels.sort().values)

    def fitted(data, **order):
        torch.manual_seed(0)
        trainer(callback := yn.ErrorDecomposition(train_examples=train_examples)).fit(
            Classifier(), loader(data, **order), loader(DEV)
        )
        return callback

    unshuffled, shuffled = fitted(yn.hold_out(by_class, 60)[0]), fitted(by_class, shuffle=True)
    assert advised(unshuffled)[0] == "shuffle"
    assert {"bigger_model", "train_longer"}.isdisjoint(advised(unshuffled))
    assert shuffled.result.dev.high < unshuffled.result.dev.low
    in_runs_of_four = torch.randperm(150).repeat_interleave(4) * 4 + torch.arange(600) % 4
    for fine in (
        shuffled,
        fitted(Subset(by_class, in_runs_of_four.tolist())),
        fitted(by_class, batch_size=1, batch_sampler=torch.randperm(600).view(-1, 20).tolist()),
    ):
        assert "shuffle" not in advised(fine)


def test_a_class_of_no_weight_still_counts_but_an_ignored_one_does_not():
    def fitted(**options):
        module = with_loss(lambda self, batch: F.cross_entropy(self(batch[0]), batch[1], **options))
        return module, diagnose(module).result

    module, result = fitted(weight=torch.tensor([0.0, 1, 1], device=ACCELERATOR))
    assert (result.dev.value, result.examples["dev"]) == (pytest.approx(error_rate(module, DEV)), len(DEV))
    module, result = fitted(ignore_index=0)
    kept = TensorDataset(*DEV[DEV[:][1] != 0])
    assert (result.dev.value, result.examples["dev"]) == (pytest.approx(error_rate(module, kept)), len(kept))


def test_testing_the_best_checkpoint_does_not_turn_variance_into_bias():
    torch.manual_seed(0)
    train, dev = (TensorDataset(data[:][0] + torch.randn(len(data), 6), data[:][1]) for data in (TRAIN, blobs(900, 5)))
    module = Classifier(nn.Sequential(nn.Linear(6, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 3)))
    callback = yn.ErrorDecomposition()
    fitter = trainer(callback, ModelCheckpoint(monitor="val_loss"), max_epochs=40, enable_checkpointing=True)
    fitter.fit(module, loader(train, batch_size=50, shuffle=True), loader(dev, batch_size=900))
    before = advised(callback)
    fitter.test(module, loader(blobs(300, 6), batch_size=300), ckpt_path="best", verbose=False)
    assert callback.result.causes[0] == "bias"
    assert advised(callback)[0] == before[0] == "more_data"


def test_a_model_at_the_optimal_error_is_not_sent_to_collect_data():
    def logistic(n, seed):
        generator = torch.Generator().manual_seed(seed)
        inputs = torch.randn(n, 6, generator=generator)
        return TensorDataset(inputs, torch.bernoulli(torch.sigmoid(2 * inputs[:, 0]), generator=generator).long())

    torch.manual_seed(0)
    optimal = torch.sigmoid(-2 * torch.randn(100_000).abs()).mean().item()
    callbacks = yn.ErrorDecomposition(optimal_error=optimal), yn.ErrorAnalysis()
    train, dev = loader(logistic(4_000, 0), batch_size=64), loader(logistic(2_000, 1), batch_size=500)
    trainer(*callbacks, max_epochs=4).fit(Classifier(nn.Linear(6, 2)), train, dev)
    assert callbacks[1].result.slices.slices
    assert advised(callbacks[0]) == []
