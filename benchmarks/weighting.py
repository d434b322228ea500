"""What `LossWeighting` adds to a training step and to a whole fit, and how long `importance_weights` takes.

Run as `python -m benchmarks.weighting`. The images are random: time does not depend on their content.
"""

import statistics
import tempfile
import time
from functools import partial

import lightning as L
import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import yearning as yn
from benchmarks.overhead import BATCH, Plain, conv_net, mlp
from benchmarks.timing import QUIET, medians, silence


class Explicit(Plain):
    def training_step(self, batch, batch_idx):
        return yn.weighted_mean(self, F.cross_entropy(self.net(batch[0]), batch[1], reduction="none"))


class Stopwatch(L.Callback):
    """The time from each step's start to the next one's, loading included."""

    def __init__(self):
        self.starts = []

    def on_train_batch_start(self, *_):
        self.starts.append(time.perf_counter())


def fit(kind, net, data, weighted, *, epochs, per_step):
    callbacks = [stopwatch := Stopwatch(), *([yn.LossWeighting(verbose=False)] if weighted else [])]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(max_epochs=epochs, callbacks=callbacks, default_root_dir=folder, logger=False, **QUIET)
        trainer.fit(kind(net), DataLoader(data, BATCH, shuffle=True))
    return statistics.median(np.diff(stopwatch.starts).tolist()) if per_step else None


def sources(examples):
    parts = [(torch.rand(size, 1, 28, 28), torch.randint(10, (size,))) for size in (examples // 40, examples)]
    return ConcatDataset([TensorDataset(*part) for part in parts])


def added(title, net, examples, epochs, rounds, *, per_step):
    run = partial(fit, net=net, data=sources(examples), epochs=epochs, per_step=per_step)
    kinds = {"none": (Plain, False), "unchanged": (Plain, True), "explicit": (Explicit, True)}
    seconds = medians({name: partial(run, kind, weighted=weighted) for name, (kind, weighted) in kinds.items()}, rounds)
    shares = ", ".join(f"{name} {seconds[name] / seconds['none'] - 1:+.1%}" for name in ("unchanged", "explicit"))
    print(f"{title:<44}{seconds['none'] * 1e3:9.2f} ms   {shares}", flush=True)


def by_hand(train, dev):
    """The usual recipe: out-of-fold probabilities from boosted trees. It gives no intervals and names no features."""
    is_dev = np.arange(len(train) + len(dev)) >= len(train)
    cross_val_predict(HistGradientBoostingClassifier(), np.concatenate([train, dev]), is_dev, method="predict_proba")


def importance(rows, features):
    generator = np.random.default_rng(0)
    train, dev = (generator.normal(size=(size, features)).astype(np.float32) for size in (rows, min(rows // 4, 5_000)))
    dev[:, :3] += 0.5
    seconds = medians(
        {"ours": partial(yn.importance_weights, train, dev), "by hand": partial(by_hand, train, dev)}, 3, warm_up=False
    )
    title = f"importance_weights, {rows:,} x {features}"
    print(
        f"{title:<44}{seconds['ours']:9.2f} s    {seconds['by hand'] / seconds['ours']:.1f}x as fast as by hand",
        flush=True,
    )


if __name__ == "__main__":
    silence()
    torch.set_flush_denormal(True)  # weights change which numbers the optimizer meets, and tiny ones are slow
    added("A step of the MLP", mlp, 2_000, 1, 101, per_step=True)
    added("A step of the conv net", conv_net, 800, 1, 101, per_step=True)
    added("MLP, 5 epochs of 50,000", mlp, 50_000, 5, 3, per_step=False)
    added("Conv net, an epoch of 50,000", conv_net, 50_000, 1, 3, per_step=False)
    for shape in ((4_000, 10), (20_000, 512), (1_000_000, 20)):
        importance(*shape)
