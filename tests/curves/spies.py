"""A module that notes what each of its fits does. It works with `workers=1`."""

import copy
from types import SimpleNamespace

import torch
from torch.utils.data import TensorDataset

import yearning as yn
from tests.support import DEV, QUIET, TRAIN, Classifier, loader, trainer

FITS = []


class Spy(Classifier):
    def on_train_start(self):
        self.notes = SimpleNamespace(start=copy.deepcopy(self.state_dict()), batches=[], validations=0)

    def on_train_batch_start(self, batch, batch_idx):
        self.notes.batches.append([part.clone() for part in batch])

    def on_validation_end(self):
        self.notes.validations += 1

    def on_train_end(self):
        self.notes.module, self.notes.trainer = self, self.trainer
        self.notes.rows = torch.cat([batch[0][:, 0] for batch in self.notes.batches]).tolist()
        self.notes.labels = torch.cat([batch[1] for batch in self.notes.batches])
        FITS.append(self.notes)


def numbered(labels):
    """A dataset whose first feature is the example's index."""
    features = torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(0))
    features[:, 0] = torch.arange(len(labels))
    return TensorDataset(features, torch.as_tensor(labels))


def watch(module=None, train=TRAIN, dev=DEV, *, fit=None, callbacks=(), sizes=(32, 64), **options):
    """Fit with a `LearningCurve`. Returns the curve, and the notes of the fits from the smallest to the main fit."""
    FITS.clear()
    callback = yn.LearningCurve(**{"sizes": sizes, "workers": 1, "verbose": False} | options)
    fitter = trainer(*callbacks, callback, **{"num_sanity_val_steps": 0} | (fit or {}))
    fitter.fit(module or Spy(), loader(train, shuffle=True), loader(dev))
    return callback.result, FITS[::-1]


def draw(factory=Classifier, train=TRAIN, dev=DEV, *, fit=None, **options):
    options = {"sizes": (32, 64, 128), "workers": 1, "verbose": False} | options
    return yn.learning_curve(factory, loader(train, shuffle=True), loader(dev), trainer=QUIET | (fit or {}), **options)
