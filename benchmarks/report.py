"""The cost of error analysis in a fit, and of the report of a run with a million dev examples."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import yearning as yn
from benchmarks.overhead import Plain, conv_net, mlp
from benchmarks.timing import QUIET, medians, silence


def table(rows):
    """The class is the largest of ten columns, but for a slice in which it is noise."""
    inputs = torch.randn(rows, 16)
    return TensorDataset(inputs, torch.where(inputs[:, 12] > 1, torch.randint(10, (rows,)), inputs[:, :10].argmax(1)))


def million(folder):
    callbacks = [yn.ErrorDecomposition(train_dev=table(10_000), verbose=False), yn.ErrorAnalysis(verbose=False)]
    trainer = L.Trainer(max_epochs=3, default_root_dir=folder, callbacks=callbacks, **QUIET)
    trainer.fit(Plain(lambda: nn.Linear(16, 10)), DataLoader(table(100_000), 256), DataLoader(table(1_000_000), 4_096))
    command = [sys.executable, "-m", "yearning", "report", callbacks[0].run_dir]
    seconds = medians({"report": partial(subprocess.run, command, capture_output=True, check=True)}, 3)["report"]
    print(f"yearning report: {seconds:.1f} s, {(callbacks[0].run_dir / 'report.html').stat().st_size / 1e3:,.0f} kB")


def fit(network, epochs, splits, callbacks, folder):
    trainer = L.Trainer(
        max_epochs=epochs, default_root_dir=folder, callbacks=[make(verbose=False) for make in callbacks], **QUIET
    )
    start = time.perf_counter()
    trainer.fit(Plain(network), DataLoader(splits[0], 64, shuffle=True), DataLoader(splits[1], 64))
    return time.perf_counter() - start


def overhead(folder):
    splits = [TensorDataset(torch.rand(rows, 1, 28, 28), torch.randint(10, (rows,))) for rows in (50_000, 2_000)]
    attached = {
        "none": [],
        "ErrorAnalysis": [yn.ErrorAnalysis],
        "with ErrorDecomposition": [yn.ErrorAnalysis, yn.ErrorDecomposition],
    }
    for network, epochs in ((mlp, 5), (conv_net, 1)):
        contenders = {name: partial(fit, network, epochs, splits, makers, folder) for name, makers in attached.items()}
        plain, *others = medians(contenders, 3, warm_up=network is mlp).items()
        added = ", ".join(f"{name} {seconds - plain[1]:+.2f} s" for name, seconds in others)
        print(f"{network.__name__}, {epochs} epochs: {plain[1]:.1f} s; {added}")


if __name__ == "__main__":
    silence()
    with tempfile.TemporaryDirectory() as scratch:
        million(scratch)
        overhead(scratch)
