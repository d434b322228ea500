"""`choose_threshold` beside scikit-learn's bare curve, and `compare` beside scipy's bootstrap."""

import time
from functools import partial

import numpy as np
from scipy import stats
from sklearn.metrics import precision_recall_curve

import yearning as yn
from benchmarks.timing import medians


def thresholds():
    for rows, share in ((2_000, 0.1), (1_000_000, 0.01), (1_000_000, 0.5), (10_000_000, 0.1)):
        generator = np.random.default_rng(0)
        labels = generator.random(rows) < share
        scores = (generator.normal(size=rows) + 2 * labels).astype(np.float32)
        goals = {"F1": {}, "precision": {"min_precision": 0.6}, "cost": {"false_negative_cost": 5}}
        contenders = {name: partial(yn.choose_threshold, scores, labels, **goal) for name, goal in goals.items()}
        *ours, theirs = medians(contenders | {"peer": partial(precision_recall_curve, labels, scores)}, 5).values()
        shown = ", ".join(f"{name} {seconds / theirs:.2f}x" for name, seconds in zip(goals, ours, strict=True))
        print(f"{rows:,} scores, {share:.0%} positive: the curve takes {1000 * theirs:.1f} ms; {shown} of that")


def comparisons():
    generator = np.random.default_rng(0)
    for kind, (a, b) in {
        "mistakes": generator.random((2, 1_000_000)) < 0.1,
        "losses": generator.exponential(size=(2, 1_000_000)),
    }.items():
        ours = medians({"yearning": partial(yn.compare, a, b)}, 9)["yearning"]
        # The quickest honest way: the differences alone, percentiles, and a tenth of the default resamples.
        start, options = time.perf_counter(), {"n_resamples": 999, "method": "percentile", "batch": 20}
        stats.bootstrap((a.astype(float) - b,), np.mean, **options)
        theirs = time.perf_counter() - start
        print(f"A million {kind}: {1000 * ours:.0f} ms against {theirs:.1f} s, {theirs / ours:,.0f}x")


if __name__ == "__main__":
    thresholds()
    comparisons()
