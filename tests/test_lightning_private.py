"""The private Lightning names that we rely on still do what we think."""

import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import SubsetRandomSampler

from tests.contract.scenarios import Notebook
from tests.support import DEV, TRAIN, Classifier, loader, trainer
from yearning._runtime import lightning_private as private


def test_the_count_of_batches_and_the_last_epoch():
    def look(fitter, *_):
        with private.in_the_last_epoch(fitter):
            later = fitter.current_epoch, fitter.global_step
        seen.append((private.batches_begun(fitter), fitter.current_epoch, fitter.global_step, later))

    seen = []
    trainer(LambdaCallback(on_train_batch_start=look), max_epochs=3).fit(Classifier(), loader(TRAIN))
    assert seen[12] == (13, 1, 12, (2, 29))


def test_loaders_steps_and_transfer_hooks():
    train, dev, seen = loader(TRAIN), {"only": loader(DEV)}, {}

    class Asking(Classifier):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return dataloader_idx if batch is None else batch

        def on_fit_start(self):
            seen["early"] = private.loaders_in_use(self.trainer, "val"), private.request_loaders(self.trainer, "val")
            seen["undefined"] = private.request_loaders(self.trainer, "test")

        def on_validation_epoch_end(self):
            seen["validation step"] = private.logging_step(self.trainer)

        def on_train_epoch_end(self):
            seen["epoch step"] = private.logging_step(self.trainer)
            seen["in use"] = private.loaders_in_use(self.trainer, "train"), private.loaders_in_use(self.trainer, "val")
            seen["transferred"] = private.before_batch_transfer(self, None, 3)

    trainer(logger=(notebook := Notebook())).fit(Asking(), train, dev)
    steps = {name: step for step, name, _ in notebook.rows}
    assert seen == {
        "early": (None, dev),
        "undefined": None,
        "validation step": steps["val_loss"],
        "epoch step": steps["train_loss_epoch"],
        "in use": (train, dev),
        "transferred": 3,
    }


def test_the_sampler_inside_lightnings_wrapper():
    sampler = SubsetRandomSampler([1, 2])
    assert private.users_sampler(DistributedSamplerWrapper(sampler, num_replicas=2, rank=0)) is sampler


def test_quickened_hooks_train_alike_and_a_fit_can_end_unheard():
    heard = []

    class Ending(Classifier):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                private.end_fit_quietly(self.trainer)

    def weights(prepare):
        torch.manual_seed(0)
        prepare(module := Ending())
        listener = LambdaCallback(on_exception=lambda *_: heard.append(1), on_train_end=lambda *_: heard.append(1))
        trainer(listener).fit(module, loader(TRAIN), loader(DEV))
        assert module.trainer.global_step == 10
        return type(module) is Ending, module.net[0].weight.tolist()

    (is_plain, plain), (is_still_plain, quick) = weights(lambda _: None), weights(private.quicken_hooks)
    assert (is_plain, is_still_plain, quick, heard) == (True, False, plain, [])
