"""Ways of training that a callback must neither disturb nor misreport."""

import random
from dataclasses import dataclass, field

import lightning as L
import numpy as np
import torch
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from torch import nn
from torchmetrics.classification import MulticlassAccuracy

from tests.support import ACCELERATOR, DEV, TRAIN, Classifier, Examples, Stream, loader, trainer


class Stateful(Classifier):
    """Keeps state in every way that a step can."""

    def __init__(self):
        super().__init__()
        self.accuracy = MulticlassAccuracy(3)
        self.register_buffer("calls", torch.zeros(()))
        self.seen, self.by_class, self.total, self.steps = [], {"rows": []}, torch.zeros(()), 0
        self.generator = np.random.default_rng(0)

    def validation_step(self, batch, batch_idx):
        self.calls += 1
        self.total += batch[0].sum() + self.generator.random() + random.random() + torch.rand(())
        self.steps += 1
        self.seen.append(len(batch[0]))
        self.by_class["rows"].append(batch_idx)
        self.log("accuracy_step", self.accuracy(self(batch[0]), batch[1]))
        self.log_dict({"val_loss": self.loss(batch), "accuracy": self.accuracy})

    def on_validation_epoch_end(self):
        self.log("state", self.total + self.steps + sum(self.seen) + sum(self.by_class["rows"]))


class FrozenBatchNorm(Classifier):
    def on_train_start(self):
        self.net[1].eval()


class Manual(Classifier):
    validation_step = L.LightningModule.validation_step

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()

        def closure():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))

        optimizer.step(closure=closure)


class MeanTeacher(Classifier):
    validation_step = L.LightningModule.validation_step

    def __init__(self):
        super().__init__()
        self.teacher = nn.Linear(6, 16).requires_grad_(False)

    def training_step(self, batch, batch_idx):
        self.teacher.weight.data.lerp_(self.net[0].weight.data, 0.1)
        self.teacher.bias.data = (self.teacher.bias + self.net[0].bias).detach() / 2
        return self.loss(batch)


class SwappingForValidation(Classifier):
    """Moves its weights for validation and back again, as schedule-free optimizers do."""

    def on_validation_model_eval(self):
        self.net[-1].bias.data += 0.1
        self.eval()
        SWAPS.append("eval")

    def on_validation_model_train(self):
        self.net[-1].bias.data -= 0.1
        self.train()
        assert SWAPS.pop() == "eval"

    def on_train_epoch_start(self):
        assert not SWAPS


SWAPS = []


class Remembering(Examples):
    def __init__(self, dataset):
        super().__init__(dataset)
        self.is_loaded, self.loaded = np.zeros(len(dataset), bool), {}

    def __getitem__(self, index):
        if not self.is_loaded[index]:
            self.is_loaded[index], self.loaded[index] = True, self.examples[index]
        return self.loaded[index]


class MergingLinear(nn.Linear):
    """Folds an adapter into its weight in eval mode, as LoRA layers do."""

    merged = False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += 0.1 if not mode else -0.1
            self.merged = not mode
        return super().train(mode)


class Quantised(nn.Embedding):
    def forward(self, x):
        return super().forward((x * 9).long().abs() % 50).flatten(1)


