"""The smaller fits follow the user's recipe, and leave the user's run alone."""

import copy
import math
import os
import signal
import warnings
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import callbacks as builtin
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import rank_zero_only
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torchmetrics.classification import MulticlassF1Score

import yearning as yn
from tests.curves.spies import FITS, Spy, draw, watch
from tests.support import DEV, QUIET, TRAIN, VALUES, Classifier, error_rate, loader, outputs, trainer, with_loss


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_each_point_is_what_a_hand_written_loop_gives():
    class Scheduled(Spy):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.3, momentum=0.9)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    start = nn.Linear(6, 3).double()
    recipe = {"max_epochs": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 0.2, "precision": "64-true"}
    curve, fits = watch(Scheduled(copy.deepcopy(start)), fit=recipe)
    for place, fit in enumerate(fits):
        net = copy.deepcopy(start)
        optimizer = torch.optim.SGD(net.parameters(), 0.3, momentum=0.9)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(fit.batches) // 2)
        for number, (x, y) in enumerate(fit.batches):
            (F.cross_entropy(net(x), y) / 2).backward()
            if number % 2:
                nn.utils.clip_grad_norm_(net.parameters(), 0.2)
                optimizer.step(), optimizer.zero_grad(), schedule.step()
        seen = TRAIN[torch.isin(TRAIN[:][0][:, 0].double(), torch.tensor(fit.rows, dtype=torch.float64))]
        assert torch.allclose(net.weight, fit.module.net.weight)
        assert len(seen[0]) == curve.sizes[place] == len(fit.rows) / 3
        assert curve.train_errors[place] == pytest.approx(
            [(net(seen[0].double()).argmax(1) != seen[1]).double().mean().item()]
        )
        assert curve.dev_errors[place] == pytest.approx([error_rate(net, DEV, lambda x, net=net: net(x.double()))])


def test_every_fit_starts_from_the_weights_before_training_and_repeats_vary_the_rest():
    module = Spy()
    nn.init.constant_(module.net[0].weight, 0.01)
    _, fits = watch(module, repeats=2, sizes=[32])
    assert all(same(fit.start, fits[-1].start) for fit in fits)
    assert [len(fit.rows) for fit in fits] == [64, 64, 300, 300]
    assert set(fits[0].rows) != set(fits[1].rows)
    assert fits[2].rows != fits[3].rows


def test_layers_made_in_configure_model_start_as_the_main_fits_do():
    class Late(Spy):
        def configure_model(self):
            self.net = nn.Linear(6, 3)

    _, fits = watch(Late())
    assert all(same(fit.start, fits[-1].start) for fit in fits)


@pytest.mark.parametrize("take", [lambda part: part, copy.deepcopy], ids=["shared", "copied"])
def test_a_factory_varies_the_weights_by_repeat_and_never_hands_on_what_the_main_fit_learned(take):
    backbone = nn.Linear(6, 6)
    pretrained = backbone.weight.detach().clone()

    def factory():
        return Spy(nn.Sequential(take(backbone), nn.Linear(6, 3)))

    _, fits = watch(Spy(nn.Sequential(backbone, nn.Linear(6, 3))), model_factory=factory, repeats=2)
    assert all(torch.equal(fit.start["net.0.weight"], pretrained) for fit in fits)
    assert len({fit.start["net.1.weight"].sum().item() for fit in fits[:-1]}) == 2
    assert all(fit.module.net[0] is not backbone for fit in fits[:-1])


def test_a_point_depends_neither_on_the_other_sizes_nor_on_the_interface():
    module = Classifier()
    few, many = draw(module, sizes=[64]), draw(module, sizes=[16, 64, 100], repeats=2)
    assert few.runs[0] == many.runs[2] == watch(module)[0].runs[1]
    assert few.runs[0] != draw(copy.deepcopy(Classifier()), sizes=[64], seed=1).runs[0]


def test_nothing_of_early_stopping_carries_into_the_next_fit():
    stopping = builtin.EarlyStopping("val_loss", patience=2, min_delta=99)
    for _ in range(2):  # the second time, it holds the first run's best score
        curve, fits = watch(callbacks=[stopping], fit={"max_epochs": 50}, sizes=[16, 32, 64])
        assert [run.epochs for run in curve.runs[:-1]] == [3, 3, 3]
        assert len({fit.trainer.early_stopping_callback.best_score.item() for fit in fits}) == 4


