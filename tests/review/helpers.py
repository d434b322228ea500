"""Planted mistakes, and sheets filled in as a person would."""

import csv
from pathlib import Path

import torch
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import yearning as yn
from tests.support import Echo, loader, trainer


def with_mistakes(n, wrong, seed=0, classes=2):
    """For `Echo`: random labels that depend on `seed` alone, and mistakes at the indices `wrong`."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (n,), generator=generator)
    predicted = (labels + torch.isin(torch.arange(n), torch.tensor(list(wrong), dtype=torch.long))) % classes
    return TensorDataset(torch.rand(n, classes, generator=generator) + F.one_hot(predicted, classes), labels)


def analysed(dev, module=None, fit=None, **options):
    callback, dev = yn.ErrorAnalysis(**options), loader(dev, batch_size=500)
    trainer(callback, **{"max_epochs": 1, "limit_train_batches": 2} | (fit or {})).fit(module or Echo(), dev, dev)
    return callback


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(rows, path="tagged.csv", **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def ids_of(path):
    return [int(row["id"]) for row in rows_of(path)]
