"""What can't give a true curve is refused before the main fit takes a step."""

import copy
import threading
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateFinder, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Subset

import yearning as yn
from tests.curves.spies import draw
from tests.support import DEV, QUIET, TRAIN, Classifier, Examples, Stream, loader, trainer


class Locked(Classifier):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Closing(Classifier):
    def __init__(self):
        super().__init__()
        self.forward = lambda x: self.net(x)


class ClosingOverAWeight(Classifier):
    def __init__(self):
        super().__init__(nn.Linear(6, 3))
        self.forward = lambda x: x @ self.net.weight.T


def keep(module):
    torch.save(module.state_dict(), "best.pt")


class Saving(Classifier):
    def on_validation_epoch_end(self):
        self.keep_best()

    def keep_best(self):
        keep(self)


class HalfGuarded(L.Callback):
    def on_train_end(self, trainer, pl_module):
        if trainer.is_global_zero:
            print("saving")
        if trainer.global_rank == 0:
            with Path("best.pt").open("w") as file:
                file.write("done")


class Keeper:
    def __call__(self, module):
        keep(module)


class Delegating(L.Callback):
    def __init__(self):
        self.keeper = Keeper()

    def on_train_end(self, trainer, pl_module):
        self.keeper(pl_module)


class Guarded(Delegating):
    def on_train_end(self, trainer, pl_module):
        if not trainer.is_global_zero:
            return
        self.keeper(pl_module)


def with_outside_optimizer():
    optimizer = torch.optim.SGD((module := Classifier()).parameters())
    module.configure_optimizers = lambda: optimizer
    return module


class Slower(Classifier):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-4)


def pretrained():
    nn.init.normal_((module := Classifier()).net[0].weight, std=5)
    return module


class Holding(L.Callback):
    def __init__(self):
        self.lock = threading.Lock()


class Wrapping(L.Callback):
    def setup(self, trainer, pl_module, stage):
        pl_module.net = nn.Sequential(pl_module.net)


class Deaf(DataLoader):
    def __iter__(self):
        return iter(DataLoader(self.dataset, 16))


def noisy(data):
    return Examples(data, lambda x, y: (x + torch.rand(6), y))


CASES = {
    "size above the data": ({"options": {"sizes": [151]}}, "draws on 150 examples"),
    "size below the classes": ({"options": {"sizes": [2]}}, "one of each class"),
    "percent as a target": ({"options": {"target_error": 5}}, "fractions, not percents"),
    "stream": ({"train": loader(Stream(TRAIN))}, "Stream can't be subsampled"),
    "loader that ignores its sampler": ({"train": Deaf(TRAIN, 16)}, "ignores its sampler"),
    "no dev": ({"dev": None}, "no dev set"),
    "dev that is trained on": ({"dev": loader(Subset(TRAIN, range(20)))}, "20 of dev's 20 examples are trained on"),
    "augmented dev": ({"dev": loader(noisy(DEV))}, "random transform off dev"),
    "module that can't be copied": ({"module": Locked}, "Locked can't be copied.*`model_factory=`"),
    "closure over a layer": ({"module": Closing}, "still uses the original's layers"),
    "closure over a weight": ({"module": ClosingOverAWeight}, "still uses the original's layers"),
    "module that saves itself": ({"module": Saving}, r"Saving.keep uses `torch.save`.*is_global_zero"),
    "write outside the guard": ({"callbacks": [HalfGuarded()]}, r"uses `open`.*`callbacks=\[...\]`"),
    "write by a helper object": ({"callbacks": [Delegating()]}, "uses `torch.save`"),
    "optimizer from outside": ({"module": with_outside_optimizer}, "built for another module's parameters"),
    "factory with another rate": ({"options": {"model_factory": Slower}}, "main fit in the optimizers"),
    "factory without the weights": (
        {"module": pretrained, "options": {"model_factory": Classifier}},
        "factory's net.0.weight is not the main fit's",
    ),
    "callback that can't be copied": ({"callbacks": [Holding()]}, "Holding can't be copied"),
    "callback that wraps layers": ({"callbacks": [Wrapping()]}, "list `LearningCurve` before it"),
    "factory that fails": ({"options": {"model_factory": nn.Linear}}, r"`model_factory\(\)` failed"),
    "factory of no module": ({"options": {"model_factory": nn.ReLU}}, "returned a ReLU"),
    "factory of another model": ({"options": {"model_factory": lambda: Classifier(nn.Linear(6, 3))}}, "must build the"),
    "overfit_batches": ({"fit": {"overfit_batches": 1}}, "validates on training data"),
    "GPUs that aren't there": ({"options": {"devices": [7]}}, "lists GPUs of this machine"),
    "Ray that isn't there": ({"options": {"backend": "ray"}}, r"call `ray.init` first"),
    "data that can't be sent": (
        {"module": Locked, "options": {"backend": "spawn", "model_factory": lambda lock=threading.Lock(): Locked()}},  # noqa: B008
        "can't be sent to worker processes",
    ),
}


