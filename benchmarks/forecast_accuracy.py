"""How well `forecast` does on real curves, beside a size-weighted fit of a + b·n^c.

    python -m benchmarks.forecast_accuracy --lcdb FOLDER --deep FOLDER

docs/benchmarks.md says where the curves come from.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

import yearning as yn
from benchmarks.refit_forecaster import examples, fit, load_lcdb
from yearning.analysis.curves.forecast import Forecast
from yearning.analysis.intervals import rate_estimate

FOLDS = 10
EVERY = slice(None)
VIEWS = {  # which sizes, which runs, with train errors, with the dev size
    "5 sizes, 3 runs, train errors": (EVERY, EVERY, True, False),
    "the same, with dev_size": (EVERY, EVERY, True, True),
    "no train errors": (EVERY, EVERY, False, False),
    "1 run: the default plan": (EVERY, slice(1), True, True),
    "the largest 3 sizes": (slice(2, 5), EVERY, True, False),
    "the smallest 3 sizes, so 16× ahead": (slice(3), EVERY, True, False),
}


def power_law(sizes, errors, at):
    """Least squares weighted by size, with a >= 0, b >= 0 and c < 0. Exact, but for a fine grid of exponents."""
    exponents, weights = -np.geomspace(0.01, 2, 200)[:, None], sizes / sizes.sum()
    terms = (sizes / sizes[-1]) ** exponents
    centred = terms - (terms @ weights)[:, None]
    b = ((centred * errors) @ weights / (centred**2 @ weights)).clip(0)
    a = errors @ weights - b * (terms @ weights)
    b, a = np.where(a < 0, (terms * errors) @ weights / (terms**2 @ weights), b), a.clip(0)
    best = ((errors - a[:, None] - b[:, None] * terms) ** 2 @ weights).argmin()
    return a[best] + b[best] * (at / sizes[-1]) ** exponents[best, 0]


def report(name, forecasts, power_laws, truths):
    low, value, high = np.array([(e.low, e.value, e.high) for e in forecasts]).T
    ours, theirs = (100 * np.abs(np.array(values) - truths).mean() for values in (value, power_laws))
    covered = ((low <= truths) & (truths <= high)).mean()
    print(
        f"{name:38} {len(truths):5} forecasts  ours {ours:5.2f}  power law {theirs:5.2f}  ratio {ours / theirs:.2f}  "
        f"covered {covered:.1%}  median width {100 * np.median(high - low):.1f}"
    )


def cross_validate(lcdb):
    datasets, *columns = examples(lcdb)
    folds = np.array_split(np.random.default_rng(1).permutation(np.unique(lcdb["dataset"])), FOLDS)
    weights = {}
    for fold in folds:
        weights |= dict.fromkeys(fold, fit(*(column[~np.isin(datasets, fold)] for column in columns)))
    for name, (kept, runs, has_train, has_dev_size) in VIEWS.items():
        forecasts, power_laws = [], []
        for row, at in enumerate(4.0 * lcdb["sizes"][:, -1]):
            sizes, dev = lcdb["sizes"][row, kept], lcdb["dev_errors"][row, kept, runs]
            train = lcdb["train_errors"][row, kept, runs] if has_train else None
            measured = [
                rate_estimate(mean, lcdb["dev_size"][row]) if has_dev_size else yn.Estimate(mean)
                for mean in dev.mean(1)
            ]
            unseen = weights[lcdb["dataset"][row]]
            forecasts.append(Forecast(sizes, dev, train, measured, is_rate=True, weights=unseen).at(at))
            power_laws.append(power_law(sizes, dev.mean(1), at))
        report(name, forecasts, power_laws, lcdb["error_at_4x"])


def look_ahead(name, curves, runs=EVERY):
    """From every start of each curve, (sizes, dev errors, train errors), to 2× and 4× its largest size."""
    for doublings in (1, 2):
        cases = []
        for sizes, dev, train in curves:
            for stop in range(3, len(sizes) - doublings + 1):
                kept, at = slice(max(stop - 5, 0), stop), sizes[stop - 1 + doublings]
                seen, trained = (errors and [row[runs] for row in errors[kept]] for errors in (dev, train))
                ours = yn.forecast(sizes[kept], seen, at=at, train_errors=trained)
                theirs = power_law(np.array(sizes[kept]), np.array([np.mean(row) for row in seen]), at)
                cases.append((ours, theirs, np.mean(dev[stop - 1 + doublings])))
        report(f"{name}, {2**doublings}× ahead", *map(np.array, zip(*cases, strict=True)))


def published_curves(folder):
    for path in sorted(Path(folder).glob("*.json")):
        points = json.loads(path.read_text())
        yield [p["num_train_samples"] for p in points], [np.array(p["test_errors"]) / 100 for p in points], None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lcdb", help="the folder of curves.npz")
    parser.add_argument("--deep", help="the folder of Hoiem et al.'s four curves")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.lcdb:
        cross_validate(load_lcdb(arguments.lcdb))
    if arguments.deep:
        look_ahead("Hoiem et al.", list(published_curves(arguments.deep)))
