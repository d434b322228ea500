"""A macro-F1 interval beside torchmetrics' `BootStrapper`, and `decompose` beside `scipy.stats.bootstrap`."""

import numpy as np
import torch
from scipy import stats
from torchmetrics.classification import MulticlassF1Score
from torchmetrics.wrappers import BootStrapper

import yearning as yn
from benchmarks.timing import medians
from yearning.analysis.confusion import CountMetric
from yearning.analysis.outcomes import Outcomes
from yearning.analysis.tasks import Task

RESAMPLES = 1_000


def macro_f1(examples, classes):
    labels = torch.randint(classes, (examples,))
    predictions = torch.where(torch.rand(examples) < 0.8, labels, torch.randint(classes, (examples,)))
    task, intervals = Task("multiclass", "answers"), {}

    def ours():
        outcomes = Outcomes.of_tensors(task, predictions, labels, np.ones(examples, bool))
        intervals["ours"] = CountMetric.matching(MulticlassF1Score(classes), task).estimate(outcomes, None).bounds

    def theirs():
        metric = BootStrapper(MulticlassF1Score(classes), RESAMPLES, quantile=torch.tensor([0.025, 0.975]))
        metric.update(predictions, labels)
        intervals["BootStrapper"] = metric.compute()["quantile"].tolist()

    report(f"macro F1, {examples:,} examples, {classes} classes", {"ours": ours, "BootStrapper": theirs}, intervals)


def gap(examples):
    train, dev = np.random.default_rng(0).random((2, examples)) < np.array([[0.05], [0.1]])
    intervals = {}

    def ours():
        intervals["ours"] = yn.decompose(train=train, dev=dev).variance_or_mismatch.bounds

    def theirs():
        def difference(train, dev, axis):
            return dev.mean(axis) - train.mean(axis)

        options = {"n_resamples": RESAMPLES, "method": "percentile", "batch": 20}
        intervals["scipy"] = stats.bootstrap((train, dev), difference, **options).confidence_interval

    report(f"decompose, {examples:,} examples a split", {"ours": ours, "scipy": theirs}, intervals)


def report(title, contenders, intervals):
    seconds = medians(contenders, rounds=3)
    print(f"{title}: {max(seconds.values()) / seconds['ours']:.0f}× faster")
    for name, (low, high) in intervals.items():
        print(f"  {name}: {seconds[name] * 1000:,.1f} ms, [{low:.4f}, {high:.4f}]")


if __name__ == "__main__":
    torch.manual_seed(0)
    macro_f1(20_000, 10)
    macro_f1(20_000, 100)
    gap(1_000)
    gap(1_000_000)
