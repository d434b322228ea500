"""A fit under every callback at once. As a script, it kills itself in its third epoch."""

import os
import random
import resource
import signal

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch.utils.data import ConcatDataset, TensorDataset

import yearning as yn
from tests.contract.subjects import SUBJECTS
from tests.support import DEV, Classifier, blobs, error_rate, loader, trainer

WHOLE = ConcatDataset([blobs(190, 6), blobs(110, 7, shift=1.0)])
TRAIN, TRAIN_DEV = yn.hold_out(WHOLE, 60)


class Reseeded(Classifier):
    """Lightning doesn't checkpoint the generators that drop out."""

    def on_train_batch_start(self, batch, batch_idx):
        torch.manual_seed(self.global_step)


def interventions():
    noise = yn.NoiseAugmentation(yn.noise.Gaussian(1.0), unseen=yn.noise.Gaussian(2.0))
    return {"LossWeighting": yn.LossWeighting([3, 1]), "NoiseAugmentation": noise}


def everything(seed):
    callbacks = {name: subject.make() for name, subject in SUBJECTS.items()} | interventions()
    callbacks = [*(callbacks | {"ErrorDecomposition": yn.ErrorDecomposition(train_dev=TRAIN_DEV)}).items()]
    return dict(random.Random(seed).sample(callbacks, len(callbacks)))


def fit(callbacks, *others, module=Reseeded, ckpt_path=None, **options):
    L.seed_everything(0)
    fitter = trainer(*callbacks.values(), *others, **{"max_epochs": 4} | options)
    fitter.fit(fitted := module(), loader(TRAIN), loader(DEV), ckpt_path=ckpt_path)
    return fitted


def fit_on_a_full_disk(callbacks, **options):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = LambdaCallback(on_train_epoch_start=lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1])))
    try:
        return fit(callbacks, fill, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def are_equal(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values(), strict=True))


def by_source(module, part):
    """The size and the error of each source's examples."""
    inputs, labels = next(iter(loader(part, batch_size=len(part))))
    is_first = torch.as_tensor(part.indices) < 190
    return [
        (int(rows.sum()), error_rate(module, TensorDataset(inputs[rows], labels[rows])))
        for rows in (is_first, ~is_first)
    ]


def check_figures(callbacks, module):
    """Neither noise nor weights reach them, except that the sources count in train's error as they do in the loss."""
    whole, dev = callbacks["ErrorDecomposition"].result, error_rate(module, DEV)
    sizes, errors = zip(*by_source(module, TRAIN), strict=True)
    assert [source.error.value for source in whole.sources.values()] == pytest.approx(errors)
    for found, part in ((whole.train, TRAIN), (whole.train_dev, TRAIN_DEV)):
        errors = [error for _, error in by_source(module, part)]
        assert found.value == pytest.approx(np.average(errors, weights=[3 * sizes[0], sizes[1]]))
    curve = callbacks["LearningCurve"].result
    others = [callbacks[name].result.error for name in ("ErrorAnalysis", "OptimizationVerification")]
    assert [error.value for error in (whole.dev, curve.dev[-1], *others)] == pytest.approx([dev] * 4)
    assert [run.failure for run in curve.runs] == [None] * 3


if __name__ == "__main__":
    torch.set_num_threads(1)
    kill = LambdaCallback(
        on_before_backward=lambda fitter, *_: fitter.global_step < 35 or os.kill(os.getpid(), signal.SIGKILL)
    )
    fit(everything(seed=0), kill, ModelCheckpoint("."), enable_checkpointing=True)
