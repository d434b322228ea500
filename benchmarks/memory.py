"""Peak memory that `ErrorDecomposition` adds with a million dev examples and 1,000 classes. Linux only."""

import resource
import subprocess
import sys
import tempfile
import time

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

import yearning as yn
from benchmarks.overhead import Plain
from benchmarks.timing import QUIET, silence

CLASSES = 1_000
CALLBACKS = {
    "none": list,
    "defaults": lambda: [yn.ErrorDecomposition(verbose=False)],
    "macro F1 as the error, top-5 accuracy tracked": lambda: [
        yn.ErrorDecomposition(
            error=MulticlassF1Score(CLASSES), metrics=MulticlassAccuracy(CLASSES, top_k=5), verbose=False
        )
    ],
}


def fit(name):
    silence()
    datasets = (TensorDataset(torch.randn(n, 16), torch.randint(CLASSES, (n,))) for n in (10_000, 1_000_000))
    callbacks, start = CALLBACKS[name](), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(max_epochs=2, default_root_dir=folder, callbacks=callbacks, **QUIET)
        trainer.fit(Plain(lambda: nn.Linear(16, CLASSES)), *(DataLoader(data, 1024) for data in datasets))
    assert all(len(callback.history) == 2 for callback in callbacks if hasattr(callback, "history"))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1:]:
        fit(sys.argv[1])
    else:
        commands = {name: [sys.executable, "-m", "benchmarks.memory", name] for name in CALLBACKS}
        runs = {name: list(map(float, subprocess.check_output(command).split())) for name, command in commands.items()}
        for name, (megabytes, seconds) in runs.items():
            print(f"{name}: peak {megabytes:,.0f} MB ({megabytes - runs['none'][0]:+,.0f}), {seconds:.1f} s")
