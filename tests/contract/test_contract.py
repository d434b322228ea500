"""What every observing callback promises, in one process."""

import copy
import json
import pickle
import warnings
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch._dynamo.testing import CompileCounter

from tests.contract.scenarios import SCENARIOS, SCHEDULES, Scenario
from tests.contract.subjects import every_subject
from tests.support import DEV, TEST, TRAIN, TRAIN_DEV, Classifier, Examples, loader, trainer

pytestmark = [every_subject, pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensors)")]


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_training_is_bit_identical_and_the_figures_are_right(subject, scenario):
    _, without = scenario.fit()
    module, observed = scenario.fit(callback := subject.make())
    assert observed == without
    assert subject.figures(callback) == pytest.approx(subject.truth(module, scenario.forward(module)))


def test_a_datasets_own_generator_is_left_alone(subject):
    class Noise:
        def __init__(self):
            self.generator = np.random.default_rng(0)

        def __call__(self, x, y):
            return x + self.generator.normal(), y

    scenario = Scenario(train=lambda: loader(Examples(TRAIN, Noise())))
    assert scenario.fit(subject.make())[1] == scenario.fit()[1]


@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_model_is_not_recompiled(subject, whole):
    class Unlogged(Classifier):  # Dynamo can't trace Lightning's `log` in a training step
        def training_step(self, batch, batch_idx):
            return self.loss(batch)

    def run(*callbacks):
        torch.compiler.reset()
        torch.manual_seed(0)
        module, counter = Unlogged(), CompileCounter()
        if not whole:
            module.net = torch.compile(module.net, backend=counter)
        compiled = torch.compile(module, backend=counter) if whole else module
        trainer(*callbacks).fit(compiled, loader(TRAIN, shuffle=True), loader(DEV))
        return module, (counter.frame_count, [weights.tolist() for weights in module.parameters()])

    _, without = run()
    module, observed = run(callback := subject.make())
    assert observed == without
    assert observed[0] > 0
    with torch.compiler.set_stance("force_eager"):
        assert subject.figures(callback) == pytest.approx(subject.truth(module))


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


@pytest.mark.parametrize("ours_first", [True, False])
def test_averaged_weights_are_measured_in_either_order(subject, ours_first):
    callback = subject.make()
    module, _ = Scenario().fit(*[callback, WeightAveraging()][:: 1 if ours_first else -1])
    assert subject.figures(callback) == pytest.approx(subject.truth(module))


def test_testing_an_earlier_checkpoint_measures_everything_with_its_weights(subject):
    saver, callback = ModelCheckpoint(".", monitor=subject.monitor, mode="max"), subject.make()
    module, _ = Scenario().fit(callback, saver, enable_checkpointing=True)
    last = subject.figures(callback)
    module.trainer.test(module, loader(TEST), ckpt_path="best", verbose=False)
    best = Classifier.load_from_checkpoint(saver.best_model_path)
    assert subject.figures(callback) == pytest.approx(subject.truth(best))
    assert subject.figures(callback) != last
    assert len(callback.history) == 3


@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 14}, {"save_on_train_epoch_end": False}])
@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended")
def test_resuming(subject, saving):
    def saver():
        return ModelCheckpoint(".", "saved", enable_version_counter=False, **saving)

    def resume(*callbacks):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")
            return Scenario().fit(*callbacks, ckpt_path="saved.ckpt", max_epochs=4)

    Scenario().fit(first := subject.make(), saver(), enable_checkpointing=True, max_epochs=2)
    torch.load("saved.ckpt", weights_only=True)
    module, observed = resume(second := subject.make(), EarlyStopping(subject.monitor, patience=99))
    assert observed == resume()[1]
    assert second.history[0] == first.history[0]
    assert [result.step for result in second.history] == [10, 20, 30, 40]
    assert subject.figures(second) == pytest.approx(subject.truth(module))


def test_state_from_a_newer_release_is_refused(subject):
    with pytest.raises(ValueError, match="Upgrade yearning"):
        subject.make().load_state_dict(subject.make().state_dict() | {"format_version": 99})


def test_two_instances_share_each_pass_and_keep_their_own_state(subject):
    def rows_evaluated(*callbacks, **options):
        rows = []

        def counting():
            module = Classifier()
            module.net[0].register_forward_hook(lambda layer, x, y: rows.append(0 if layer.training else len(y)))
            return module

        module, _ = Scenario(counting).fit(*callbacks, num_sanity_val_steps=0, **options)
        assert all(subject.figures(callback) == pytest.approx(subject.truth(module)) for callback in callbacks)
        return sum(rows) - len(callbacks) * (len(TRAIN) + len(TRAIN_DEV) + len(DEV))

    def rows_an_epoch(count):
        one, two = (rows_evaluated(*(subject.make() for _ in range(count)), max_epochs=epochs) for epochs in (1, 2))
        return two - one

    # Each split once, and the first batch of train and of train-dev again to check that joining batches is harmless.
    assert rows_an_epoch(2) == rows_an_epoch(1) == len(TRAIN) + len(TRAIN_DEV) + len(DEV) + 2 * 16

    module, _ = Scenario().fit(first := subject.make(), second := subject.make())
    module.trainer.save_checkpoint("both.ckpt")
    assert len(list(first.run_dir.glob("*.json"))) == 2
    assert len(torch.load("both.ckpt")["callbacks"]) == 2
    Scenario().fit(subject.make(), resumed := subject.make(), ckpt_path="both.ckpt", max_epochs=4)
    assert resumed.history[:3] == second.history


