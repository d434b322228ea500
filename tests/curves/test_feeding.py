"""The smaller fits get their part of the data as the user's loader would give it."""

import lightning as L
import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    RandomSampler,
    Sampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

import yearning as yn
from tests.curves.spies import FITS, Spy, numbered, watch
from tests.support import DEV, TRAIN, Examples, error_rate, loader, tagged, trainer, with_loss

SKEWED = numbered([0] * 90 + [1] * 10)


class WithTargets(Examples):
    def __init__(self, dataset, names=(0, 1, 2)):
        super().__init__(dataset)
        self.targets = [names[label] for label in dataset[:][1]]

    def __getitem__(self, index):
        READS.append(index)
        return super().__getitem__(index)


READS = []
STORAGE = {
    "tensors": SKEWED,
    "examples": Examples(SKEWED),
    "named targets": WithTargets(SKEWED, "abc"),
    "targets that mislead": type("Misleading", (Examples,), {"targets": [0, 1] * 50})(SKEWED),
    "parts": ConcatDataset([Subset(SKEWED, range(50, 100)), Subset(SKEWED, range(50))]),
}


@pytest.mark.parametrize("dataset", STORAGE.values(), ids=STORAGE)
def test_a_tenth_is_ten_distinct_examples_nine_to_one_in_a_new_order_each_epoch(dataset):
    _, (fit, _) = watch(train=dataset, sizes=[0.1], fit={"max_epochs": 5})
    epochs = np.reshape(fit.rows, (5, 10))
    assert len(set(fit.rows)) == 10
    assert len(set(map(tuple, epochs))) == 5
    assert fit.labels.bincount().tolist() == [45, 5]


def test_one_hot_labels_are_stratified_too():
    one_hot = [Examples(data, lambda x, y: (x, F.one_hot(y, 3).float())) for data in (SKEWED, DEV)]
    _, (fit, _) = watch(Spy(), *one_hot, sizes=[10], fit={"max_epochs": 1})
    assert fit.labels.sum(0).tolist() == [9, 1, 0]


def test_a_dataset_with_targets_is_not_read_through_before_training():
    READS.clear()
    stop = type(
        "Stop", (L.Callback,), {"on_train_epoch_start": lambda _, trainer, __: trainer.is_global_zero and 1 / 0}
    )
    with pytest.raises(ZeroDivisionError):
        watch(train=WithTargets(numbered([0, 1] * 2_000)), callbacks=[stop()], train_examples=100)
    assert len(set(READS)) < 1_000