@pytest.mark.parametrize(
    ("make", "monitor"),
    [
        (yn.ErrorDecomposition, "yearning/dev/error"),
        (yn.ErrorAnalysis, "yearning/eyeball/error"),
        (lambda: yn.Scorecard(minimize="val_loss"), "yearning/score"),
    ],
)
def test_early_stopping_on_the_scalar_of_another_callback(make, monitor):
    stopping = builtin.EarlyStopping(monitor, patience=2, min_delta=99)
    curve, _ = watch(callbacks=[make(), stopping], fit={"max_epochs": 50})
    assert [run.epochs for run in curve.runs] == [3, 3, 3]
    assert [path.name for path in Path.cwd().iterdir()] == ["yearning"]


@pytest.mark.parametrize(
    ("fit", "options", "steps", "validations"),
    [
        ({}, {}, [4, 8, 20], [2, 2, 2]),
        ({}, {"budget": "steps"}, [20, 20, 20], [2, 2, 2]),
        ({"max_epochs": None, "max_steps": 50}, {}, [10, 20, 50], [5, 5, 5]),
        ({"val_check_interval": 5}, {}, [4, 8, 20], [4, 4, 4]),
        ({"limit_train_batches": 5}, {}, [4, 6, 10], [2, 2, 2]),
    ],
)
def test_budgets(fit, options, steps, validations):
    curve, fits = watch(fit=fit, **options)
    assert [run.steps for run in curve.runs] == steps
    assert [fit.validations for fit in fits] == validations
    assert sorted(len(set(fit.rows)) for fit in fits[:2]) == [32, 64] or "limit_train_batches" in fit


def test_a_fit_that_the_clock_ended_sets_the_epochs_of_the_others():
    class Clock(builtin.Timer):
        def time_elapsed(self, stage="train"):
            return 99 * (module.global_step >= 30)

    curve, _ = watch(module := Spy(), callbacks=[Clock({"seconds": 9})], fit={"max_epochs": 100})
    assert [run.steps for run in curve.runs] == [6, 12, 30]


@pytest.mark.parametrize("factory", [None, Spy])
def test_callbacks_that_change_training_act_on_each_copy(factory):
    class Clamping(L.Callback):
        def __init__(self, layer):
            self.layer, self.epochs = layer, 0

        def on_train_epoch_end(self, trainer, pl_module):
            self.epochs += 1
            self.layer.bias.data.fill_(self.epochs)

    module = Spy()
    _, fits = watch(module, callbacks=[Clamping(module.net[0])], model_factory=factory)
    assert [fit.module.net[0].bias[0].item() for fit in fits] == [2, 2, 2]


def test_the_modules_own_callbacks_are_taken_once_and_filtered():
    class Configured(Spy):
        def configure_callbacks(self):
            return [builtin.ModelCheckpoint("saved"), builtin.EarlyStopping("val_loss", patience=1, min_delta=99)]

    assert [run.epochs for run in draw(Configured, fit={"max_epochs": 9}).runs] == [2, 2, 2]
    assert not Path("saved").exists()


def test_averaged_weights_are_what_is_measured():
    curve, fits = watch(callbacks=[builtin.StochasticWeightAveraging(0.5, 1)], fit={"max_epochs": 4})
    assert np.ravel(curve.dev_errors) == pytest.approx([error_rate(fit.module, DEV) for fit in fits])


def test_validation_is_skipped_only_where_training_cannot_depend_on_it():
    class Counting(Classifier):
        def validation_step(self, batch, batch_idx):
            FITS.insert(0, self.trainer.limit_val_batches)
            super().validation_step(batch, batch_idx)

    class Plateau(Counting):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}

    class Remembering(Counting):
        def validation_step(self, batch, batch_idx):
            self.last_validated = self.global_step
            super().validation_step(batch, batch_idx)

    class Listing(Counting):
        def loss(self, batch):
            [].append(batch)
            return super().loss(batch)

        def validation_step(self, batch, batch_idx):
            self.loss(batch)
            super().validation_step(batch, batch_idx)

    class Reading(Counting):
        def loss(self, batch):
            return super().loss(batch) * (1 + len(self.trainer.callback_metrics))

    for kind, limit in [(Counting, 0), (Plateau, 1), (Remembering, 1), (Listing, 1), (Reading, 1)]:
        draw(kind, sizes=[32])
        assert FITS[0] == limit