def test_two_runs_in_one_folder(subject):
    callback = subject.make()
    Scenario().fit(callback, logger=False)
    saved = {path: path.read_bytes() for path in callback.run_dir.iterdir()}
    Scenario().fit(callback, logger=False, max_epochs=1)
    assert {path.parent for path in saved} == {Path.cwd() / "yearning"}
    assert callback.run_dir == Path.cwd() / "yearning_2"
    assert all(path.read_bytes() == content for path, content in saved.items())
    assert len(callback.history) == 1


def test_fast_dev_run_tries_everything_and_saves_nothing(subject):
    trainer(callback := subject.make(), fast_dev_run=True).fit(Classifier(), loader(TRAIN), loader(DEV))
    assert callback.result.verdict == "withheld"
    assert callback.run_dir is None
    assert not list(Path.cwd().iterdir())


def test_predicting_is_ignored(subject):
    assert len(trainer(subject.make()).predict(Classifier(), torch.utils.data.DataLoader(DEV[:][0], 99))) == 1


def test_it_can_be_copied_and_pickled_after_a_fit(subject):
    Scenario().fit(callback := subject.make())
    assert copy.deepcopy(callback).history == pickle.loads(pickle.dumps(callback)).history == callback.history


def test_a_model_that_diverges_is_reported_and_left_to_train(subject):
    class Diverging(Classifier):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.net[0].weight.data.fill_(torch.nan)

    module, _ = Scenario(Diverging).fit(callback := subject.make())
    assert module.trainer.global_step == 30
    assert [result.verdict == "diverged" for result in callback.history] == [False, True, True]
    assert callback.result.causes == ()
    for path in callback.run_dir.glob("*.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


class FailsOnExtraPasses(Classifier):
    def validation_step(self, batch, batch_idx):
        if self.global_step and (batch[0] == TRAIN_DEV[0][0]).all(1).any() and self.current_epoch in self.bad_epochs:
            raise RuntimeError("out of memory")
        super().validation_step(batch, batch_idx)


@pytest.mark.parametrize("bad_epochs", [(0,), (2,)])
def test_a_late_failure_costs_one_evaluation_and_no_training(subject, bad_epochs):
    scenario = Scenario(type("Failing", (FailsOnExtraPasses,), {"bad_epochs": bad_epochs}))
    with pytest.warns(UserWarning, match="yearning skipped an evaluation.*out of memory"):
        _, observed = scenario.fit(callback := subject.make(), EarlyStopping(subject.monitor))
    assert observed == scenario.fit()[1]
    assert len(callback.history) == 2
    assert ("A later evaluation failed" in str(callback.result)) == (bad_epochs == (2,))


def test_a_folder_that_vanishes_costs_no_training(subject):
    class Removing(L.Callback):
        def on_train_epoch_start(self, trainer, pl_module):
            if callback.run_dir.exists():
                callback.run_dir.rmdir()

    callback = subject.make()
    with pytest.warns(UserWarning, match="yearning could not save"):
        module, _ = Scenario().fit(callback, Removing())
    assert subject.figures(callback) == pytest.approx(subject.truth(module))


def test_a_crash_in_validation_leaves_no_hooks_and_keeps_the_results(subject):
    class Crashing(Classifier):
        def validation_step(self, batch, batch_idx):
            super().validation_step(batch, batch_idx)
            if self.current_epoch == 1:
                raise KeyError("the user's own")

    fitter, module = trainer(callback := subject.make()), Crashing()
    with pytest.raises(KeyError, match="the user's own"):
        fitter.fit(module, loader(TRAIN), loader(DEV))
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    assert "validation_step" not in vars(fitter.strategy)
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert list(callback.run_dir.glob("*.json"))


def test_a_strategy_that_shards_the_model_is_refused_at_setup(subject):
    sharding = type("FSDPStrategy", (SingleDeviceStrategy,), {})()
    with pytest.raises(ValueError, match=r"can't run under FSDPStrategy.*strategy='ddp'"):
        trainer(subject.make(), strategy=sharding).fit(Classifier(), loader(TRAIN), loader(DEV))
