"""Every public name through each of its interfaces, at a usual size and at ten times it. Linux only.

Run as `python -m benchmarks.surface [NAME ...]`. A callback's figures are those of the whole fit; the first row is that
fit without one. Memory is the most that was resident above the start, in this process, or in a command's own.
"""

import contextlib
import ctypes
import gc
import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import yearning as yn
from benchmarks.overhead import Plain
from benchmarks.timing import QUIET, medians, silence

CASES = {}
random = np.random.default_rng(0)


def case(name, size, unit="examples"):
    """The function takes a size, does what is not to be timed, and returns the call, or a command's arguments."""
    return lambda prepare: CASES.setdefault(name, (size, unit, prepare))[2]


def table(rows, shift=0.0):
    inputs = torch.randn(rows, 32) + shift
    return TensorDataset(inputs, (inputs[:, :10] + torch.randn(rows, 10) / 2).argmax(1))


def module():
    return Plain(lambda: nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)))


def loaders(rows):
    train = ConcatDataset([table(rows // 5), table(rows - rows // 5, 0.3)])
    return DataLoader(train, 128, shuffle=True), DataLoader(table(rows // 5), 128)


def fit(make, train, dev):
    callbacks = make()
    L.Trainer(max_epochs=3, callbacks=callbacks, **QUIET).fit(module(), train, dev)
    return callbacks


def wrong(rows, rate=0.1):
    return random.random(rows) < rate


def sequences(rows):
    return torch.randint(2, 30, (rows, 8))


class Reciter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(30, 64), nn.GRUCell(64, 64), nn.Linear(64, 30)

    def encode(self, inputs):
        return self.embed(inputs).mean(1)

    def step(self, tokens, state):
        return self.out(state := self.cell(self.embed(tokens[:, -1]), state)), state

    def system(self):
        return yn.search.Stepwise(self.encode, self.step, start=0, end=1)


def as_one_token(module):
    return yn.search.Stepwise(lambda x: x, lambda tokens, x: (module.net(x), x), start=99, end=[])


CALLBACKS = {
    "a fit with no callback": list,
    "ErrorDecomposition": lambda: [yn.ErrorDecomposition()],
    "ErrorAnalysis": lambda: [yn.ErrorAnalysis()],
    "LearningCurve": lambda: [yn.LearningCurve()],
    "LossWeighting": lambda: [yn.LossWeighting()],
    "NoiseAugmentation": lambda: [yn.NoiseAugmentation(yn.noise.Gaussian(0.1), unseen=yn.noise.Gaussian(0.2))],
    "OptimizationVerification": lambda: [
        yn.OptimizationVerification(
            model=as_one_token, pairs=lambda batch: (batch[0], batch[1][:, None]), generate={"max_new_tokens": 1}
        )
    ],
    "Scorecard": lambda: [yn.Scorecard(minimize="val_loss", satisfice={"latency_ms": "< 10"})],
}
for name, make in CALLBACKS.items():
    case(name, 20_000)(lambda rows, make=make: partial(fit, make, *loaders(rows)))

SWEEP = {"trainer": {"max_epochs": 3, "accelerator": "cpu"}}
case("learning_curve", 20_000)(lambda rows: partial(yn.learning_curve, module, *loaders(rows), **SWEEP))
case("tune_weights", 4_000)(lambda rows: partial(yn.tune_weights, module, *loaders(rows), **SWEEP))
case("hold_out", 100_000)(lambda rows: partial(yn.hold_out, table(rows), 0.1, stratify=random.integers(10, size=rows)))
case("hold_out, groups", 100_000)(
    lambda rows: partial(yn.hold_out, table(rows), 0.1, groups=random.integers(rows // 20, size=rows))
)
case("check_splits", 50_000)(
    lambda rows: partial(yn.check_splits, train=table(rows), dev=table(rows // 5), test=table(rows // 5))
)
case("importance_weights", 50_000)(lambda rows: partial(yn.importance_weights, table(rows), table(rows // 5, 0.1)))
case("decompose", 100_000)(lambda rows: partial(yn.decompose, train=wrong(rows), dev=wrong(rows)))
case("compare", 100_000)(lambda rows: partial(yn.compare, wrong(rows), wrong(rows)))
case("choose_threshold", 100_000)(lambda rows: partial(yn.choose_threshold, random.random(rows), wrong(rows)))
case("forecast", 5, "sizes")(
    lambda count: partial(yn.forecast, sizes := np.geomspace(500, 8_000, count).round(), 3 / np.sqrt(sizes), at=32_000)
)
case("dev_set_size", 10, "× 1,000 needed")(
    lambda size: partial(yn.dev_set_size, difference=0.028 / size**0.5, disagreement=0.1)
)
case("detectable_difference", 10_000)(lambda rows: partial(yn.detectable_difference, rows, disagreement=0.1))
case("verify_objective", 100_000)(
    lambda rows: partial(
        yn.verify_objective, np.square, found=random.random(rows), reference=random.random(rows), maximize=False
    )
)
case("weighted_mean", 1_000)(lambda rows: partial(yn.weighted_mean, module(), torch.rand(rows)))
case("verify_search", 500)(
    lambda rows: partial(
        yn.verify_search, Reciter().system(), sequences(rows), sequences(rows).tolist(), generate={"max_new_tokens": 12}
    )
)


@case("beam_search", 500)
def _(rows):
    net = Reciter().requires_grad_(False)
    return partial(yn.beam_search, net.step, net.encode(sequences(rows)), start=0, end=1, max_new_tokens=12)


@case("find_slices", 100_000)
def _(rows):
    columns = {f"x{place}": random.integers(8, size=rows) if place % 2 else random.random(rows) for place in range(10)}
    return partial(yn.find_slices, wrong(rows, 0.1 + 0.2 * (columns["x1"] == 3)), columns)


@case("find_label_errors", 100_000)
def _(rows):
    probabilities = (4 * torch.randn(rows, 10)).softmax(1).numpy()
    return partial(yn.find_label_errors, np.where(wrong(rows), 0, probabilities.argmax(1)), probabilities)


for function in ("ceiling_analysis", "ablation"):

    @case(function, 100_000)
    def _(rows, function=function):
        luck = random.random(rows)
        return partial(
            getattr(yn, function),
            lambda names: luck < 0.5 + len(names) / 20,
            list("abcde"),
            maximize=True,
            order="average",
        )


@case("swapped", 10_000)
def _(rows):
    net, inputs, truth = module().net.requires_grad_(False), torch.randn(rows, 32), torch.randn(rows, 64)

    def call():
        with yn.swapped(net, {"0": truth}):
            net(inputs)

    return call


def audio(rows):
    return torch.randn(rows, 16_000)


def images(rows):
    return torch.rand(rows, 3, 64, 64)


NOISES = {
    "Background": (lambda: yn.noise.Background(list(audio(20)), sample_rate=16_000, snr_db=5), audio),
    "Colored": (lambda: yn.noise.Colored(snr_db=5), audio),
    "White": (lambda: yn.noise.White(snr_db=5), audio),
    "Gaussian": (lambda: yn.noise.Gaussian(0.1), images),
    "MotionBlur": (lambda: yn.noise.MotionBlur(7), images),
    "TokenNoise": (
        lambda: yn.noise.TokenNoise(0.1, special_ids=[0], mask_id=1),
        lambda rows: torch.randint(999, (rows, 512)),
    ),
    "Typos": (lambda: yn.noise.Typos(0.05), lambda rows: ["a line of ordinary words, " * 8] * rows),
}
for name, (make, batch) in NOISES.items():
    case(f"noise.{name}", 64)(
        lambda rows, make=make, batch=batch: partial(make(), batch(rows), generator=torch.Generator())
    )


def sheet(rows):
    lines = (f"{row},{row % 10},{'x' * (row % 3 == 0)},{'x' * (row % 7 == 0)}\n" for row in range(rows))
    (path := Path(f"sheet-{rows}.csv")).write_text("id,correct_label,blurry,dark\n" + "".join(lines))
    return path


def run_of(rows):
    train, dev = (DataLoader(table(size), 1_024) for size in (5_000, rows))
    return fit(lambda: [yn.ErrorDecomposition(), yn.ErrorAnalysis()], train, dev)[0].run_dir


def two_runs(rows):
    return [torch.manual_seed(0) and run_of(rows) for _ in range(2)]


case("tally", 1_000, "rows")(lambda rows: partial(yn.tally, sheet(rows), error=0.1))
case("apply_corrections", 1_000, "rows")(lambda rows: partial(yn.apply_corrections, table(50 * rows), sheet(rows)))
case("load", 100_000)(lambda rows: partial(lambda run: yn.load(run).advice, run_of(rows)))
case("compare, runs", 100_000)(lambda rows: partial(yn.compare, *two_runs(rows)))
case("yearning tally", 1_000, "rows")(lambda rows: ["tally", sheet(rows), "--error=0.1"])
case("yearning report", 100_000)(lambda rows: ["report", run_of(rows)])
case("yearning compare", 100_000)(lambda rows: ["compare", *two_runs(rows)])


class Tables(L.LightningDataModule):
    def __init__(self, rows: int):
        super().__init__()
        train, dev = loaders(rows)
        self.train_dataloader, self.val_dataloader = lambda: train, lambda: dev


class Reader(Plain):
    def __init__(self):
        super().__init__(lambda: module().net)


@case("yearning fit", 20_000)
def _(rows):
    classes = "--model=benchmarks.surface.Reader", "--data=benchmarks.surface.Tables", f"--data.rows={rows}"
    options = (f"--trainer.{name}={value}" for name, value in (QUIET | {"max_epochs": 3}).items())
    return ["fit", *classes, *options, "--trainer.callbacks=[yearning.ErrorDecomposition]"]


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measured(call):
    """Seconds and megabytes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    if callable(call):
        call()
        return time.perf_counter() - start, max(megabytes("VmHWM") - before, 0)
    # A child's own peak: `getrusage` would count the parent's at the fork.
    script = "from yearning.cli import main; main(); print(open('/proc/self/status').read())"
    printed = subprocess.run(
        [sys.executable, "-c", script, *map(str, call)], capture_output=True, text=True, check=True
    ).stdout
    return time.perf_counter() - start, int(re.search(r"VmHWM:\s+(\d+)", printed)[1]) / 1024


def row(name, size, unit, prepare):
    calls = [prepare(size), prepare(10 * size)]
    rounds = 7 if measured(calls[0])[0] < 0.2 else 3  # the first call imports
    taken = [[measured(call) for call in calls] for _ in range(rounds)]
    (usual, memory), (large, large_memory) = (
        map(statistics.median, zip(*runs, strict=True)) for runs in zip(*taken, strict=True)
    )
    return f"| {name} | {size:,} {unit} | {usual:.3g} | {large:.3g} | {memory:.0f} | {large_memory:.0f} |"


def start_up():
    def importing(name):
        script = (
            f"import lightning, time; t = time.perf_counter(); import yearning; {name}; print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", script]))

    names = "; ".join(f"yearning.{name}" for name in list(CALLBACKS)[1:])
    contenders = {
        "import yearning, after lightning": partial(importing, "pass"),
        "with ErrorDecomposition": partial(importing, "yearning.ErrorDecomposition"),
        "with every callback": partial(importing, names),
        "yearning --help": partial(subprocess.check_output, [sys.executable, "-m", "yearning", "--help"]),
    }
    for name, seconds in medians(contenders, 3).items():
        print(f"{name}: {seconds:.3f} s")


if __name__ == "__main__":
    silence()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print("| Name | Usual size | Seconds | At 10× | MB | At 10× |\n|---|---|---|---|---|---|")
        for name in sys.argv[1:] or CASES:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                line = row(name, *CASES[name])
            print(line, flush=True)
        if not sys.argv[1:]:
            start_up()
