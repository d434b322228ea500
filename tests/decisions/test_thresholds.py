import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lightning.pytorch.loggers import TensorBoardLogger
from scipy import stats
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import yearning as yn
from tests.support import Echo, diagnose, with_loss
from yearning.analysis.thresholds.result import Threshold


def sample(seed, n, share=0.2, gap=1.5):
    generator = np.random.default_rng(seed)
    labels = generator.random(n) < share
    return generator.normal(size=n) + gap * labels, labels


def figures(says, labels):
    hits, alarms, misses = (says & labels).sum(), (says & ~labels).sum(), (~says & labels).sum()
    return hits / max(hits + alarms, 1), hits / labels.sum(), hits, alarms, misses


GOALS = {
    "f1": ({}, lambda p, r, hits, alarms, misses: hits / (2 * hits + alarms + misses)),
    "f2": ({"beta": 2}, lambda p, r, hits, alarms, misses: hits / (5 * hits + alarms + 4 * misses)),
    "recall": ({"min_recall": 0.6}, lambda p, r, *_: p + 1e-6 * r if r >= 0.6 else -1),
    "precision": ({"min_precision": 0.6}, lambda p, r, *_: r + 1e-6 * p if p >= 0.6 else -1),
    "both": ({"min_precision": 0.5, "min_recall": 0.5}, lambda p, r, *_: p * r / (p + r) if min(p, r) >= 0.5 else -1),
    "cost": ({"false_positive_cost": 3}, lambda p, r, hits, alarms, misses: 1_000 - 3 * alarms - misses),
}


@pytest.mark.parametrize(("options", "merit"), GOALS.values(), ids=GOALS)
@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=40))
def test_it_agrees_with_brute_force_among_ties(options, merit, pairs):
    scores, labels = (np.array(column) for column in zip(*pairs, strict=True))
    assume(0 < labels.sum() < len(labels))
    scores = (scores / 10).astype(np.float32)
    best = max(merit(*figures(scores >= threshold, labels)) for threshold in [*scores, np.inf])
    if best == -1:
        with pytest.raises(ValueError, match="The nearest is"):
            yn.choose_threshold(scores, labels, **options)
        return
    result = yn.choose_threshold(torch.tensor(scores), labels.tolist(), **options)
    found = figures(scores >= result.threshold, labels)
    assert merit(*found) == pytest.approx(best, abs=1e-12)
    assert (np.nan_to_num(result.precision.value), result.recall.value) == pytest.approx(found[:2])
    assert str(Threshold.from_dict(result.to_dict())) == str(result)


def test_figures_and_intervals_are_scikit_learns_and_scipys():
    scores, labels = sample(0, 3_000)
    result = yn.choose_threshold(scores, labels, beta=0.5)
    says = scores >= result.threshold
    assert result.f1.value == pytest.approx(metrics.f1_score(labels, says))
    assert result.chosen.objective.value == pytest.approx(metrics.fbeta_score(labels, says, beta=0.5))
    assert result.precision.bounds == pytest.approx(stats.binomtest((says & labels).sum(), says.sum()).proportion_ci())
    assert (result.majority.error.value, result.majority.recall.value) == (pytest.approx(labels.mean()), 0)
    assert (round(result.recall.value, 4), round(result.precision.value, 4)) in result.curve
    assert result.plot().get_legend()


def test_the_held_out_estimate_is_free_of_optimism_and_covers():
    def trial(seed):
        result = yn.choose_threshold(*sample(seed, 200, gap=1))
        hits, alarms = 0.2 * stats.norm.sf(result.threshold - 1), 0.8 * stats.norm.sf(result.threshold)
        truth, held = 2 * hits / (hits + alarms + 0.2), result.held_out.f1
        return result.f1.value - truth, held.value - truth, held.low < truth < held.high

    chosen, held_out, coverage = np.mean([trial(seed) for seed in range(400)], 0)
    assert abs(held_out) < 0.01 < 0.03 < chosen
    assert coverage >= 0.92


def test_copies_in_one_group_add_no_evidence():
    scores, labels = sample(0, 300)
    once = yn.choose_threshold(scores, labels)
    copied = yn.choose_threshold(scores.repeat(10), labels.repeat(10), groups=np.arange(300).repeat(10))
    assert copied.threshold == once.threshold
    assert copied.recall.bounds == pytest.approx(once.recall.bounds)
    assert copied.held_out.f1.value < copied.f1.value


def test_each_label_gets_its_own():
    scores, labels = (np.column_stack(side) for side in zip(sample(0, 500), sample(1, 500, 0.05), strict=True))
    result = yn.choose_threshold(scores, labels, min_recall=0.8)
    assert [item.value for item in result.recall] == pytest.approx(
        metrics.recall_score(labels, scores >= result.threshold, average=None)
    )
    assert "held-out" in str(result)
    assert len(result.plot().lines) == 4


@pytest.mark.parametrize("rare", [0, 1])
def test_a_fit_on_skewed_data_shows_a_threshold_unasked(rare):
    def data(seed, share):
        scores, labels = sample(seed, 800, share)
        return TensorDataset(torch.tensor(scores - 2).float() * (2 * rare - 1), torch.tensor(labels == rare).float())

    module = with_loss(lambda self, batch: F.binary_cross_entropy_with_logits(self(batch[0]), batch[1]), base=Echo)
    callback = diagnose(module, data(0, 0.1), data(1, 0.1), {"max_epochs": 1, "logger": TensorBoardLogger(".")})
    scores, labels = sample(1, 800, 0.1)
    found, expected = callback.result.threshold, yn.choose_threshold(stats.logistic.cdf(scores - 2), labels)
    assert (callback.result.rare_class, found.threshold) == (rare, pytest.approx(expected.threshold, abs=1e-6))
    assert "always no" in str(callback.result)
    assert "yearning/precision_recall" in EventAccumulator(str(callback.run_dir.parent)).Reload().Tags()["images"]
    assert yn.results.Decomposition.from_dict(callback.result.to_dict()) == callback.result
    assert diagnose(module, data(0, 0.5), data(1, 0.5), {"max_epochs": 1}).result.threshold is None


@pytest.mark.parametrize(
    ("scores", "labels", "options", "message"),
    [
        ([0.1, 0.2], [1, 1], {}, "All 2 `labels` are of one class"),
        ([[0.1, 0.2]] * 2, [[0, 0], [1, 0]], {}, "of label 1 are of one class"),
        ([0.1, np.nan], [0, 1], {}, "NaN, the first at row 1"),
        ([0.1, 0.2, 0.3], [0, 1], {}, r"shape \(3,\), but `labels` \(2,\)"),
        ([[0.1, 0.9], [0.8, 0.2]], [0, 1], {}, r"scores\[:, 1\]"),
        ([0.1, 0.2], [-1, 1], {}, "-1 at row 0"),
        ([0.1, 0.2], [0, 1], {"min_recall": 95}, "a fraction"),
        ([0.1, 0.2], [0, 1], {"min_recall": 0.9, "beta": 2}, "Choose one goal"),
        ([0.1, 0.2], [1, 0], {"min_precision": 0.9}, "nearest is 0.1, with precision 0.5 and recall 1"),
    ],
)
def test_bad_input(scores, labels, options, message):
    with pytest.raises(ValueError, match=message):
        yn.choose_threshold(scores, labels, **options)
