"""Fits the network behind `forecast` and rewrites its weights file.

    python -m benchmarks.refit_forecaster FOLDER

FOLDER holds `curves.npz`, the extract of LCDB that docs/benchmarks.md describes.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from yearning.analysis.curves import network
from yearning.analysis.curves.features import describe

VIEWS_A_CURVE = 10
SIMULATED_A_CURVE = 2  # of each kind
HIDDEN, STEPS, BATCH = 32, 6_000, 1_024
QUANTILES = torch.tensor([0.02, 0.5, 0.98])  # wider than 95%, since the band covers less on data sets that it never saw
CREDIT = (
    "Fitted to learning curves from LCDB 1.0 (Felix Mohr, Tom Viering, Marco Loog and Jan van Rijn, 2022; "
    "MIT licence, copyright 2021 Felix Mohr), and to simulated curves."
)


def load_lcdb(folder):
    with np.load(Path(folder, "curves.npz")) as file:
        return {name: column.astype(float) if column.dtype.kind == "f" else column for name, column in file.items()}


def example(sizes, dev, train, later_sizes, later_errors, generator):
    """A curve as a user might have it: perhaps with fewer sizes or runs, or without train errors."""
    kept = np.arange(5) if generator.random() < 0.5 else np.sort(generator.permutation(5)[: generator.integers(3, 5)])
    runs = generator.permutation(3)[: generator.choice([1, 2, 3], p=[0.4, 0.15, 0.45])]
    train = train[kept][:, runs] if generator.random() < 0.7 else None
    features, unit, floor = describe(sizes[kept], dev[kept][:, runs], train)
    return features, unit, later_sizes / sizes[kept[-1]], (later_errors + floor) / unit


def real_examples(lcdb, generator):
    columns = ("dataset", "sizes", "dev_errors", "train_errors", "error_at_2x", "error_at_4x")
    for dataset, sizes, dev, train, at_2x, at_4x in zip(*(lcdb[name] for name in columns), strict=True):
        later = sizes[-1] * np.array([1, 2, 4]), np.array([dev[-1].mean(), at_2x, at_4x])
        for _ in range(VIEWS_A_CURVE):
            yield dataset, *example(sizes, dev, train, *later, generator)


def simulated_examples(count, generator):
    """Power laws with little noise. LCDB has few curves so clean, and a clean curve should be believed."""
    sizes = 2.0 ** np.arange(-4, 3)
    for _ in range(count):
        exponent, asymptote = generator.uniform(0.1, 0.9), generator.uniform(0, 0.9) * (generator.random() < 0.85)
        errors = 0.1 * (asymptote + (1 - asymptote) * sizes**-exponent)
        noise = generator.lognormal(0, 10 ** generator.uniform(-3, -1.4), size=(2, 5, 3))
        # The train error settles at the asymptote or at zero, from below or, with too few steps, from above.
        train = generator.choice([0, asymptote * 0.1]) * (1 - generator.random() * (sizes / sizes[0]) ** -exponent)
        if generator.random() < 0.4:
            train = errors * generator.random() * (sizes / sizes[0]) ** -generator.uniform(0, 0.3)
        dev, train = errors[:5, None] * noise[0], train[:5, None] * noise[1]
        later = errors[4:] * generator.lognormal(0, [0, 0.02, 0.04])  # real curves bend
        yield -1, *example(sizes[:5], dev, train, sizes[4:], later, generator)


def starved_examples(count, generator):
    """Networks at equal epochs, which LCDB lacks: small sets get few steps, so the train error falls with dev's."""
    sizes = 2.0 ** np.arange(-4, 3)
    for _ in range(count):
        asymptote, exponent = generator.uniform(0, 0.7), generator.uniform(0.1, 0.7)
        unlearned = 10 ** generator.uniform(-3, 0) * sizes ** -generator.uniform(1, 2.5)
        errors = asymptote + (1 - asymptote) * sizes**-exponent + unlearned
        chance = errors[4] * 10 ** generator.uniform(0.6, 1.6)
        gap = generator.uniform(0, 0.6) * (1 - asymptote) * sizes**-exponent + generator.uniform(0, 0.3) * asymptote
        errors, train = (0.07 * chance * np.tanh(values / chance) for values in (errors, errors - gap))
        noise = generator.lognormal(0, 10 ** generator.uniform(-2, -1.1), size=(2, 5, 3))
        later = errors[4:] * generator.lognormal(0, [0, 0.04, 0.08])
        dev, train = errors[:5, None] * noise[0], train[:5, None] * noise[1]
        yield -1, *example(sizes[:5], dev, train, sizes[4:], later, generator)


def examples(lcdb):
    """Columns: the data set, features, the unit, growth factors, and the errors there in units."""
    generator = np.random.default_rng(0)
    count = SIMULATED_A_CURVE * len(lcdb["sizes"])
    rows = [*real_examples(lcdb, generator), *simulated_examples(count, generator), *starved_examples(count, generator)]
    return [np.array(column) for column in zip(*rows, strict=True)]


def fit(features, units, growths, errors):
    """Quantile regression. The value's misses count in points of error; the bounds' nearly alike for all curves."""
    kept = units > 1e-6
    features, units, growths, errors = (torch.tensor(a[kept]).float() for a in (features, units, growths, errors))
    importance = units[:, None] ** torch.tensor([0.25, 0.75, 0.25])
    importance /= importance.mean(0)
    generator, inputs = torch.Generator().manual_seed(0), features.shape[1]
    learned = {
        "hidden": torch.randn(inputs, HIDDEN, generator=generator) / inputs**0.5,
        "hidden_bias": torch.zeros(HIDDEN),
        "output": torch.randn(HIDDEN, network.OUTPUTS, generator=generator) * 0.02,
        "output_bias": torch.tensor([0.0, 2, -2, 0, 0, -1, 0]),
    }
    weights = {"mean": features.mean(0), "scale": features.std(0)} | learned
    optimizer = torch.optim.AdamW([tensor.requires_grad_() for tensor in learned.values()], weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(features), (BATCH,), generator=generator)
        misses = errors[rows, :, None] - network.band(weights, features[rows, None], torch).at(growths[rows, :, None])
        losses = torch.maximum(QUANTILES * misses, (QUANTILES - 1) * misses) * importance[rows, None]
        # At the largest size itself the answer is one of the inputs. It anchors the value, but says nothing of bounds.
        losses = torch.where(growths[rows, :, None] > 1, losses, losses * torch.tensor([0, 0.3, 0]))
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.detach().double().numpy().round(4) for name, tensor in weights.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    fitted = fit(*examples(load_lcdb(sys.argv[1]))[1:])
    document = {"credit": CREDIT, "weights": {name: values.tolist() for name, values in fitted.items()}}
    network.WEIGHTS_FILE.write_text(json.dumps(document, separators=(",", ":")) + "\n", encoding="utf-8")
