"""What `ErrorDecomposition` adds to a fit, beside the usual way: three validation loaders and torchmetrics.

Run as `python -m benchmarks.overhead [CASE ...]`. The images are random: time does not depend on their content.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import lightning as L
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

import yearning as yn
from benchmarks.timing import ACCELERATOR, QUIET, medians, silence

BATCH = 64


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def conv_net():
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


class Plain(L.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net()

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Usual(Plain):
    def __init__(self, net):
        super().__init__(net)
        self.accuracies = nn.ModuleList(MulticlassAccuracy(10, average="micro") for _ in range(3))

    def validation_step(self, batch, batch_idx, dataloader_idx):
        logits = self.net(batch[0])
        if dataloader_idx == 0:
            self.log("val_loss", F.cross_entropy(logits, batch[1]))
        self.accuracies[dataloader_idx].update(logits, batch[1])
        self.log("accuracy", self.accuracies[dataloader_idx])


class OneAtATime(Dataset):
    """Converts each example as it is asked for, as torchvision's datasets do."""

    def __init__(self, images, labels):
        self.images, self.labels = (images * 255).byte().numpy(), labels.tolist()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return torch.from_numpy(self.images[index]).float().div(255), self.labels[index]


@dataclass
class Case:
    net: object
    train: int
    held: int  # the size of train-dev, and of dev
    epochs: int
    train_examples: object
    dataset: object = TensorDataset
    with_others: bool = False  # `ErrorAnalysis` and `Scorecard` too


CASES = {
    "mlp": Case(mlp, 20_000, 2_000, 10, "all"),
    "mlp-custom-dataset": Case(mlp, 20_000, 2_000, 10, "all", OneAtATime),
    "mlp-small": Case(mlp, 4_000, 1_000, 20, "all"),
    "conv": Case(conv_net, 10_000, 2_000, 3, "all"),
    "defaults-mlp": Case(mlp, 50_000, 5_000, 10, None),
    "defaults-mlp-custom-dataset": Case(mlp, 50_000, 5_000, 10, None, OneAtATime),
    "observers-conv": Case(conv_net, 50_000, 5_000, 3, None, with_others=True),
}


class Clock:
    """Time spent inside a callback's hooks. Unlike a difference of two fits, it does not drown in noise."""

    def __init__(self, callback):
        self.seconds = 0.0
        for name in dir(L.Callback):
            if name.startswith(("on_", "setup", "teardown")) and getattr(type(callback), name) is not getattr(
                L.Callback, name
            ):
                setattr(callback, name, partial(self._timed, getattr(callback, name)))

    def _timed(self, hook, *args, **kwargs):
        start = time.perf_counter()
        hook(*args, **kwargs)
        self.seconds += time.perf_counter() - start


def run(name, case, rounds):
    sizes = (case.train, case.held, case.held)
    train, train_dev, dev = (case.dataset(torch.rand(n, 1, 28, 28), torch.randint(10, (n,))) for n in sizes)
    in_hooks = []

    def fit(module, validation, *callbacks):
        with tempfile.TemporaryDirectory() as folder:
            options = {"logger": TensorBoardLogger(folder), "max_epochs": case.epochs}
            loaders = [DataLoader(data, BATCH) for data in validation]
            trainer = L.Trainer(callbacks=list(callbacks), **options, **QUIET)
            trainer.fit(module(case.net), DataLoader(train, BATCH, shuffle=True), loaders)

    def ours():
        sample = {"train_examples": case.train_examples} if case.train_examples else {}
        callback = yn.ErrorDecomposition(train_dev=train_dev, verbose=False, **sample)
        card = yn.Scorecard(minimize="val_loss", satisfice={"latency_ms": "< 100"}, verbose=False)
        callbacks = [callback, *[yn.ErrorAnalysis(verbose=False), card] * case.with_others]
        clocks = list(map(Clock, callbacks))
        fit(Plain, [dev], *callbacks)
        in_hooks.append(sum(clock.seconds for clock in clocks))
        assert len(callback.history) == case.epochs

    net = case.net().eval().to(ACCELERATOR)
    batches = [images.to(ACCELERATOR) for data in (train, train_dev) for images, _ in DataLoader(data, BATCH)]

    @torch.no_grad()
    def forward_passes():
        for images in batches * case.epochs:
            net(images)

    contenders = {"plain": partial(fit, Plain, [dev]), "ours": ours}
    if case.train_examples:
        contenders |= {"usual": partial(fit, Usual, [dev, train, train_dev]), "forward": forward_passes}
    seconds = medians(contenders, rounds)
    plain, hooks = seconds["plain"], sorted(in_hooks[1:])[rounds // 2]
    added = seconds["ours"] - plain
    print(f"{name}: fit {plain:.2f} s; ours adds {added:.2f} s ({added / plain:.1%}), {hooks:.2f} s in its hooks")
    if case.train_examples:
        usual = seconds["usual"] - plain
        print(f"  the usual way adds {usual:.2f} s ({usual / plain:.0%}), {usual / added:.1f}× ours")
        print(f"  forward passes alone take {seconds['forward']:.2f} s; ours is {added / seconds['forward']:.2f}× that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    silence()
    for name in arguments.cases:
        run(name, CASES[name], arguments.rounds)
