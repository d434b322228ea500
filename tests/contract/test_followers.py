"""What the callbacks that measure all through the fit promise besides."""

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from tests.contract.scenarios import SCHEDULES, Scenario
from tests.contract.subjects import every_follower
from tests.support import TEST, TRAIN_DEV, Classifier, loader

pytestmark = [every_follower, pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensors)")]


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_monitors_see_the_value_for_the_weights_they_save(subject, schedule):
    class Plateau(Classifier):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": subject.monitor}}

    saver = ModelCheckpoint(".", monitor=subject.monitor, save_top_k=-1)
    callbacks = (EarlyStopping(subject.monitor, patience=99), saver, subject.make())
    Scenario(Plateau).fit(*callbacks, enable_checkpointing=True, **schedule)
    assert saver.best_k_models
    for path, score in saver.best_k_models.items():
        assert score.item() == pytest.approx(subject.truth(Classifier.load_from_checkpoint(path))[subject.monitored])


def test_early_stopping_stops_on_our_scalar(subject):
    module, _ = Scenario().fit(subject.make(), EarlyStopping(subject.monitor, patience=1, min_delta=1), max_epochs=9)
    assert module.current_epoch == 2


def test_testing_an_earlier_checkpoint_measures_everything_with_its_weights(subject):
    saver, callback = ModelCheckpoint(".", monitor=subject.monitor, mode="max"), subject.make()
    module, _ = Scenario().fit(callback, saver, enable_checkpointing=True)
    last = subject.figures(callback)
    module.trainer.test(module, loader(TEST), ckpt_path="best", verbose=False)
    best = Classifier.load_from_checkpoint(saver.best_model_path)
    assert subject.figures(callback) == pytest.approx(subject.truth(best))
    assert subject.figures(callback) != last
    assert len(callback.history) == 3


def test_two_instances_share_each_pass_and_keep_their_own_state(subject):
    def rows_evaluated(*callbacks, **options):
        rows = []

        def counting():
            module = Classifier()
            module.net[0].register_forward_hook(lambda layer, x, y: rows.append(0 if layer.training else len(y)))
            return module

        module, _ = Scenario(counting).fit(*callbacks, num_sanity_val_steps=0, **options)
        counted = sum(rows)
        assert all(subject.figures(callback) == pytest.approx(subject.truth(module)) for callback in callbacks)
        return counted

    def rows_an_epoch(count):
        one, two = (rows_evaluated(*(subject.make() for _ in range(count)), max_epochs=epochs) for epochs in (1, 2))
        return two - one

    assert rows_an_epoch(2) == rows_an_epoch(1) == subject.rows

    module, _ = Scenario().fit(subject.make(), second := subject.make())
    module.trainer.save_checkpoint("both.ckpt")
    Scenario().fit(subject.make(), resumed := subject.make(), ckpt_path="both.ckpt", max_epochs=4)
    assert resumed.history[:3] == second.history


class FailsOnExtraPasses(Classifier):
    def validation_step(self, batch, batch_idx):
        if self.global_step and (batch[0] == TRAIN_DEV[0][0]).all(1).any() and self.current_epoch in self.bad_epochs:
            raise RuntimeError("out of memory")
        super().validation_step(batch, batch_idx)


@pytest.mark.parametrize("bad_epochs", [(0,), (2,)])
def test_a_late_failure_costs_one_evaluation_and_no_training(subject, bad_epochs):
    scenario = Scenario(type("Failing", (FailsOnExtraPasses,), {"bad_epochs": bad_epochs}))
    make = subject.evaluating_train_dev or subject.make
    with pytest.warns(UserWarning, match="yearning skipped an evaluation.*out of memory"):
        _, observed = scenario.fit(callback := make(), EarlyStopping(subject.monitor))
    assert observed == scenario.fit()[1]
    assert len(callback.history) == 2
    assert ("A later evaluation failed" in str(callback.result)) == (bad_epochs == (2,))
