import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from scipy.special import softmax
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, TensorDataset, default_collate

import yearning as yn
from tests.contract.scenarios import Manual, Scenario
from tests.review.helpers import ids_of, rows_of, saved, with_mistakes
from tests.support import DEV, TRAIN, Classifier, Echo, Examples, Stream, error_rate, loader, trainer

FLIPPED = [3, 20, 41, 77, 90]


def test_scores_and_flags_are_the_formulas():
    generator = np.random.default_rng(0)
    labels, chances = generator.integers(7, size=40_000), softmax(3 * generator.normal(size=(40_000, 7)), 1)
    labels = np.where(generator.random(40_000) < 0.5, chances.argmax(1), labels)
    before, found = chances.copy(), yn.find_label_errors(torch.tensor(labels), chances)
    own, others = chances[np.arange(40_000), labels], np.where(np.eye(7)[labels], 0, chances)
    usual = pd.Series(own).groupby(labels).mean().to_numpy()
    flagged = (others.max(1) > 0.5) & (others.max(1) >= usual[others.argmax(1)])
    assert found.scores == pytest.approx((1 + others.max(1) - own) / 2)
    assert found.indices.tolist() == sorted(np.flatnonzero(flagged), key=lambda row: -found.scores[row])
    assert (found.suggestions == chances.argmax(1)[found.indices]).all()
    assert (chances == before).all()


@pytest.mark.parametrize(("error", "share"), [(0.10, 0.06), (0.02, 0.30)])
def test_six_tenths_of_a_point_matter_by_their_share(error, share):
    labels, rows = np.arange(10_000) % 2, np.arange(10_000)
    in_label = np.select([rows < 60, rows < error * 10_000], [0.01, 0.4], 0.95)
    found = yn.find_label_errors(labels, np.where(labels, in_label, 1 - in_label))
    assert (found.share.value, found.share_of_error.value) == pytest.approx((0.006, share))
    assert f"{share:.1%}" in str(found)
    assert found.plot().get_legend()


@pytest.mark.parametrize(
    ("labels", "chances", "message"),
    [
        ([0, 1], [[2.0, -1.0], [0.5, 0.5]], "Row 0.*softmax"),
        ([0, 1], [[0.5, 0.5], [np.nan, 0.5]], "Row 1"),
        ([1, 2], [[0.5, 0.5], [0.5, 0.5]], "2 at row 1.*2 classes"),
        (["a", "b"], [0.1, 0.9], "column's number"),
        ([0, 1, 1], [0.1, 0.9], "3 values for 2"),
    ],
)
def test_bad_input(labels, chances, message):
    with pytest.raises(ValueError, match=message):
        yn.find_label_errors(labels, chances)


def separable(n, seed):
    labels = torch.arange(n) % 3
    return torch.randn(n, 30, generator=torch.Generator().manual_seed(seed)) * 0.5 + 3 * F.one_hot(labels, 30), labels


@pytest.mark.parametrize("method", ["listen", "evaluate"])
def test_five_memorised_labels_are_found_and_can_be_corrected(method):
    inputs, truth = separable(120, 0)
    train = TensorDataset(inputs, (truth + torch.isin(torch.arange(120), torch.tensor(FLIPPED))) % 3)
    module = Classifier(nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 3)))
    callback, dev = yn.ErrorAnalysis(train_labels=method), loader(TensorDataset(*separable(30, 1)))
    trainer(callback, max_epochs=30).fit(module, loader(train, shuffle=True, batch_size=30), dev)
    found = callback.result.train_label_errors
    assert error_rate(module, train) == 0
    assert set(np.argsort(-found.scores)[:5]) == set(found.indices) == set(FLIPPED)
    rows = rows_of(callback.run_dir / "suspect_labels.csv")
    sheet = saved([row | {"correct_label": row["prediction"]} for row in rows])
    assert [label for _, label in map(yn.apply_corrections(train, sheet).__getitem__, range(120))] == truth.tolist()
    assert (train.tensors[1] != truth).sum() == 5


def test_a_model_that_has_not_learned_yet_suspects_nothing():
    labels = torch.arange(400) % 10
    train = loader(
        TensorDataset(torch.randn(400, 30) + 3 * F.one_hot(labels, 30), labels), shuffle=True, batch_size=200
    )
    trainer(callback := yn.ErrorAnalysis()).fit(Classifier(nn.Linear(30, 10)), train, train)
    assert callback.result.error.value > 0.5
    assert callback.result.train_label_errors.share.value < 0.05