def test_logs_checkpoints_and_the_process_are_as_without_it(capfd):
    class Saving(Classifier):
        def on_train_epoch_end(self):
            print("epoch")
            self.logger.log_metrics({"own": self.global_step})
            self.trainer.save_checkpoint(f"{self.folder}/by_hand.ckpt")
            self.write()
            if self.trainer.is_global_zero:
                torch.save(self.state_dict(), f"{self.folder}/weights.pt")

        @rank_zero_only
        def write(self):
            torch.save(self.global_step, f"{self.folder}/step.pt")

    def run(folder, *callbacks):
        torch.manual_seed(0)
        module, saver = Saving(), builtin.ModelCheckpoint(folder, "best")
        module.folder = folder
        fitter = trainer(
            saver, builtin.LearningRateMonitor(), *callbacks, logger=CSVLogger(folder), enable_checkpointing=True
        )
        fitter.fit(module, loader(TRAIN, shuffle=True), loader(DEV))
        assert module.trainer is fitter
        saved = [torch.load(f"{folder}/{name}.ckpt")["state_dict"] for name in ("best", "by_hand")]
        assert all(same(module.state_dict(), weights) for weights in (*saved, torch.load(f"{folder}/weights.pt")))
        process = dict(os.environ), signal.getsignal(signal.SIGINT), torch.get_num_threads(), rank_zero_only.rank
        logs = Path(fitter.log_dir, "metrics.csv").read_text()
        return logs, torch.load(f"{folder}/step.pt"), process, capfd.readouterr().out

    assert run("with", yn.LearningCurve(workers=1, threads=2, verbose=False)) == run("without")


def test_a_datamodule_keeps_its_hooks_and_is_set_up_once():
    class Data(L.LightningDataModule):
        setups, classes = 0, 3

        def setup(self, stage):
            Data.setups += 1

        def train_dataloader(self):
            return loader(TRAIN, shuffle=True)

        def val_dataloader(self):
            return loader(DEV)

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] * 0 + self.classes, batch[1]]

    class Asking(Spy):
        def configure_optimizers(self):
            self.steps_an_epoch = len(self.trainer.datamodule.train_dataloader())
            return super().configure_optimizers()

    FITS.clear()
    fitter, data = trainer(yn.LearningCurve(sizes=[32], workers=1), num_sanity_val_steps=0), Data()
    fitter.fit(Asking(), data)
    assert [(set(fit.rows), fit.module.steps_an_epoch) for fit in FITS] == [({3}, 10), ({3}, 2)]
    assert (Data.setups, data.trainer) == (1, fitter)


def test_a_loss_and_a_metric_as_the_error():
    regressor = with_loss(lambda self, batch: F.mse_loss(self(batch[0])[:, 0], batch[1]), nn.Linear(6, 1), Spy)
    curve, fits = watch(regressor, *VALUES, target_error=2.0)
    expected = [F.mse_loss(outputs(fit.module, VALUES[1])[0][:, 0], VALUES[1][:][1]).item() for fit in fits]
    assert np.ravel(curve.dev_errors) == pytest.approx(expected, rel=1e-5)
    assert 1 < curve.forecast(600).high < math.inf

    curve, fits = watch(metrics={"f1": MulticlassF1Score(3)}, error="f1")
    scores = [f1_score(DEV[:][1], outputs(fit.module, DEV)[0].argmax(1), average="macro") for fit in fits]
    assert np.ravel(curve.dev_errors) == pytest.approx(1 - np.array(scores))
    assert [run.metrics["dev"]["f1"].value for run in curve.runs] == pytest.approx(scores)


def test_predict_is_given_once_a_trainer():
    negated = yn.ErrorDecomposition(predict=lambda module, batch: (-module(batch[0]), batch[1]))
    curve, fits = watch(callbacks=[negated])
    expected = [error_rate(fit.module, DEV, lambda x, fit=fit: -fit.module(x)) for fit in fits]
    assert np.ravel(curve.dev_errors) == pytest.approx(expected)


