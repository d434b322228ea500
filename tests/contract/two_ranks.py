"""Fits under two-process DDP and prints nothing; a failed assertion fails the script. Run by `test_two_ranks.py`."""

import sys
import warnings
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.metrics import roc_auc_score
from torch.utils.data import ConcatDataset, TensorDataset, random_split
from torchmetrics.classification import MulticlassAUROC

import yearning as yn
from tests.contract import together
from tests.contract.scenarios import Scenario
from tests.contract.subjects import SUBJECTS
from tests.noise import tones
from tests.support import (
    DEV,
    TEST,
    TRAIN,
    TRAIN_DEV,
    Classifier,
    Echo,
    Examples,
    Stream,
    diagnose,
    error_rate,
    errors_of,
    loader,
    outputs,
    planted,
    trainer,
    true_errors,
)
from tests.weighting import cases as weighting
from yearning.analysis.review.reading import read_sheet

warnings.filterwarnings("error", "yearning")
torch.set_num_threads(1)


class Data(L.LightningDataModule):
    def train_dataloader(self):
        return loader(TRAIN, shuffle=True)

    def val_dataloader(self):
        return loader(DEV)

    def test_dataloader(self):
        return loader(TEST)


def rank_zeros_copy(module):
    """The module as a checkpoint holds it: each rank has its own BatchNorm statistics."""
    copy = Classifier()
    copy.load_state_dict(module.trainer.strategy.broadcast(module.state_dict()))
    return copy


def contract(ddp):
    for subject in SUBJECTS.values():
        _, without = Scenario().fit(**ddp)
        stopping = EarlyStopping(subject.monitor or "val_loss")
        module, observed = Scenario().fit(callback := subject.make(), stopping, **ddp)
        assert observed == without
        assert subject.figures(callback) == pytest.approx(subject.truth(rank_zeros_copy(module)))
        assert callback.run_dir == module.trainer.strategy.broadcast(callback.run_dir)


def five_examples(ddp):
    five = TensorDataset(torch.tensor([[1.0, index / 9] for index in range(5)]), torch.tensor([1, 0, 0, 0, 0]))
    for batch_size in (1, 2, 8):
        assert diagnose(Echo(), five, loader(five, batch_size=batch_size), fit=ddp).result.dev.value == 1 / 5


class Sharded(Stream):
    def __iter__(self):
        return (self.examples[index] for index in range(torch.distributed.get_rank(), len(self.examples), 2))


def streams_groups_and_metrics(ddp):
    for wrap in (Examples, Stream, Sharded):
        options = {"train_dev": wrap(TRAIN_DEV), "dev": wrap(DEV), "groups": lambda batch: batch[0][:, 0].round()}
        result = diagnose(module := Classifier(), metrics={"auroc": MulticlassAUROC(3)}, fit=ddp, **options).result
        copy = rank_zeros_copy(module)
        logits, labels = outputs(copy, DEV)
        expected = yn.decompose(train=0.0, dev=logits.argmax(1) != labels, groups={"dev": DEV[:][0][:, 0].round()})
        assert errors_of(result) == pytest.approx(true_errors(copy))
        assert result.dev.bounds == pytest.approx(expected.dev.bounds)
        auroc = roc_auc_score(labels, logits.softmax(1), multi_class="ovr")
        assert result.metrics["dev"]["auroc"].value == pytest.approx(auroc, abs=1e-6)


def splits_on_differently_seeded_ranks(ddp):
    L.seed_everything(torch.distributed.get_rank())
    train, train_dev = yn.hold_out(TRAIN, 22)
    assert diagnose(Classifier(), train, train_dev=train_dev, fit=ddp).result.examples["train_dev"] == 22
    train, train_dev = random_split(TRAIN, [128, 22])
    with pytest.raises(ValueError, match="The ranks hold different train datasets"):
        diagnose(Classifier(), train, train_dev=train_dev, fit=ddp)


def a_failure_on_one_rank(ddp):
    def predict(module, batch):
        if module.global_rank == 1 and module.current_epoch == 1:
            raise MemoryError("on one rank")
        return module(batch[0]), batch[1]

    with pytest.warns(UserWarning, match="yearning skipped an evaluation.*on one rank"):
        callback = diagnose(Classifier(), predict=predict, fit=ddp | {"max_epochs": 3})
    assert [result.epoch for result in callback.history] == [0, 2]


