"""Small data, an ordinary module, and errors worked out without yearning."""

import os

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import yearning as yn

ACCELERATOR = os.environ.get("TEST_ACCELERATOR", "cpu")
QUIET = {
    "accelerator": ACCELERATOR,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "logger": False,
    "max_epochs": 2,
}


def blobs(n, seed, classes=3, shift=0.0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (n,), generator=generator)
    return TensorDataset(torch.randn(n, 6, generator=generator) + 1.5 * F.one_hot(labels, 6) + shift, labels)


TRAIN, TRAIN_DEV, DEV, TEST = blobs(150, 1), blobs(53, 2), blobs(71, 3, shift=0.4), blobs(45, 4, shift=0.4)


def relabelled(label):
    return [TensorDataset(data[:][0], label(*data[:])) for data in (TRAIN, DEV)]


BINARY = relabelled(lambda x, y: (y == 0).float())
MULTILABEL = relabelled(lambda x, y: (x[:, :4] > 0.5).float())
VALUES = relabelled(lambda x, y: 3 * x[:, 0] + y)


def tagged(n, seed, length=5):
    generator = torch.Generator().manual_seed(seed)
    words = torch.randint(20, (n, length), generator=generator)
    is_padding = torch.arange(length) >= torch.randint(length + 1, (n, 1), generator=generator)
    return TensorDataset(words, (words % 3 + 1).masked_fill(is_padding, 0))


def planted(n, seed, error):
    """For `Echo`: distinct rows of two even classes, of which the first `error * n` are mistakes."""
    predicted = torch.arange(n) % 2
    scores = torch.rand(n, 2, generator=torch.Generator().manual_seed(seed)) + F.one_hot(predicted, 2)
    return TensorDataset(scores, predicted ^ (torch.arange(n) < error * n))


class Classifier(L.LightningModule):
    def __init__(self, net=None):
        super().__init__()
        self.net = net or nn.Sequential(
            nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.5), nn.Linear(16, 3)
        )

    def forward(self, x):
        return self.net(x)

    def loss(self, batch):
        x, y = batch
        return F.cross_entropy(self(x), y)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(batch), batch_size=1)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("test_loss", self.loss(batch), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def with_loss(loss, net=None, base=Classifier):
    """A module whose steps compute `loss(self, batch)`."""
    return type("Custom", (base,), {"loss": loss})(net)


class Echo(Classifier):
    """Its outputs are its inputs, so that a test can plant any predictions."""

    def __init__(self, net=None):
        super().__init__(nn.Linear(1, 1, bias=False))

    def forward(self, x):
        return x + 0 * self.net.weight.sum()


class Examples(Dataset):
    """The examples of another dataset, one at a time and perhaps transformed."""

    def __init__(self, dataset, transform=None):
        self.examples, self.transform = dataset, transform

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        example = self.examples[index]
        return self.transform(*example) if self.transform else example


class Stream(IterableDataset):
    def __init__(self, dataset):
        self.examples = dataset

    def __iter__(self):
        return (self.examples[index] for index in range(len(self.examples)))


def trainer(*callbacks, **options):
    return L.Trainer(callbacks=list(callbacks), **(QUIET | options))


def loader(data, **options):
    return DataLoader(data, **({"batch_size": 16} | options)) if isinstance(data, Dataset) else data


def diagnose(module, train=TRAIN, val=DEV, fit=None, **options):
    """Fit with an `ErrorDecomposition`, and return it."""
    callback = yn.ErrorDecomposition(**options)
    shuffle = not isinstance(train, IterableDataset)
    trainer(callback, **(fit or {})).fit(module, loader(train, shuffle=shuffle), loader(val))
    return callback


@torch.no_grad()
def outputs(module, dataset, forward=None):
    """Computed where the Trainer computes, since devices round differently."""
    home = next(module.parameters()).device
    module.eval().to(ACCELERATOR)
    scores = (forward or module)(dataset[:][0].to(ACCELERATOR)).cpu()
    module.to(home)
    return scores, dataset[:][1]


def error_rate(module, dataset, forward=None):
    scores, labels = outputs(module, dataset, forward)
    return (scores.argmax(-1) != labels).double().mean().item()


def errors_of(result):
    return {split: result.errors[split].value for split in result.examples}


def true_errors(module, forward=None, **splits):
    splits = splits or {"train": TRAIN, "train_dev": TRAIN_DEV, "dev": DEV}
    return {name: error_rate(module, data, forward) for name, data in splits.items()}


def shown(share):
    """`pytest -sv` prints the figures that docs/intervals.md quotes."""
    print(f"{share:.1%}", end=" ")
    return share
