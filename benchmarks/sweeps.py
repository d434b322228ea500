"""The same fits by `learning_curve`, by a loop of Trainers, and by scikit-learn with skorch; and the callback's cost.

Run as `python -m benchmarks.sweeps [CASE ...]`. Every timing is in a new process, and starts when torch and Lightning
are imported and the data is in memory: it includes the tool's own imports and the start of its workers.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import lightning as L
import numpy as np
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from benchmarks.overhead import BATCH, OneAtATime, Plain, conv_net, mlp
from benchmarks.timing import QUIET, medians, silence

BARE = QUIET | {"logger": False}


@dataclass(frozen=True)
class Case:
    net: object
    examples: int
    epochs: int
    repeats: int
    dataset: type = TensorDataset
    dev: int = 2_000

    @property
    def sizes(self):
        return [self.examples >> halvings for halvings in range(5)][::-1]

    def loaders(self, images, labels):
        train, dev = (self.dataset(images[rows], labels[rows]) for rows in (slice(-self.dev), slice(-self.dev, None)))
        return DataLoader(train, BATCH, shuffle=True), DataLoader(dev, 256)


CASES = {
    "mlp": Case(mlp, 20_000, 10, 3),
    "mlp-one-repeat": Case(mlp, 50_000, 10, 1),
    "mlp-tiny": Case(mlp, 2_000, 10, 3),
    "mlp-custom-dataset": Case(mlp, 20_000, 10, 3, OneAtATime),
    "conv": Case(conv_net, 8_000, 3, 3),
    "conv-one-repeat": Case(conv_net, 16_000, 3, 1),
    "conv-longer": Case(conv_net, 8_000, 12, 1),
}


def function(case, images, labels):
    import yearning as yn

    options = {"repeats": case.repeats, "train_examples": "all", "verbose": False}
    trainer = BARE | {"max_epochs": case.epochs}
    curve = yn.learning_curve(partial(Plain, case.net), *case.loaders(images, labels), trainer=trainer, **options)
    assert list(curve.sizes) == case.sizes
    assert all(run.has_errors for run in curve.runs)


def loop(case, images, labels):
    """As lean as Trainers get: no validation, logs or checkpoints, and one evaluation at the end."""
    train, dev = case.loaders(images, labels)
    for order in [torch.randperm(case.examples).tolist() for _ in range(case.repeats)]:
        for size in case.sizes:
            module, part = Plain(case.net), Subset(train.dataset, order[:size])
            L.Trainer(max_epochs=case.epochs, **BARE).fit(module, DataLoader(part, BATCH, shuffle=True))
            with torch.no_grad():
                for loader in (DataLoader(part, 256), dev):
                    sum((module.eval().net(x).argmax(1) != y).sum() for x, y in loader)


def with_skorch(case, images, labels, jobs):
    from sklearn.model_selection import learning_curve
    from skorch import NeuralNetClassifier

    lean = {"train_split": None, "callbacks": "disable", "verbose": 0, "iterator_valid__batch_size": 256}
    recipe = {"criterion": torch.nn.CrossEntropyLoss, "optimizer": torch.optim.Adam, "lr": 1e-3}
    net = NeuralNetClassifier(
        case.net(), max_epochs=case.epochs, batch_size=BATCH, iterator_train__shuffle=True, **recipe, **lean
    )
    folds = [(np.arange(case.examples), case.examples + np.arange(case.dev))] * case.repeats
    options = {"train_sizes": case.sizes, "cv": folds, "shuffle": True, "n_jobs": jobs, "error_score": "raise"}
    learning_curve(net, images.numpy(), labels.numpy(), **options)


def main_fit(case, images, labels, *, has_callback):
    callbacks = []
    if has_callback:
        import yearning as yn

        callbacks = [yn.LearningCurve(verbose=False)]
    trainer = L.Trainer(max_epochs=case.epochs, callbacks=[*callbacks], enable_progress_bar=False)
    trainer.fit(Plain(case.net), *case.loaders(images, labels))
    assert all(run.has_errors for callback in callbacks for run in callback.result.runs)


CONTENDERS = {
    "function": function,
    "loop": loop,
    "skorch": partial(with_skorch, jobs=1),
    "skorch, 2 jobs": partial(with_skorch, jobs=2),
    "main fit": partial(main_fit, has_callback=False),
    "callback": partial(main_fit, has_callback=True),
}


def time_here(case, contender):
    silence()
    logging.disable(logging.WARNING)
    images, labels = torch.rand(case.examples + case.dev, 1, 28, 28), torch.randint(10, (case.examples + case.dev,))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        start = time.perf_counter()
        CONTENDERS[contender](case, images, labels)
        return time.perf_counter() - start


def time_afresh(name, contender):
    command = [sys.executable, "-m", "benchmarks.sweeps", name, "--only", contender]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def compare(name, rounds):
    case, names = CASES[name], ["function", "loop"]
    names += ["skorch", "skorch, 2 jobs"] * (case.dataset is TensorDataset)  # scikit-learn takes arrays
    seconds = medians({contender: partial(time_afresh, name, contender) for contender in names}, rounds, warm_up=False)
    best = min(seconds[contender] for contender in names[1:])
    print(
        f"{name:20}", *(f"{key} {value:.1f} s;" for key, value in seconds.items()), f"{best / seconds['function']:.2f}×"
    )
    if case.repeats == 1:
        timers = {contender: partial(time_afresh, name, contender) for contender in ("main fit", "callback")}
        alone, both = medians(timers, rounds, warm_up=False).values()
        print(f"{'':20} main fit {alone:.1f} s; with the callback {both:.1f} s; {both / alone:.2f}× the main fit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=CONTENDERS, help="time one contender once, in this process")
    arguments = parser.parse_args()
    for case_name in arguments.cases:
        if arguments.only:
            print(time_here(CASES[case_name], arguments.only))
        else:
            compare(case_name, arguments.rounds)