class Recording(Classifier):
    """Logs a torchmetric, which synchronises across the ranks, and notes what each fit trains on."""

    fails_at = None

    def __init__(self):
        super().__init__()
        self.auroc = MulticlassAUROC(3)

    def on_train_start(self):
        self.rows = []

    def training_step(self, batch, batch_idx):
        if (self.global_rank, self.trainer.num_training_batches, self.current_epoch) == self.fails_at:
            raise MemoryError("on one rank")
        self.rows += batch[0][:, 0].tolist()
        self.auroc.update(self(batch[0]), batch[1])
        self.log("auroc", self.auroc, on_step=False, on_epoch=True)
        return self.loss(batch)

    def on_train_end(self):
        SEEN.append(self.all_gather(torch.tensor(self.rows)))


SEEN = []


def curves_train_on_all_the_ranks(ddp):
    SEEN.clear()
    callback = yn.LearningCurve(sizes=[32, 64])
    trainer(callback, **ddp | {"max_epochs": 1}).fit(Recording(), loader(TRAIN, shuffle=True), loader(DEV))
    _, larger, smaller = (set(rows.flatten().tolist()) for rows in SEEN)
    assert (len(smaller), len(larger), smaller < larger) == (32, 64, True)
    assert [run.steps for run in callback.result.runs] == [1, 2, 5]

    failing = type("Failing", (Recording,), {"fails_at": (1, 2, 1)})()
    trainer(callback, **ddp).fit(failing, loader(TRAIN, shuffle=True), loader(DEV))
    assert [run.failure for run in callback.result.runs] == [None, "MemoryError: on one rank", None]

    with pytest.raises(ValueError, match="Leave out `workers`"):
        trainer(yn.LearningCurve(workers=2), **ddp).fit(Classifier(), loader(TRAIN), loader(DEV))


def weights_are_as_by_hand(ddp):
    options = ddp | {"strategy": "ddp_find_unused_parameters_true"}
    for name, sources in (("mean", None), ("an L2 term", 3), ("batch norm and dropout", None)):
        step, by_hand = weighting.EXACT[name]
        expected = weighting.trained(partial(weighting.Net, by_hand, weighting.BALANCED), **options)
        weights = weighting.trained(partial(weighting.Net, step), yn.LossWeighting(sources=sources), **options)
        assert torch.allclose(weights, expected, atol=1e-5)
    with pytest.raises(ValueError, match="goes through Sqrt"):
        weighting.trained(partial(weighting.Net, weighting.INEXACT["root-mean-square"]), yn.LossWeighting(), **options)
    assert weighting.gradients([1.0, 2.0, 3.0, 4.0], [1, 1, 1, 0.1], 2, **ddp) == pytest.approx([6.4 / 3.1])

    callbacks = yn.LossWeighting(), yn.ErrorDecomposition(), yn.LearningCurve(sizes=[64])
    trainer(*callbacks, **ddp).fit(
        module := Classifier(), loader(ConcatDataset([TRAIN_DEV, TRAIN]), shuffle=True), loader(DEV)
    )
    errors = [error_rate(rank_zeros_copy(module), part) for part in (TRAIN_DEV, TRAIN)]
    assert [source.error.value for source in callbacks[0].result.sources.values()] == pytest.approx(errors)
    assert callbacks[1].result.train.value == callbacks[2].result.train[-1].value == pytest.approx(sum(errors) / 2)
    assert [run.failure for run in callbacks[2].result.runs] == [None, None]


