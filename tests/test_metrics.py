"""Tracked metrics, and metrics and costs as the error."""

import numpy as np
import pytest
import torch
import torchmetrics
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as truth
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from torchmetrics import classification as C
from torchmetrics import regression as R
from torchmetrics.text import Perplexity, WordErrorRate

from tests.support import (
    DEV,
    MULTILABEL,
    TRAIN,
    TRAIN_DEV,
    VALUES,
    Classifier,
    Echo,
    Examples,
    diagnose,
    loader,
    outputs,
    shown,
    tagged,
    with_loss,
)
from yearning.analysis.confusion import CountMetric
from yearning.analysis.metrics import BlockedMetric
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task


def values(result, split="dev"):
    assert all(e.low <= e.value <= e.high for e in result.metrics[split].values())
    return {name: estimate.value for name, estimate in result.metrics[split].items()}


def logistic(net=None, base=Classifier):
    return with_loss(lambda s, b: F.binary_cross_entropy_with_logits(s(b[0]).view_as(b[1]), b[1]), net, base)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=40))
def test_confusion_counts_give_what_torchmetrics_gives(pairs):
    prediction, label = torch.tensor(pairs).T
    averaged = [C.MulticlassAccuracy, C.MulticlassPrecision, C.MulticlassRecall, C.MulticlassF1Score]
    cases = [kind(5, average=average) for kind in averaged for average in ("micro", "macro", "weighted")]
    cases += [C.MulticlassFBetaScore(2.0, 5), C.BinaryAccuracy(), C.BinaryPrecision(), C.BinaryFBetaScore(0.5)]
    for metric in cases:
        pair = (prediction, label) if hasattr(metric, "num_classes") else (prediction % 2, label % 2)
        task = Task("multiclass", "answers")
        outcomes = Outcomes.of_tensors(task, *pair, np.ones(len(pairs), bool))
        assert CountMetric.matching(metric, task).estimate(outcomes, None).value == pytest.approx(
            float(metric(*pair)), abs=1e-6
        )


def test_one_metric_object_serves_every_split_and_is_left_alone():
    right, wrong = (TensorDataset(torch.eye(2)[[0, 1, 1]], torch.tensor(y)) for y in ([0, 1, 1], [1, 0, 0]))
    metrics = {"accuracy": C.MulticlassAccuracy(2), "auroc": C.BinaryAUROC()}
    result = diagnose(Echo(), right, wrong, metrics=metrics).result
    assert (values(result, "train"), values(result)) == ({"accuracy": 1, "auroc": 1}, {"accuracy": 0, "auroc": 0})
    assert all(metric.update_count == 0 for metric in metrics.values())


@pytest.mark.parametrize("predict", [None, lambda module, batch: (module(batch[0]), batch[1])])
def test_logits_or_probabilities_is_never_guessed_per_batch(predict):
    data = loader(TensorDataset(torch.tensor([0.9, 1.5]), torch.tensor([0.0, 1.0])), batch_size=1)
    assert values(diagnose(logistic(base=Echo), data, data, metrics=C.BinaryAUROC(), predict=predict).result) == {
        "BinaryAUROC": 1
    }


def test_a_single_metric_is_printed_with_its_name():
    assert "auroc  train" in str(diagnose(Classifier(), metrics={"auroc": C.MulticlassAUROC(3)}).result)


def test_multiclass_metrics():
    collection = torchmetrics.MetricCollection(
        {
            "f1": C.MulticlassF1Score(3),
            "auroc": C.MulticlassAUROC(3),
            "top2": C.MulticlassAccuracy(3, top_k=2, average="micro"),
            "kappa": C.MulticlassCohenKappa(3),
            "recall": C.MulticlassRecall(3, average=None),
            "named": torchmetrics.ClasswiseWrapper(C.MulticlassRecall(3, average=None), list("abc"), prefix="of_"),
        }
    )
    result = diagnose(module := Classifier(), train_dev=TRAIN_DEV, metrics=collection).result
    for split, data in (("train", TRAIN), ("train_dev", TRAIN_DEV), ("dev", DEV)):
        logits, y = outputs(module, data)
        recalls = truth.recall_score(y, logits.argmax(1), average=None)
        assert values(result, split) == pytest.approx(
            {
                "f1": truth.f1_score(y, logits.argmax(1), average="macro"),
                "auroc": truth.roc_auc_score(y, logits.softmax(1), multi_class="ovr"),
                "top2": truth.top_k_accuracy_score(y, logits, k=2),
                "kappa": truth.cohen_kappa_score(y, logits.argmax(1)),
                **{f"recall/{index}": recall for index, recall in enumerate(recalls)},
                **{f"named/of_{name}": recall for name, recall in zip("abc", recalls, strict=True)},
            },
            abs=1e-5,
        )