def test_the_pytorch_lightning_namespace():
    class Old(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Classifier().net

        forward, loss, configure_optimizers = Classifier.forward, Classifier.loss, Classifier.configure_optimizers
        training_step, validation_step = Classifier.training_step, Classifier.validation_step

    assert draw(Old) == draw(Classifier)
    pytorch_lightning.Trainer(callbacks=[callback := yn.LearningCurve()], **QUIET).fit(
        Old(), loader(TRAIN), loader(DEV)
    )
    assert all(run.has_errors for run in callback.result.runs)


def test_after_the_tuner():
    module, callback = Classifier(), yn.LearningCurve(sizes=[32], workers=1)
    module.lr, expected = 0.01, draw(module, sizes=[32]).runs[0]
    fitter = trainer(callback)
    Tuner(fitter).lr_find(module, loader(TRAIN, shuffle=True), loader(DEV), num_training=20, update_attr=False)
    fitter.fit(module, loader(TRAIN, shuffle=True), loader(DEV))
    assert callback.result.runs[0] == expected


def test_the_optimizer_and_scheduler_of_lightning_cli():
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            return loader(TRAIN, shuffle=True)

        def val_dataloader(self):
            return loader(DEV)

    def weights(*callbacks):
        FITS.clear()
        line = "--optimizer=SGD --optimizer.lr=0.5 --lr_scheduler=ExponentialLR --lr_scheduler.gamma=0.5"
        defaults = QUIET | {"callbacks": list(callbacks), "num_sanity_val_steps": 0}
        options = {"trainer_defaults": defaults, "seed_everything_default": 0, "run": False}
        cli = LightningCLI(Spy, Data, None, args=line.split(), **options)
        cli.trainer.fit(cli.model, cli.datamodule)
        return cli.model.state_dict()

    with warnings.catch_warnings(action="ignore"):
        assert same(weights(), weights(yn.LearningCurve(sizes=[32, 64], workers=1)))
    assert [fit.trainer.optimizers[0].param_groups[0]["lr"] for fit in FITS] == [0.125] * 3
    assert not any(torch.equal(fit.start["net.0.weight"], fit.module.net[0].weight) for fit in FITS)


@pytest.mark.parametrize("length", [lambda _: 40, lambda trainer: trainer.estimated_stepping_batches])
def test_a_schedule_runs_its_whole_course_whether_its_length_is_fixed_or_not(length):
    class Decaying(Spy):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 1.0)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, length(self.trainer))
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

        def on_train_epoch_start(self):
            self.rates = [*getattr(self, "rates", []), self.trainer.optimizers[0].param_groups[0]["lr"]]

    _, fits = watch(Decaying(), fit={"max_epochs": 4}, sizes=[32, 48])
    assert [fit.module.rates for fit in fits] == [pytest.approx([1, 0.75, 0.5, 0.25])] * 3


@pytest.mark.parametrize("hook", ["on_train_end", "on_fit_end"])
def test_a_recipe_that_goes_back_to_its_best_checkpoint(hook):
    def restore(self, trainer, pl_module):
        pl_module.load_state_dict(torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"])
        pl_module.notes.best = trainer.checkpoint_callback.best_model_score.item()

    saver = builtin.ModelCheckpoint("saved", monitor="val_loss", mode="max")
    restoring = type("Restoring", (L.Callback,), {hook: restore})()
    curve, fits = watch(callbacks=[saver, restoring], fit={"enable_checkpointing": True, "max_epochs": 5})
    assert np.ravel(curve.dev_errors) == pytest.approx([error_rate(fit.module, DEV) for fit in fits])
    assert len({fit.best for fit in fits}) == 3
    assert [str(path.absolute()) for path in Path("saved").iterdir()] == [saver.best_model_path]


def test_hooks_may_write_beside_the_logs():
    class Writing(Classifier):
        def on_validation_epoch_end(self):
            Path(self.logger.log_dir, "step.txt").write_text(str(self.global_step))

    curve, _ = watch(Writing(), fit={"logger": (logger := TensorBoardLogger("."))})
    assert all(run.has_errors for run in curve.runs)
    assert Path(logger.log_dir, "step.txt").read_text() == "20"


def test_the_picture_and_the_verdict_reach_tensorboard_and_the_terminal(capsys):
    logger = TensorBoardLogger(".")
    curve, _ = watch(fit={"logger": logger, "enable_progress_bar": True}, verbose=True)
    events = EventAccumulator(logger.log_dir).Reload()
    assert events.Images("yearning/learning_curve")[0].width > 500
    text = events.Tensors("yearning/learning_curve_verdict/text_summary")[0].tensor_proto.string_val[0].decode()
    printed = capsys.readouterr()
    assert str(curve).splitlines()[3] in text
    assert curve.headline in " ".join(printed.out.split())
    assert "2/2 fits" in printed.err
    assert curve.run_dir == Path(logger.log_dir, "yearning").absolute()
