"""Which examples are evaluated, and when the data does not allow a verdict."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

import yearning as yn
from tests.support import (
    DEV,
    TEST,
    TRAIN,
    TRAIN_DEV,
    Classifier,
    Echo,
    Examples,
    Stream,
    blobs,
    diagnose,
    error_rate,
    errors_of,
    loader,
    outputs,
    planted,
    trainer,
    true_errors,
    with_loss,
)
from yearning._runtime.data import catalog


def table(callback, split):
    return pd.read_parquet(callback.run_dir / f"decomposition.{split}.parquet")


def notes(callback):
    return " ".join(callback.result.notes)


def jitter(x, y):
    return (x + torch.randn(6) if random.random() < 0.1 else x), y


@pytest.mark.parametrize(
    ("rates", "cause"),
    [((0.2, 0.21, 0.22), "avoidable_bias"), ((0, 0.2, 0.21), "variance"), ((0, 0.01, 0.2), "data_mismatch")],
)
def test_a_planted_fault_is_named(rates, cause):
    train, train_dev, dev = (planted(400, seed, rate) for seed, rate in enumerate(rates))
    assert diagnose(Echo(), train, dev, train_dev=train_dev, optimal_error=0).result.causes == (cause,)


def test_train_error_comes_from_one_fixed_sample_of_the_whole_set():
    callback = diagnose(Echo(), planted(1000, 0, 0.5), planted(50, 1, 0), train_examples=100)
    ids = table(callback, "train").id
    assert len(ids) == callback.result.examples["train"] == 100
    assert [result.train.value for result in callback.history] == [(ids < 500).mean()] * 2
    assert 0.35 < callback.result.train.value < 0.65


class EveryThird(D.Sampler):
    def __iter__(self):
        return iter(range(0, 150, 3))

    def __len__(self):
        return 50


@pytest.mark.parametrize(
    ("options", "fit", "ids"),
    [
        ({"sampler": D.SubsetRandomSampler(range(20, 84))}, {}, range(20, 84)),
        ({"sampler": D.WeightedRandomSampler([0] * 100 + [1] * 50, 32)}, {}, range(100, 150)),
        ({"sampler": EveryThird()}, {}, range(0, 150, 3)),
        ({"batch_size": 1, "batch_sampler": [[5, 1, 3], [9, 7]]}, {}, [1, 3, 5, 7, 9]),
        ({}, {"limit_train_batches": 2}, range(32)),
        ({}, {"overfit_batches": 3}, range(48)),
    ],
)
def test_train_is_what_the_loader_draws(options, fit, ids):
    callback = diagnose(module := Classifier(), loader(TRAIN, **options), fit=fit)
    assert table(callback, "train").id.tolist() == list(ids)
    assert callback.result.train.value == pytest.approx(error_rate(module, D.Subset(TRAIN, list(ids))))


@pytest.mark.parametrize(
    ("options", "fit"), [({"shuffle": True}, {}), ({"drop_last": True}, {}), ({}, {"limit_val_batches": 1})]
)
def test_all_of_dev_is_evaluated_under_its_own_ids(options, fit):
    callback = diagnose(module := Classifier(), val=loader(DEV, **options), fit=fit)
    logits, labels = outputs(module, DEV)
    assert table(callback, "dev").prediction.tolist() == logits.argmax(1).tolist()
    assert table(callback, "dev").label.tolist() == labels.tolist()


@pytest.mark.parametrize("dev", [TRAIN, D.TensorDataset(*(part.clone() for part in TRAIN.tensors))])
def test_the_same_data_as_train_and_dev_under_dropout(dev):
    callback = diagnose(Classifier(), TRAIN, dev, train_examples=100 if dev is TRAIN else "all")
    assert (callback.result.variance_or_mismatch.value, callback.result.verdict) == (0, "withheld")
    assert "Train and dev overlap: 150 of dev's 150" in notes(callback)
    assert callback.result.causes == ()


def test_a_copy_of_training_data_is_noticed_from_a_sample():
    train = blobs(2000, 0)
    callback = diagnose(Classifier(), Examples(train), Examples(D.Subset(train, range(300))), train_examples=400)
    assert callback.result.verdict == "withheld"
    assert "overlap: about" in notes(callback)


X, Y = TRAIN.tensors


@pytest.mark.parametrize(
    ("train", "train_dev", "count"),
    [
        (TRAIN, yn.hold_out(TRAIN, 30)[1], 30),
        (D.Subset(TRAIN, range(100)), D.Subset(D.Subset(TRAIN, range(90, 150)), range(3, 40)), 7),
        (
            D.ConcatDataset([TEST, examples := Examples(TRAIN)]),
            D.ConcatDataset([D.Subset(examples, [4, -1]), TRAIN_DEV]),
            2,
        ),
        (D.TensorDataset(X[:100], Y[:100]), D.TensorDataset(X[95:], Y[95:]), 5),
        (
            loader(TRAIN, sampler=D.SubsetRandomSampler(range(96))),
            loader(TRAIN, sampler=D.SubsetRandomSampler(range(93, 150))),
            3,
        ),
    ],
)
def test_train_dev_that_is_trained_on_is_refused_with_a_count(train, train_dev, count):
    with pytest.raises(ValueError, match=rf"^{count} of train-dev's \d+ examples overlap.*hold_out"):
        diagnose(Classifier(), train, train_dev=train_dev)


def test_train_dev_is_checked_against_what_the_trainer_really_trains_on():
    rest, held = yn.hold_out(TRAIN, 30)
    with pytest.raises(ValueError, match="30 of train-dev's 30"):
        trainer(yn.ErrorDecomposition(train=rest, train_dev=held)).fit(Classifier(), loader(TRAIN), loader(DEV))


@pytest.mark.parametrize("split", [lambda data: data, lambda data: D.random_split(data, [112, 38])[0]])
def test_a_leak_through_an_augmented_copy_is_refused(split):
    def fit(trained):
        train, train_dev = yn.hold_out(Examples(TRAIN), 38)
        trainer(yn.ErrorDecomposition(train=train, train_dev=train_dev)).fit(Classifier(), loader(trained), loader(DEV))

    fit(yn.hold_out(Examples(TRAIN, jitter), 38)[0])
    with pytest.raises(ValueError, match="of train-dev's 38 examples overlap"):
        fit(split(Examples(TRAIN, jitter)))


def test_one_dataset_given_as_two_splits_is_noted():
    assert "The same examples are given as train-dev and dev" in notes(diagnose(Classifier(), train_dev=DEV))


def test_one_bad_input_is_not_called_divergence():
    dev = D.TensorDataset(DEV[:][0].index_fill(0, torch.tensor(3), torch.nan), DEV[:][1])
    callback = diagnose(Classifier(), val=dev)
    assert (callback.result.verdict, callback.result.gaps) == ("withheld", {})
    assert "1 of 71 outputs on dev are not finite" in notes(callback)
    assert table(callback, "dev").error.isna().tolist() == [index == 3 for index in range(71)]


def test_labels_corrected_during_the_fit_are_read_again():
    class Correcting(Echo):
        def on_train_epoch_end(self):
            train.examples = planted(1000, 0, 0)

    train = Examples(planted(1000, 0, 0.15))
    assert [result.train.value for result in diagnose(Correcting(), train, planted(9, 1, 0)).history] == [0.15, 0]


def test_a_sorted_training_set_is_mixed_for_a_model_that_uses_batch_statistics():
    data = planted(640, 0, 0)
    module = with_loss(lambda s, b: F.cross_entropy(s(b[0] - b[0].mean(0)), b[1]), base=Echo)
    assert diagnose(module, D.Subset(data, data[:][1].argsort().tolist()), planted(64, 1, 0)).result.train.value < 0.1


def in_a_worker(x, y):
    return x, y + D.get_worker_info().id


@pytest.mark.parametrize("kind", [Examples, Stream])
def test_a_dataset_that_can_be_read_only_in_a_worker(kind):
    def wrap(data):
        return loader(kind(Examples(data, in_a_worker)), num_workers=1)

    result = diagnose(module := Classifier(), wrap(TRAIN), wrap(DEV), fit={"max_epochs": 1}).result
    assert errors_of(result) == pytest.approx(true_errors(module, train=TRAIN, dev=DEV))


def test_rows_that_merely_repeat_are_counted():
    repeating = D.TensorDataset(
        *(torch.cat([ours, theirs[:4]]) for ours, theirs in zip(TRAIN_DEV.tensors, (X, Y), strict=True))
    )
    callback = diagnose(Classifier(), train_dev=Examples(repeating), train_examples=50)
    assert any("train-dev that repeat a row of train: 4 of 57. Unless" in note for note in callback.result.notes)
    assert callback.result.verdict != "withheld"


def test_a_small_input_space_is_not_taken_for_a_leak():
    train, dev = (D.TensorDataset((data[:][0] > 0.5).float(), data[:][1]) for data in (blobs(3000, 0), DEV))
    assert diagnose(Classifier(), loader(train, batch_size=500), dev).result.verdict != "withheld"


@pytest.mark.parametrize(
    ("random_splits", "gaps"),
    [
        (("train", "train_dev"), ["variance"]),
        (("train",), ["data_mismatch"]),
        (("train", "train_dev", "val"), ["variance"]),
    ],
)
def test_augmentation_withholds_the_gaps_that_it_distorts(random_splits, gaps):
    splits = {"train": TRAIN, "train_dev": TRAIN_DEV, "val": DEV}
    splits = {name: Examples(data, jitter if name in random_splits else None) for name, data in splits.items()}
    callback = diagnose(Classifier(), **splits, optimal_error=0)
    assert (list(callback.result.gaps), callback.result.verdict) == (gaps, "withheld")
    assert callback.result.avoidable_bias is None
    assert "random augmentation" in notes(callback)
    assert "`train=`" in notes(callback)


def test_clean_copies_restore_the_verdict():
    callback = yn.ErrorDecomposition(train=TRAIN, train_dev=TRAIN_DEV)
    trainer(callback).fit(module := Classifier(), loader(Examples(TRAIN, jitter)), loader(DEV))
    assert errors_of(callback.result) == pytest.approx(true_errors(module))
    assert callback.result.verdict != "withheld"


def test_a_random_collate_function_is_augmentation_unless_dev_has_it_too():
    def masking(examples):
        x, y = D.default_collate(examples)
        return x * (torch.rand_like(x) > 0.15), y

    train, dev = loader(TRAIN, collate_fn=masking), loader(DEV, collate_fn=masking)
    assert diagnose(Classifier(), train, DEV).result.verdict == "withheld"
    assert diagnose(Classifier(), train, dev).result.verdict != "withheld"


@pytest.mark.parametrize("drops", [False, True])
def test_a_collate_function_that_sorts_or_drops_examples(drops):
    def sorting(examples):
        return D.default_collate(sorted((e for e in examples if not drops or e[0][0] > -1), key=lambda e: e[0][1]))

    train, dev = loader(TRAIN, collate_fn=sorting), loader(DEV, collate_fn=sorting)
    callback = diagnose(module := Classifier(), train, dev)
    kept = D.Subset(DEV, [index for index, (x, _) in enumerate(DEV) if not drops or x[0] > -1])
    assert (callback.result.dev.value, callback.result.examples["dev"]) == (
        pytest.approx(error_rate(module, kept)),
        len(kept),
    )
    assert '"ids": "position"' in (callback.run_dir / "decomposition.json").read_text()
    with pytest.raises(ValueError, match="sorts, mixes or drops"):
        diagnose(Classifier(), train, dev, groups={"dev": np.arange(len(DEV))})


def test_padded_time_major_batches_keep_their_ids():
    def sentences(n):
        return Examples([(words := torch.randint(9, (random.randint(2, 20),)), words % 2) for _ in range(n)])

    def pad(examples):
        words, tags = zip(*examples, strict=True)
        return nn.utils.rnn.pad_sequence(words), nn.utils.rnn.pad_sequence(tags, padding_value=-100)

    random.seed(0)
    module = with_loss(lambda s, b: F.cross_entropy(s(b[0]).flatten(0, 1), b[1].flatten()), nn.Embedding(9, 2))
    callback = diagnose(module, loader(sentences(40), collate_fn=pad), loader(dev := sentences(30), collate_fn=pad))
    expected = [(module(words).argmax(1) != tags).float().mean().item() for words, tags in dev]
    assert table(callback, "dev").error.tolist() == pytest.approx(expected)


def test_a_dataset_that_changes_during_the_fit_is_read_again():
    class Flipping(Classifier):
        def on_train_epoch_start(self):
            for split in splits.values():
                split.transform = (lambda x, y: (-x, y)) if self.current_epoch else None

    splits = {"train": Examples(TRAIN), "train_dev": Examples(TRAIN_DEV), "val": Examples(DEV)}
    result = diagnose(module := Flipping(), **splits).result
    assert errors_of(result) == pytest.approx(true_errors(module, lambda x: module(-x)))


@pytest.mark.parametrize("wrap", [Examples, Stream, lambda data: loader(Examples(data), num_workers=1)])
def test_splits_that_do_not_fit_the_cache(monkeypatch, wrap):
    monkeypatch.setattr(catalog, "CACHE_BYTES", 1100)
    result = diagnose(module := Classifier(), wrap(TRAIN), wrap(DEV), train_dev=wrap(TRAIN_DEV)).result
    assert errors_of(result) == pytest.approx(true_errors(module))


def test_deterministic_examples_are_not_loaded_again_each_epoch():
    def loads(epochs):
        seen = []
        diagnose(
            Classifier(), train_dev=Examples(blobs(500, 2), lambda *e: seen.append(1) or e), fit={"max_epochs": epochs}
        )
        return len(seen)

    assert loads(3) - loads(1) == 2 * 48  # the spot check for changes


def test_batches_made_in_advance():
    def batched(data):
        return D.DataLoader(list(loader(data)), batch_size=None)

    result = diagnose(module := Classifier(), batched(TRAIN), batched(DEV), train_dev=batched(TRAIN_DEV)).result
    assert errors_of(result) == pytest.approx(true_errors(module))


class Shuffling(Stream):
    def __iter__(self):
        return (self.examples[index] for index in torch.randperm(len(self.examples)))


def test_a_sorted_stream_is_sampled_throughout_and_shuffling_is_not_augmentation():
    result = diagnose(Echo(), Stream(planted(2000, 0, 0.5)), planted(50, 1, 0), train_examples=400).result
    assert result.examples["train"] == 400
    assert result.train.low < 0.5 < result.train.high
    assert diagnose(Classifier(), Shuffling(TRAIN)).result.verdict != "withheld"
    assert diagnose(Classifier(), Shuffling(Examples(TRAIN, jitter))).result.verdict == "withheld"


def test_an_endless_stream():
    class Endless(Stream):
        def __iter__(self):
            while True:
                yield from super().__iter__()

    fit = {"limit_train_batches": 5, "limit_val_batches": 2}
    assert diagnose(Classifier(), Endless(TRAIN), Endless(DEV), fit=fit).result.examples == {"train": 80, "dev": 32}


def test_a_stream_that_reading_would_use_up_is_refused():
    with pytest.raises(ValueError, match=r"use it up.*`train=`"):
        diagnose(Classifier(), iter(loader(TRAIN)))


def test_groups_come_from_hold_out_from_the_batch_or_from_arrays():
    data, speakers = planted(600, 0, 0.3), np.arange(600) // 20
    train, held = yn.hold_out(data, 0.5, groups=speakers)
    errors, groups = np.array(held.indices) < 180, speakers[held.indices]
    expected = yn.decompose(train=0.0, dev=errors, groups={"dev": groups}).dev
    assert expected.high - expected.low > 0.3
    assert diagnose(Echo(), train, held).result.dev == expected

    dev = Examples([(*example, f"speaker {group}") for example, group in zip(held, groups, strict=True)])
    for given in (2, lambda batch: batch[2], groups):
        module = with_loss(lambda self, batch: Classifier.loss(self, batch[:2]), base=Echo)
        bounds = diagnose(module, planted(50, 1, 0), dev, groups={"dev": given}).result.dev.bounds
        assert bounds == pytest.approx(expected.bounds)


@pytest.mark.parametrize("is_trainers", [True, False])
def test_several_named_dev_sets(is_trainers):
    sets, module = {"phone": loader(DEV), "web/en": loader(TEST)}, Classifier()
    callback = diagnose(
        module, val=sets if is_trainers else DEV, dev=None if is_trainers else sets, train_dev=TRAIN_DEV
    )
    expected = true_errors(module, phone=DEV, **{"web/en": TEST})
    assert {name: result.dev.value for name, result in callback.result.dev_sets.items()} == pytest.approx(expected)
    logged = module.trainer.callback_metrics
    assert logged["yearning/web/en/error"].item() == pytest.approx(expected["web/en"])
    assert logged["yearning/dev/error"].item() == pytest.approx(expected["phone"])
    assert "yearning/data_mismatch/web/en" in logged
    assert len(pd.read_parquet(callback.run_dir / "decomposition.web%2Fen.parquet")) == len(TEST)


def test_the_full_table():
    callback = diagnose(
        module := Classifier(),
        D.ConcatDataset([TRAIN, TEST]),
        train_dev=TRAIN_DEV,
        trained_dev=TEST,
        optimal_error=0.01,
    )
    assert callback.result.errors["trained_dev"].value == pytest.approx(error_rate(module, TEST))
    assert "not trained on" in str(callback.result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_dev": D.Subset(TRAIN_DEV, [])}, "train_dev split is empty"),
        ({"dev": Stream([])}, "dev split is empty"),
        ({"train_dev": TRAIN_DEV.tensors}, "train_dev split can't be read and batched"),
        ({"val": None}, "no dev set"),
        ({"train_dev": "held.csv"}, "must be a dataset or a DataLoader"),
        ({"train_dev": D.TensorDataset(torch.ones(4, 2), torch.ones(4))}, "A batch of train_dev can't be evaluated"),
        ({"train": {"a": loader(TRAIN), "b": loader(TEST)}}, "2 training loaders"),
    ],
)
def test_bad_splits_are_refused_before_training(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        diagnose(module := Classifier(), **options)
    assert module.trainer.global_step == 0