def test_multilabel_regression_and_token_metrics():
    result = diagnose(module := logistic(nn.Linear(6, 4)), *MULTILABEL, metrics={"f1": C.MultilabelF1Score(4)}).result
    logits, y = outputs(module, MULTILABEL[1])
    assert values(result) == pytest.approx({"f1": truth.f1_score(y, logits > 0, average="macro")})

    module = with_loss(lambda s, b: F.mse_loss(s(b[0])[:, 0], b[1]), nn.Linear(6, 1))
    result = diagnose(module, *VALUES, metrics={"r": R.PearsonCorrCoef(), "r2": R.R2Score()}).result
    z, y = outputs(module, VALUES[1])
    assert values(result) == pytest.approx(
        {"r": stats.pearsonr(z[:, 0].numpy(), y.numpy())[0], "r2": truth.r2_score(y, z)}, rel=1e-4
    )

    module = with_loss(lambda s, b: F.cross_entropy(s(b[0]).mT, b[1], ignore_index=0), nn.Embedding(20, 4))
    result = diagnose(module, tagged(64, 0), dev := tagged(30, 1), error=Perplexity()).result
    logits, y = outputs(module, dev)
    assert result.dev.value == pytest.approx(F.cross_entropy(logits.mT, y, ignore_index=0).exp().item(), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"error": C.MulticlassF1Score(3)},
        {"error": 1 - C.MulticlassF1Score(3)},
        {"error": "f1", "metrics": {"f1": C.MulticlassF1Score(3)}},
    ],
)
def test_one_minus_macro_f1_as_the_error(options):
    result = diagnose(module := Classifier(), **options).result
    logits, y = outputs(module, DEV)
    assert result.dev.value == pytest.approx(1 - truth.f1_score(y, logits.argmax(1), average="macro"), abs=1e-6)
    assert 0 < result.dev.low < result.dev.value < result.dev.high < 1


def test_word_error_rate_as_the_error():
    def predict(module, batch):
        return ["the cat sat" if label else "a cat" for label in batch[1]], ["the cat sat"] * len(batch[1])

    result = diagnose(Classifier(), predict=predict, error=WordErrorRate()).result
    assert result.dev.value == pytest.approx((DEV[:][1] == 0).double().mean() * 2 / 3)
    assert diagnose(Classifier(), predict=predict).result.dev.value == pytest.approx((DEV[:][1] == 0).double().mean())


@pytest.mark.parametrize(
    "costs",
    [2, lambda batch: batch[2], {"train": 1 + 9 * (TRAIN[:][1] == 0), "dev": (1 + 9 * (DEV[:][1] == 0)).tolist()}],
)
@pytest.mark.parametrize(("error", "score"), [(None, truth.accuracy_score), (C.MulticlassF1Score(3), truth.f1_score)])
def test_costs(costs, error, score):
    train, dev = (Examples(data, lambda x, y: (x, y, 10 if y == 0 else 1)) for data in (TRAIN, DEV))
    module = with_loss(lambda self, batch: Classifier.loss(self, batch[:2]))
    result = diagnose(module, train, dev, costs=costs, error=error).result
    logits, y = outputs(module, DEV)
    expected = score(y, logits.argmax(1), sample_weight=1 + 9 * (y == 0), **({"average": "macro"} if error else {}))
    assert result.dev.value == pytest.approx(1 - expected)


