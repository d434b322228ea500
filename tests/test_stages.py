"""`trainer.test` and `trainer.validate`."""

import json

import lightning as L
import pytest
import torch
from torch.utils.data import TensorDataset, random_split

import yearning as yn
from tests.support import (
    DEV,
    TEST,
    TRAIN,
    TRAIN_DEV,
    Classifier,
    Echo,
    diagnose,
    errors_of,
    loader,
    planted,
    trainer,
    true_errors,
)


class Data(L.LightningDataModule):
    def __init__(self, seed=0):
        super().__init__()
        self.train, self.held = random_split(TRAIN, [112, 38], torch.Generator().manual_seed(seed))

    def train_dataloader(self):
        return loader(self.train, shuffle=True)

    def train_dev_dataloader(self):
        return loader(self.held)

    def val_dataloader(self):
        return loader(DEV)

    def test_dataloader(self):
        return loader(TEST)


def test_testing_adds_the_gap_from_dev_and_keeps_what_the_fit_saved():
    callback = diagnose(module := Echo(), planted(300, 0, 0.01), planted(300, 1, 0.02), target_error=0.1)
    assert callback.result.verdict == "meets_target"
    saved = {path: path.read_bytes() for path in callback.run_dir.glob("decomposition*")}
    for _ in range(2):
        module.trainer.test(module, loader(planted(300, 2, 0.2)), verbose=False)
    assert callback.result.overfit_to_dev.value == pytest.approx(0.18)
    assert (callback.result.verdict, callback.result.causes) == ("gaps_found", ("overfit_to_dev",))
    assert all(path.read_bytes() == content for path, content in saved.items())
    for name in ("decomposition.test.json", "decomposition.test-2.json"):
        assert json.loads((callback.run_dir / name).read_text())["result"]["causes"] == ["overfit_to_dev"]


def test_testing_in_a_new_trainer_with_the_same_callback():
    callback = diagnose(module := Classifier(), train_dev=TRAIN_DEV)
    trainer(callback).test(module, loader(TEST), verbose=False)
    expected = true_errors(module, train=TRAIN, train_dev=TRAIN_DEV, dev=DEV, test=TEST)
    assert errors_of(callback.result) == pytest.approx(expected)


@pytest.mark.parametrize(("seed", "is_withheld"), [(0, False), (1, True)])
@pytest.mark.parametrize("stage", ["fit", "test"])
def test_a_checkpoint_loaded_beside_a_redrawn_split_gets_no_verdict(stage, seed, is_withheld):
    (fitter := trainer(yn.ErrorDecomposition())).fit(Classifier(), Data())
    fitter.save_checkpoint("saved.ckpt")
    callback = yn.ErrorDecomposition()
    getattr(trainer(callback, max_epochs=3), stage)(Classifier(), datamodule=Data(seed), ckpt_path="saved.ckpt")
    assert (callback.result.verdict == "withheld") == is_withheld
    assert (callback.result.test is not None) == (stage == "test")


def test_validating_takes_its_loaders_as_dev():
    callback = diagnose(module := Classifier())
    module.trainer.validate(module, loader(TEST), verbose=False)
    assert errors_of(callback.result) == pytest.approx(true_errors(module, train=TRAIN, dev=TEST))
    assert len(callback.history) == 2


def test_testing_with_nothing_to_compare_still_tests():
    with pytest.warns(UserWarning, match="no dev set.*`dev=`"):
        results = trainer(callback := yn.ErrorDecomposition()).test(Classifier(), loader(TEST), verbose=False)
    assert "test_loss" in results[0]
    assert callback.result is None


def test_a_test_set_without_labels_still_tests():
    class Submitting(Classifier):
        def test_step(self, batch, batch_idx):
            self.log("rows", float(len(batch[0])), reduce_fx="sum")

    callback = diagnose(module := Submitting())
    with pytest.warns(UserWarning, match="A batch of test can't be evaluated"):
        assert module.trainer.test(module, loader(TensorDataset(TEST[:][0])), verbose=False) == [{"rows": 45}]
    assert callback.result.errors == callback.history[-1].errors


def test_predict_and_metrics_need_be_given_only_once():
    def predict(module, batch):
        return -module(batch[0]), batch[1]

    first, second, module = yn.ErrorDecomposition(), yn.ErrorDecomposition(predict=predict, name="b"), Classifier()
    trainer(first, second).fit(module, loader(TRAIN), loader(DEV))
    expected = true_errors(module, lambda x: -module(x), train=TRAIN, dev=DEV)
    assert errors_of(first.result) == errors_of(second.result) == pytest.approx(expected)
    assert "yearning/b/dev/error" in module.trainer.callback_metrics
