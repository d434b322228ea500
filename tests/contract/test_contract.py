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
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint, WeightAveraging
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch._dynamo.testing import CompileCounter

import yearning as yn
from tests.contract.scenarios import SCENARIOS, Scenario
from tests.contract.subjects import every_subject
from tests.support import DEV, TEST, TRAIN, Classifier, Examples, loader, trainer

pytestmark = [every_subject, pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensors)")]


@pytest.mark.parametrize("name", SCENARIOS)
def test_training_is_bit_identical_and_the_figures_are_right(subject, name):
    scenario = SCENARIOS[name]
    if name in subject.refuses:
        with pytest.raises(TypeError, match="can't be subsampled"):
            scenario.fit(subject.make(), LambdaCallback(on_train_batch_start=lambda *_: pytest.fail("it trained")))
        return
    _, without = scenario.fit()
    module, observed = scenario.fit(callback := subject.make())
    assert observed == without
    assert subject.figures(callback) == pytest.approx(subject.truth(module, scenario.forward(module)))


@pytest.mark.filterwarnings("ignore:yearning will withhold")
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


@pytest.mark.parametrize("ours_first", [True, False])
def test_averaged_weights_are_measured_in_either_order(subject, ours_first):
    callback = subject.make()
    module, _ = Scenario().fit(*[callback, WeightAveraging()][:: 1 if ours_first else -1])
    assert subject.figures(callback) == pytest.approx(subject.truth(module))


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
    stopping = [EarlyStopping(subject.monitor, patience=99)] if subject.monitor else []
    module, observed = resume(second := subject.make(), *stopping)
    assert observed == resume()[1]
    if subject.monitor:
        assert second.history[0] == first.history[0]
        assert [result.step for result in second.history] == [10, 20, 30, 40]
    assert subject.figures(second) == pytest.approx(subject.truth(module))


def test_state_from_a_newer_release_is_refused(subject):
    with pytest.raises(ValueError, match="Upgrade yearning"):
        subject.make().load_state_dict(subject.make().state_dict() | {"format_version": 99})


def test_two_runs_in_one_folder(subject):
    callback = subject.make()
    Scenario().fit(callback, logger=False)
    saved, first = {path: path.read_bytes() for path in callback.run_dir.glob("*.*") if path.is_file()}, callback.result
    Scenario().fit(callback, logger=False, max_epochs=1)
    assert {path.parent for path in saved} == {Path.cwd() / "yearning"}
    assert callback.run_dir == Path.cwd() / "yearning_2"
    assert all(path.read_bytes() == content for path, content in saved.items())
    assert callback.result != first
    assert not subject.monitor or len(callback.history) == 1


def test_two_instances_keep_their_own_files_and_state(subject):
    module, _ = Scenario().fit(first := subject.make(), second := subject.make())
    assert subject.figures(first) == subject.figures(second) == pytest.approx(subject.truth(module))
    module.trainer.save_checkpoint("both.ckpt")
    assert len(list(first.run_dir.glob("*.json"))) == 3  # with the advice
    assert list(yn.load(first.run_dir).results.values()) == [first.result, second.result]
    states = torch.load("both.ckpt", weights_only=True)["callbacks"]
    (restored := subject.make()).load_state_dict(states[second.state_key])
    assert (len(states), restored.result) == (2, second.result)


def test_testing_afterwards_loses_nothing(subject):
    saver, callback = ModelCheckpoint("."), subject.make()
    module, _ = Scenario().fit(callback, saver, enable_checkpointing=True)
    saved = {path: path.read_bytes() for path in callback.run_dir.glob("*.json") if path.stem != "advice"}
    module.trainer.test(module, loader(TEST), ckpt_path="best", verbose=False)
    assert subject.figures(callback) == pytest.approx(subject.truth(module))
    assert all(path.read_bytes() == content for path, content in saved.items())


def test_fast_dev_run_tries_everything_and_saves_nothing(subject):
    trainer(callback := subject.make(), fast_dev_run=True).fit(Classifier(), loader(TRAIN), loader(DEV))
    assert callback.result.verdict == "withheld"
    assert callback.run_dir is None
    assert not list(Path.cwd().iterdir())


def test_predicting_is_ignored(subject):
    assert len(trainer(subject.make()).predict(Classifier(), torch.utils.data.DataLoader(DEV[:][0], 99))) == 1


def test_it_can_be_copied_and_pickled_after_a_fit(subject):
    Scenario().fit(callback := subject.make())
    for other in (copy.deepcopy(callback), pickle.loads(pickle.dumps(callback))):
        assert (other.result, getattr(other, "history", None)) == (callback.result, getattr(callback, "history", None))


def test_a_model_that_diverges_is_reported_and_left_to_train(subject):
    class Diverging(Classifier):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.net[0].weight.data.fill_(torch.nan)

    module, _ = Scenario(Diverging).fit(callback := subject.make())
    assert module.trainer.global_step == 30
    assert callback.result.verdict == "diverged"
    if subject.monitor:
        assert [result.verdict == "diverged" for result in callback.history] == [False, True, True]
        assert getattr(callback.result, "causes", ()) == ()
    for path in callback.run_dir.glob("*.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_folder_that_vanishes_costs_no_training(subject):
    class Removing(L.Callback):
        def on_train_epoch_start(self, trainer, pl_module):
            if trainer.is_global_zero and callback.run_dir.exists():
                callback.run_dir.rmdir()
                callback.run_dir.symlink_to("nowhere")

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
    assert not subject.monitor or list(callback.run_dir.glob("*.json"))


def test_a_strategy_that_shards_the_model_is_refused_at_setup(subject):
    sharding = type("FSDPStrategy", (SingleDeviceStrategy,), {})()
    with pytest.raises(ValueError, match=r"can't run under FSDPStrategy.*strategy='ddp'"):
        trainer(subject.make(), strategy=sharding).fit(Classifier(), loader(TRAIN), loader(DEV))