@pytest.mark.parametrize("how", ["function", "array", "hold_out"])
def test_groups_are_kept_together(how):
    speakers = np.arange(100) // 7
    train = yn.hold_out(SKEWED, 7, groups=speakers)[0] if how == "hold_out" else SKEWED
    groups = {"function": lambda batch: batch[0][:, 0] // 7, "array": {"train": speakers}}.get(how)
    curve, fits = watch(train=train, groups=groups, sizes=[20, 50])
    for size, fit in zip(curve.sizes, fits, strict=True):
        rows = np.unique(fit.rows).astype(int)
        assert np.isin(speakers, speakers[rows]).sum() == len(rows) == size


def doubled(examples):
    x, y = default_collate(examples)
    return [2 * x, y]


def test_loader_settings_carry_over():
    class Own(DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset, 12, collate_fn=doubled, drop_last=True, num_workers=1, persistent_workers=True)

    _, (fit, _) = watch(train=Own(SKEWED), sizes=[30], fit={"max_epochs": 1})
    assert [len(x) for x, _ in fit.batches] == [12, 12]
    assert fit.rows == sorted(fit.rows)
    assert not np.any(np.array(fit.rows) % 2)


def test_a_last_batch_of_one_is_kept_from_batch_norm():
    curve, (fit, _) = watch(sizes=[33])
    assert (curve.runs[0].failure, [len(x) for x, _ in fit.batches]) == (None, [16] * 4)


class Backwards(Sampler):
    def __iter__(self):
        return iter(range(99, 19, -1))

    def __len__(self):
        return 80


def test_samplers_are_imitated():
    def rows(sampler):
        curve, (fit, _) = watch(train=loader(SKEWED, sampler=sampler), sizes=[0.5], fit={"max_epochs": 40})
        return curve.sizes, np.reshape(fit.rows, (40, -1))

    sizes, drawn = rows(WeightedRandomSampler([1] * 90 + [9] * 10, 100))
    assert (sizes, drawn.shape, (drawn >= 90).mean()) == ((50, 100), (40, 50), pytest.approx(0.5, abs=0.04))
    sizes, drawn = rows(SubsetRandomSampler(range(0, 100, 2)))
    assert (sizes, len(np.unique(drawn)), (drawn % 2).any()) == ((25, 50), 25, False)
    sizes, drawn = rows(RandomSampler(SKEWED, replacement=True, num_samples=40))
    assert (sizes, drawn.shape, 40 < len(np.unique(drawn)) <= 50) == ((50, 100), (40, 20), True)
    sizes, drawn = rows(Backwards())
    assert (sizes, drawn.shape, drawn.min() >= 20, (np.diff(drawn) < 0).all()) == ((40, 80), (40, 40), True, True)


def test_a_batch_sampler_takes_a_loader_factory():
    def in_fives(indices):
        return DataLoader(Subset(SKEWED, indices), batch_sampler=BatchSampler(range(len(indices)), 5, False))

    with pytest.raises(TypeError, match=r"own batch sampler.*`loader_factory=`"):
        watch(train=in_fives(range(100)))
    curve, fits = watch(train=in_fives(range(100)), loader_factory=in_fives, sizes=[20, 50])
    assert [run.steps for run in curve.runs] == [8, 20, 40]
    expected = [error_rate(fit.module, numbered_rows(fit)) for fit in fits]
    assert np.ravel(curve.train_errors) == pytest.approx(expected)


def numbered_rows(fit):
    return torch.utils.data.TensorDataset(*SKEWED[np.unique(fit.rows).astype(int)])


def test_augmentation_withholds_the_verdict_until_there_is_a_clean_copy():
    noisy = Examples(SKEWED, lambda x, y: (x + F.pad(torch.randn(5), (1, 0)), y))
    with pytest.warns(UserWarning, match="will withhold.*`clean_train=`"):
        curve, _ = watch(train=noisy)
    assert (curve.verdict, curve.forecast(200).value > 0) == ("withheld", True)

    curve, fits = watch(train=noisy, clean_train=SKEWED)
    assert curve.verdict != "withheld"
    assert np.ravel(curve.train_errors) == pytest.approx([error_rate(fit.module, numbered_rows(fit)) for fit in fits])
    for wrong in (Subset(SKEWED, range(99)), Subset(SKEWED, range(99, -1, -1))):
        with pytest.raises(ValueError, match="same 100 examples as the training set, in the same order"):
            watch(train=noisy, clean_train=wrong)


def test_a_curriculum_starts_again_for_each_fit_and_ends_as_the_main_fit_left_it():
    class Growing(Examples):
        level = 0

        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x * 0 + self.level, y

    class Teacher(L.Callback):
        def on_train_epoch_end(self, trainer, pl_module):
            trainer.train_dataloader.dataset.level += 1

    _, fits = watch(train=(dataset := Growing(TRAIN)), callbacks=[Teacher()])
    assert ([set(fit.rows) for fit in fits], dataset.level) == ([{0, 1}] * 3, 2)


def test_reloaded_loaders_follow_each_fits_own_epoch():
    class Reloading(Spy):
        def train_dataloader(self):
            epoch = self.current_epoch
            return loader(Examples(SKEWED, lambda x, y: (x + 1_000 * epoch, y)), shuffle=True)

        def val_dataloader(self):
            return loader(DEV)

    FITS.clear()
    callback = yn.LearningCurve(sizes=[20], workers=1)
    trainer(callback, reload_dataloaders_every_n_epochs=1, num_sanity_val_steps=0).fit(Reloading())
    first, second = np.sort(np.reshape(FITS[1].rows, (2, 20)))
    assert (second - first).tolist() == [1_000] * 20


def test_tokens_are_not_stratified_and_need_no_class_floor():
    def loss(self, batch):
        return F.cross_entropy(self(batch[0]).flatten(0, 1), batch[1].flatten(), ignore_index=0)

    curve, _ = watch(with_loss(loss, torch.nn.Embedding(20, 4)), tagged(60, 1), tagged(30, 2), sizes=[3, 20])
    assert (curve.error_name, curve.sizes) == ("error rate per token", (3, 20, 60))
    assert all(run.has_errors for run in curve.runs)