@pytest.mark.parametrize("error", [None, C.BinaryAccuracy(), C.BinaryHammingDistance()])
def test_one_percent_error_on_half_a_percent_of_positives_is_never_fine(error):
    def skewed(seed):
        labels, scores = torch.zeros(4000), torch.rand(4000, generator=torch.Generator().manual_seed(seed)) - 2
        labels[:20], scores[:60] = 1, -scores[:60]
        return loader(TensorDataset(scores, labels), batch_size=1000)

    result = diagnose(logistic(base=Echo), skewed(0), skewed(1), target_error=0.02, error=error).result
    assert (result.dev.value, result.verdict) == (pytest.approx(0.01, abs=1e-6), "withheld")
    assert "no better than always giving the commonest answer, whose error is 0.50%" in result.notes[0]


def test_a_regression_no_better_than_the_mean_is_never_fine():
    module = with_loss(lambda s, b: F.mse_loss(0 * s(b[0])[:, 0], b[1]), nn.Linear(6, 1))
    result = diagnose(module, *VALUES, target_error=100).result
    assert result.verdict == "withheld"
    assert f"{VALUES[1][:][1].var(correction=0):.3g}" in result.notes[0]


@pytest.mark.parametrize(
    ("metric", "task", "draw", "expected"),
    [
        (C.BinaryAUROC(), Task("binary", "logits"), lambda y: (2 * y + torch.randn(50), y), stats.norm.cdf(2**0.5)),
        (R.MeanSquaredError(), Task("regression", "answers"), lambda y: (y + torch.randn(50), y), 1),
    ],
)
def test_the_interval_of_any_metric_covers(metric, task, draw, expected):
    def covers():
        blocked = BlockedMetric(metric, task)
        blocked.update(*draw((torch.arange(50) < 15).float()), np.random.default_rng(0).permutation(50) % 20)
        estimate = blocked.estimates([blocked.states], 50, 60)[""]
        return estimate.low <= expected <= estimate.high

    assert shown(np.mean([covers() for _ in range(300)])) >= 0.93


class Unmergeable(torchmetrics.Metric):
    higher_is_better = False

    def __init__(self):
        super().__init__()
        self.add_state("seen", torch.tensor(0.0), dist_reduce_fx="mean")

    def update(self, predictions, targets):
        self.seen += len(targets)

    def compute(self):
        return self.seen


def test_a_metric_whose_states_do_not_add_up_keeps_its_value_and_gets_no_interval():
    estimate = diagnose(Classifier(), metrics={"seen": Unmergeable()}).result.metrics["dev"]["seen"]
    assert (estimate.value, estimate.low) == (len(DEV), None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": C.MulticlassF1Score(7)}, "MulticlassF1Score failed on the outputs of a multiclass task"),
        ({"metrics": C.BinaryF1Score()}, "BinaryF1Score failed"),
        ({"metrics": [C.MulticlassF1Score(3), C.MulticlassF1Score(3)]}, "Give a dict"),
        ({"metrics": ["accuracy"]}, "Give torchmetrics objects"),
        ({"error": "f1"}, r"`metrics` holds \[\]"),
        ({"error": C.MulticlassF1Score(3, average=None)}, "several values"),
        ({"error": Unmergeable()}, "gets no interval"),
        ({"error": C.MulticlassAUROC(3), "costs": 1}, "can't be weighted"),
        ({"costs": {"dev": 1}}, r"lacks \['train'\]"),
        ({"costs": "price"}, "could not be read from a batch"),
        ({"groups": {"dev": [1, 2]}}, "2 values for 71 examples"),
        ({"groups": [1, 2]}, "dict by split name"),
        ({"optimal_error": 5}, "For 5%, give 0.05"),
        ({"train_examples": 0.5}, "count of 1 or more"),
    ],
)
def test_bad_options_are_refused_before_training(options, message):
    module = Classifier()
    before = module.net[0].weight.clone()
    with pytest.raises((ValueError, TypeError), match=message):
        diagnose(module, **options)
    assert torch.equal(module.net[0].weight, before)