class Attending(nn.Module):
    """Gives other outputs on its fast path than off it: the padding is zero there."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 2, 4, batch_first=True), 1)
        self.head = nn.Linear(2, 3)

    def forward(self, x):
        padding = torch.stack([x[:, 0] > 99, x[:, 0] > 99, x[:, 0] > 0], dim=1)
        return self.head(self.encoder(x.view(-1, 3, 2), src_key_padding_mask=padding).sum(1))


class Notebook(Logger):
    name = version = "notebook"

    def __init__(self):
        super().__init__()
        self.rows = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.rows += [(step, name, value) for name, value in metrics.items()]


def in_mixed_precision(module):
    return torch.autocast(ACCELERATOR, torch.bfloat16)(module)


@dataclass(frozen=True)
class Scenario:
    module: object = Classifier
    options: object = dict  # makes the Trainer's
    train: object = lambda: loader(TRAIN, shuffle=True)
    dev: object = lambda: loader(DEV)
    callbacks: object = list
    forward: object = field(default=lambda module: module)

    def fit(self, *callbacks, ckpt_path=None, **options):
        """Returns the module, and everything about the run that a callback must leave as it is."""
        L.seed_everything(0, verbose=False)
        module, notebook = self.module(), Notebook()
        options = {"logger": notebook, "max_epochs": 3, "log_every_n_steps": 1} | self.options() | options
        fitter = trainer(*self.callbacks(), *callbacks, **options)
        fitter.fit(module, self.train(), self.dev(), ckpt_path=ckpt_path)
        return module, {
            "weights": {name: value.tolist() for name, value in module.state_dict().items()},
            "modes": [part.training for part in module.modules()],
            "hooks": [len(part._forward_hooks) + len(part._forward_pre_hooks) for part in module.modules()],
            "attributes": (sorted(vars(module)), sorted(vars(fitter.strategy))),
            "generators": (torch.rand(()).item(), np.random.rand(), random.random()),  # noqa: NPY002
            "the device's generator": torch.rand((), device=ACCELERATOR).item(),
            "logs": [row for row in notebook.rows if not row[1].startswith("yearning")],
        }


def own_generator():
    return loader(
        Examples(TRAIN),
        shuffle=True,
        generator=torch.Generator().manual_seed(1),
        num_workers=1,
        persistent_workers=True,
    )


SCENARIOS = {
    "plain": Scenario(),
    "stateful step": Scenario(Stateful),
    "stateful step, no sanity check": Scenario(Stateful, lambda: {"num_sanity_val_steps": 0}),
    "frozen BatchNorm": Scenario(FrozenBatchNorm),
    "manual optimization": Scenario(Manual),
    "weights that evaluation changes": Scenario(
        lambda: Classifier(nn.Sequential(Quantised(50, 2, max_norm=1), MergingLinear(12, 3))),
        lambda: {"limit_val_batches": 0},
    ),
    "a step that writes to parameters": Scenario(MeanTeacher),
    "hooks that swap weights": Scenario(SwappingForValidation, lambda: {"check_val_every_n_epoch": 2}),
    "a dataset with a cache": Scenario(train=lambda: loader(Remembering(TRAIN), shuffle=True)),
    "lazy module": Scenario(lambda: Classifier(nn.LazyLinear(3)), lambda: {"num_sanity_val_steps": 0}),
    "transformer fast path": Scenario(lambda: Classifier(Attending())),
    "loader with its own generator and workers": Scenario(train=own_generator),
    "iterable datasets": Scenario(train=lambda: loader(Stream(TRAIN)), dev=lambda: loader(Stream(DEV))),
    "bf16-mixed": Scenario(options=lambda: {"precision": "bf16-mixed"}, forward=in_mixed_precision),
    "bf16-true": Scenario(options=lambda: {"precision": "bf16-true"}, forward=lambda m: lambda x: m(x.bfloat16())),
    "64-true": Scenario(options=lambda: {"precision": "64-true"}, forward=lambda m: lambda x: m(x.double())),
    "accumulation": Scenario(options=lambda: {"accumulate_grad_batches": 3, "val_check_interval": 4}),
    "weight averaging": Scenario(callbacks=lambda: [WeightAveraging()]),
    "weight averaging between validations": Scenario(
        options=lambda: {"check_val_every_n_epoch": 2}, callbacks=lambda: [WeightAveraging()]
    ),
    "reloaded loaders": Scenario(options=lambda: {"reload_dataloaders_every_n_epochs": 1}),
    "no logger": Scenario(options=lambda: {"logger": False}),
    "CSV logger": Scenario(options=lambda: {"logger": CSVLogger(".")}),
    "several loggers": Scenario(options=lambda: {"logger": [CSVLogger("."), TensorBoardLogger("."), Notebook()]}),
    "profiler and progress bar": Scenario(options=lambda: {"profiler": "simple", "enable_progress_bar": True}),
}

SCHEDULES = {
    "each epoch": {},
    "every other epoch": {"check_val_every_n_epoch": 2},
    "twice an epoch": {"val_check_interval": 0.5},
    "every 7 steps": {"val_check_interval": 7, "check_val_every_n_epoch": None},
    "stopped within an epoch": {"max_steps": 23},
    "never": {"limit_val_batches": 0},
}
SCENARIOS |= {f"validation {name}": Scenario(options=options.copy) for name, options in SCHEDULES.items()}