@pytest.mark.parametrize(("case", "message"), CASES.values(), ids=CASES)
@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_the_callback_refuses_before_training(case, message):
    module = case.get("module", Classifier)()
    before = [tensor.clone() for tensor in module.state_dict().values()]
    callback = yn.LearningCurve(**case.get("options", {}))
    fitter = trainer(*case.get("callbacks", []), callback, num_sanity_val_steps=0, **case.get("fit", {}))
    with pytest.raises((ValueError, TypeError), match=message):
        fitter.fit(module, case.get("train", loader(TRAIN)), case.get("dev", loader(DEV)))
    assert fitter.global_step == 0
    assert all(map(torch.equal, before, module.state_dict().values(), strict=True))
    assert not Path("best.pt").exists()


@pytest.mark.parametrize(
    ("module", "others", "options"),
    [
        (Locked, [], {"model_factory": Locked}),
        (Closing, [], {"model_factory": Closing}),
        (Classifier, [Holding(), HalfGuarded()], {"callbacks": []}),
        (Classifier, [Guarded()], {}),
    ],
)
def test_the_fixes_that_the_errors_name_work(module, others, options):
    trainer(*others, callback := yn.LearningCurve(workers=1, **options)).fit(module(), loader(TRAIN), loader(DEV))
    assert all(run.has_errors for run in callback.result.runs)


def test_a_module_that_was_trained_already():
    trainer().fit(module := Classifier(), loader(TRAIN), loader(DEV))
    with pytest.raises(ValueError, match=r"trained already.*copy.deepcopy"):
        trainer(yn.LearningCurve()).fit(module, loader(TRAIN), loader(DEV))
    with pytest.raises(ValueError, match="trained already"):
        draw(module)
    assert draw(copy.deepcopy(module)).runs[0].has_errors


def test_a_second_fit_of_the_same_module_even_with_a_fused_optimizer():
    class Fused(Classifier):
        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=True)

    (first := trainer(yn.LearningCurve(sizes=[32], workers=1))).fit(module := Fused(), loader(TRAIN), loader(DEV))
    for fitter in (first, trainer(yn.LearningCurve())):
        with pytest.raises(ValueError, match="trained already"):
            fitter.fit(module, loader(TRAIN), loader(DEV))


def test_an_error_in_the_trial_step_says_where_it_comes_from():
    class Asking(Classifier):
        def on_train_epoch_start(self):
            self.trainer.progress_bar_callback.disable()

    with pytest.raises(AttributeError, match="tried one step with a copy of the module"):
        draw(Asking)


def test_resuming_a_module_that_was_loaded_from_the_checkpoint():
    trainer(ModelCheckpoint(".", "saved"), enable_checkpointing=True).fit(Classifier(), loader(TRAIN), loader(DEV))
    fitter, module = trainer(yn.LearningCurve(), max_epochs=3), Classifier.load_from_checkpoint("saved.ckpt")
    with pytest.warns(UserWarning, match="Be aware"), pytest.raises(ValueError, match="held the checkpoint's trained"):
        fitter.fit(module, loader(TRAIN), loader(DEV), ckpt_path="saved.ckpt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trainer": L.Trainer(**QUIET)}, "Give a dict of Trainer arguments"),
        ({"trainer": QUIET | {"strategy": "ddp"}}, "use the `LearningCurve` callback"),
        ({"trainer": QUIET | {"devices": 2}}, "give `workers=`"),
        ({"trainer": QUIET | {"max_time": "00:00:01:00"}}, "can't have `max_time`"),
        ({"trainer": QUIET | {"callbacks": LearningRateFinder()}}, "Run Lightning's `Tuner` first"),
        ({"trainer": QUIET | {"max_epoch": 3}}, "max_epoch"),
        ({"train": TRAIN}, "TensorDataset can't be subsampled. Train from a `DataLoader`"),
        ({"dev": DEV}, "`dev` is a dataset"),
        ({"dev": loader(TRAIN)}, "overlap"),
        ({"workers": 0}, "`workers` is 0"),
        ({"backend": "dask"}, "Choose from auto"),
        ({"sizes": [500]}, "draws on 150"),
    ],
)
def test_the_function_refuses_and_leaves_nothing(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        yn.learning_curve(Classifier, **{"train": loader(TRAIN), "dev": loader(DEV), "trainer": QUIET} | arguments)
    assert not list(Path.cwd().iterdir())