def noise_differs_by_rank_and_repeats(ddp):
    def heard():
        L.seed_everything(0)
        SEEN.clear()
        trainer(yn.NoiseAugmentation(yn.noise.Gaussian(1)), **ddp).fit(Recording(), loader(silence))
        return SEEN.pop()

    silence = TensorDataset(torch.zeros(64, 6), TRAIN[:64][1])
    first = heard()
    assert len(first.unique()) == first.numel() == 128
    assert torch.equal(first, heard())

    module = tones.fitted(callback := yn.NoiseAugmentation(tones.hum(900), unseen=tones.UNSEEN), fit=ddp)
    result, generator = callback.result, torch.Generator()
    assert (result.examples, result.examples_synthesized) == (300, tones.SYNTHESIZED)
    for error, noise in ((result.seen, tones.hum(900)), (result.unseen, tones.background(tones.UNSEEN))):
        by_hand = [
            error_rate(module, tones.DEV, lambda x, add=noise: module(add(x, generator=generator))) for _ in range(30)
        ]
        assert error.low < sum(by_hand) / 30 < error.high


def mistakes_slices_and_labels_come_from_every_rank(ddp):
    dev, first_half = planted(64, 0, error=10 / 64), np.arange(64) < 32
    for source in (dev, Stream(dev)):
        callback = yn.ErrorAnalysis(slices={"a": first_half, "b": ~first_half})
        trainer(callback, **ddp).fit(Echo(), loader(planted(96, 1, error=5 / 96), shuffle=True), loader(source))
        assert [item.error.value for item in callback.result.slices.named.values()] == [10 / 32, 0]
        assert set(np.flatnonzero(callback.result.train_label_errors.scores > 0.5)) == set(range(5))
        if callback.sheet:
            assert {row.id for row in read_sheet(callback.sheet).rows} == set(range(10))


def all_together(ddp):
    alone = together.fit(together.interventions(), **ddp)
    module = together.fit(callbacks := together.everything(seed=1), **ddp)
    assert together.are_equal(module, alone)
    together.check_figures(callbacks, rank_zeros_copy(module))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "yearning could not")
        module = together.fit_on_a_full_disk(callbacks := together.everything(seed=2), **ddp)
    assert together.are_equal(module, alone)
    together.check_figures(callbacks, rank_zeros_copy(module))


def results_reach_the_parent(ddp):
    """All at once, since each spawn takes seconds."""
    L.seed_everything(0)
    callbacks = yn.LossWeighting(sources=1), yn.NoiseAugmentation(yn.noise.Gaussian(0.1), unseen=yn.noise.Gaussian(3))
    trainer(*callbacks, **ddp).fit(Classifier(), Data())
    assert [source.share for source in callbacks[0].result.sources.values()] == pytest.approx([1 / 3] * 3)
    assert callbacks[1].result.examples_synthesized == 300
    assert callbacks[1].result.gap.value > 0

    made, module = {name: subject.make() for name, subject in SUBJECTS.items()}, Classifier()
    saver = ModelCheckpoint("saved", monitor="yearning/dev/error", mode="max")
    fitter = trainer(*made.values(), saver, enable_checkpointing=True, **ddp)
    fitter.fit(module, Data())
    truths = {name: subject.truth(module) for name, subject in SUBJECTS.items()}
    assert all(SUBJECTS[name].figures(callback) == pytest.approx(truths[name]) for name, callback in made.items())
    (folder,) = {callback.run_dir for callback in made.values()}
    fitter.test(module, Data(), ckpt_path="best", verbose=False)
    best = Classifier.load_from_checkpoint(saver.best_model_path)
    for name, subject in SUBJECTS.items():
        assert subject.figures(made[name]) == pytest.approx(subject.truth(best) if subject.monitor else truths[name])
        assert made[name].run_dir == folder
        assert not subject.monitor or len(made[name].history) == 2
    assert made["ErrorDecomposition"].result.test.value == pytest.approx(error_rate(best, TEST))
    assert (folder / "report.html").exists()


if __name__ == "__main__":
    options = {"strategy": sys.argv[1], "accelerator": "cpu", "devices": 2}
    if sys.argv[1] == "ddp":
        for check in (
            contract,
            five_examples,
            streams_groups_and_metrics,
            splits_on_differently_seeded_ranks,
            a_failure_on_one_rank,
            weights_are_as_by_hand,
            noise_differs_by_rank_and_repeats,
            curves_train_on_all_the_ranks,
            mistakes_slices_and_labels_come_from_every_rank,
            all_together,
        ):
            check(options)
        torch.distributed.barrier()
    else:
        results_reach_the_parent(options)
    Path("finished").touch()
