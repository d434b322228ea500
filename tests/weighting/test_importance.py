"""`importance_weights` against density ratios that are known."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import yearning as yn


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(("shift", "scale"), [(1, 1), (0, 0.5)])
def test_the_weights_are_the_density_ratio(shift, scale):
    train, dev = normal(0, 4_000, 5), normal(1, 1_000, 5)
    dev[:, 2] = shift + scale * dev[:, 2]
    result = yn.importance_weights(train, dev)
    truth = stats.norm.pdf(train[:, 2], shift, scale) / stats.norm.pdf(train[:, 2])
    assert np.abs(result.weights - truth).mean() < 0.2
    assert result.weights.mean() == pytest.approx(1)
    assert (result.verdict, [feature.name for feature in result.features]) == ("shifted", ["[2]"])
    assert result.features[0].distance == pytest.approx(stats.ks_2samp(train[:, 2], dev[:, 2]).statistic)
    assert truth[result.most_like_dev[:40]].min() > np.quantile(truth, 0.6)
    scores = np.concatenate([result.train_scores, result.dev_scores])
    assert result.separability.value == pytest.approx(roc_auc_score(np.arange(5_000) >= 4_000, scores), abs=1e-3)
    assert json.loads(json.dumps(result.to_dict()))["weights"] == result.weights.tolist()
    assert result.plot().patches


def test_a_shift_that_no_single_feature_shows():
    train, dev = normal(0, 3_000, 2), normal(1, 3_000, 2)
    dev = dev[(dev.prod(1) > 0) | (np.arange(3_000) % 4 == 0)]
    weights = yn.importance_weights(train, dev).weights
    assert np.average(train.prod(1) > 0, weights=weights) == pytest.approx(0.8, abs=0.08)  # from 0.5


def test_one_distribution_is_seldom_told_apart_even_with_many_features_or_repeated_rows():
    cases = [
        (
            normal(seed, 150, 60 if seed % 2 else 2).repeat(seed % 3 // 2 + 1, 0),
            normal(seed + 99, 60, 60 if seed % 2 else 2),
        )
        for seed in range(100)
    ]
    results = [yn.importance_weights(*case) for case in cases]
    assert sum(result.verdict != "alike" for result in results) <= 5
    assert all((result.weights == 1).all() for result in results if result.verdict == "alike")


@pytest.mark.parametrize("outside", [1.0, 0.4])
def test_too_little_overlap_is_said_and_such_weights_are_refused(outside):
    dev = normal(1, 500, 3) + 9 * (np.arange(500) < outside * 500)[:, None]
    result = yn.importance_weights(normal(0, 2_000, 3), dev, clip=5)
    assert result.verdict == "too_little_overlap"
    assert result.coverage.value == pytest.approx(1 - outside, abs=0.06)
    assert result.weights.max() <= 5 + 1e-9
    assert result.weights.mean() == pytest.approx(1)
    with pytest.raises(ValueError, match="overlap too little"):
        yn.LossWeighting(result)


def test_common_rows_and_small_sets():
    train, dev = (normal(seed, 500, 3) * (np.arange(500) >= zeros)[:, None] for seed, zeros in ((0, 350), (1, 100)))
    assert np.average(train[:, 0] == 0, weights=yn.importance_weights(train, dev).weights) == pytest.approx(
        0.2, abs=0.07
    )
    for sets in ((np.zeros(99), np.ones(99)), (normal(0, 24, 2), normal(1, 500, 2) + 20)):
        assert yn.importance_weights(*sets).verdict == "too_little_overlap"


def test_outliers_do_not_take_the_weight():
    generator = np.random.default_rng(0)
    train, dev = generator.standard_t(3, (2, 4_000, 4))
    result = yn.importance_weights(train, dev[dev[:, 0] + generator.normal(size=4_000) > 0])  # no weight is above 2
    assert result.weights.max() < 4


def test_examples_beyond_those_fitted_on_get_weights_too():
    train = normal(0, 60_000, 1)
    result = yn.importance_weights(train, normal(1, 2_000, 1) + 0.5)
    assert np.average(train[:, 0], weights=result.weights) == pytest.approx(0.5, abs=0.06)
    assert np.array_equal(yn.LossWeighting(result).weights, result.weights)


def test_tables_with_categories_gaps_and_dates():
    def table(seed, phones):
        generator = np.random.default_rng(seed)
        columns = {"size": np.where(generator.random(900) < 0.2, np.nan, generator.random(900))}
        columns |= {
            "device": np.where(generator.random(900) < phones, "phone", None),
            "id": [f"{seed}-{n}" for n in range(900)],
        }
        return pd.DataFrame(columns | {"day": pd.to_datetime(generator.integers(99, size=900), unit="D")})

    train, dev = table(0, 0.2), table(1, 0.6)
    result = yn.importance_weights(train, dev[dev.columns[::-1]])
    assert {feature.name for feature in result.features} == {"device=phone", "device="}
    assert np.average(train.device == "phone", weights=result.weights) == pytest.approx(0.6, abs=0.06)
    with pytest.raises(ValueError, match="the column 'size'"):
        yn.importance_weights(train, dev.drop(columns="size"))


def test_a_shuffled_loader_gives_weights_in_the_datasets_order_and_an_embedding_runs_in_eval_mode():
    train, dev = torch.randn(300, 2, 2), torch.randn(200, 2, 2) + 0.5
    embed, state = nn.Sequential(nn.Flatten(), nn.Dropout(0.9)), torch.get_rng_state()
    shuffled = DataLoader(TensorDataset(train, torch.arange(300)), 32, shuffle=True, drop_last=True)
    result = yn.importance_weights(shuffled, TensorDataset(dev), embed=embed)
    assert np.array_equal(result.weights, yn.importance_weights(train, dev).weights)
    assert result.weights.std() > 0.3
    assert embed.training
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("train", "dev", "message"),
    [
        (normal(0, 99, 2), normal(0, 5, 2), "20 examples or more"),
        (normal(0, 99, 2), normal(0, 99, 3), r"shape \(2,\), but one of dev \(3,\)"),
        (np.full((99, 2), np.inf), normal(0, 99, 2), "Example 0 of train is infinite"),
        (["a text"] * 99, ["a text"] * 99, "embed="),
        (TensorDataset(torch.ones(99, 5).long()), normal(0, 99, 5), "token ids"),
        (np.zeros((20, 30_000)), np.zeros((20, 30_000)), "limits"),
    ],
)
def test_bad_input(train, dev, message):
    with pytest.raises((ValueError, TypeError), match=message):
        yn.importance_weights(train, dev)