PLANTED = with_mistakes(96, FLIPPED, classes=3)


def heard(*others, train=None, module=None, **options):
    callback = yn.ErrorAnalysis()
    train = loader(PLANTED, shuffle=True) if train is None else train
    trainer(callback, *others, **options).fit(module or Echo(), train, loader(with_mistakes(20, [], 1, classes=3)))
    return callback


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"accumulate_grad_batches": 2, "val_check_interval": 0.5},
        lambda: {"train": loader(PLANTED, shuffle=True, num_workers=1, persistent_workers=True)},
        lambda: {"train": loader(ConcatDataset([PLANTED]), shuffle=True), "others": [yn.LossWeighting([1.0] * 96)]},
    ],
)
def test_listening_gives_each_example_its_own_score(options):
    options = options()
    callback = heard(*options.pop("others", ()), **options)
    expected = yn.find_label_errors(PLANTED[:][1], PLANTED[:][0].softmax(1)).scores
    assert callback.result.train_label_errors.scores == pytest.approx(expected, abs=1e-5)
    stored = pd.read_parquet(callback.run_dir / "error_analysis.train_labels.parquet")
    assert stored.suspicion.to_numpy() == pytest.approx(expected, abs=1e-5)
    assert ids_of(callback.run_dir / "suspect_labels.csv") == callback.result.train_label_errors.indices.tolist()


def test_a_resumed_fit_remembers_the_dynamics():
    Scenario().fit(first := yn.ErrorAnalysis(), ModelCheckpoint(".", "saved"), enable_checkpointing=True)
    stop = LambdaCallback(on_train_batch_end=lambda fitter, *_: setattr(fitter, "should_stop", fitter.global_step > 31))
    Scenario().fit(second := yn.ErrorAnalysis(), stop, ckpt_path="saved.ckpt", max_epochs=4)
    before, after = (callback.result.train_label_errors.scores for callback in (first, second))
    assert np.isclose(before, after).sum() == len(TRAIN) - 16  # it listens from the second step on


class Mixing(Classifier):
    def training_step(self, batch, batch_idx):
        order = torch.randperm(len(batch[0])) if self.training else slice(None)
        return self.loss([part[order] for part in batch])


@pytest.mark.parametrize(
    ("module", "train", "reason"),
    [
        (Manual, loader(TRAIN), "optimizes manually"),
        (Mixing, loader(TRAIN), "label changes"),
        (Classifier, loader(Stream(TRAIN)), "stream"),
        (
            Classifier,
            loader(Examples(TRAIN), collate_fn=lambda rows: default_collate(sorted(rows, key=lambda row: row[1]))),
            "sorts",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no `validation_step`")
def test_where_ids_are_unsure_there_are_no_suspects_but_a_reason(module, train, reason):
    trainer(callback := yn.ErrorAnalysis()).fit(module(), train, loader(DEV))
    assert callback.result.train_label_errors is None
    assert reason in callback.result.notes[0]


EXAMPLES = {
    "tuples": lambda label: ("text", label),
    "tensors": lambda label: [torch.ones(2), torch.tensor([float(label)])],
    "dicts": lambda label: {"x": 1, "label": np.int64(label)},
}


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_corrections_keep_the_form_of_an_example(example):
    dataset, sheet = [example(0), example(1)], {"id": [0, 1], "label": ["cat", "dog"], "correct_label": [" DOG", ""]}
    corrected = yn.apply_corrections(dataset, sheet, class_names=["cat", "dog"])
    assert repr([corrected[0], corrected[1], dataset[0]]) == repr([example(1), example(1), example(0)])


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ({"id": [0], "correct_label": ["bird"]}, "row 2: `correct_label` is 'bird'.*cat"),
        ({"id": [0], "correct_label": ["2"]}, "row 2: `correct_label`"),
        ({"id": [7], "correct_label": ["dog"]}, "row 2: `id` is 7"),
        ({"id": [0, 1], "label": ["fox", "dog"], "correct_label": ["", "cat"]}, "row 2, has the label 'fox'"),
        ({"id": [0], "mislabeled": ["x"]}, "No row.*has a `correct_label`"),
    ],
)
def test_bad_corrections(sheet, message):
    with pytest.raises(ValueError, match=message):
        yn.apply_corrections([("a", 0), ("b", 1)], sheet, class_names=["cat", "dog"])
