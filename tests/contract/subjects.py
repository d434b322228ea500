"""The callbacks under contract. A new callback passes the whole suite by being listed in `SUBJECTS`."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
from torchmetrics.classification import MulticlassAUROC

import yearning as yn
from tests.support import DEV, TRAIN, TRAIN_DEV, errors_of, true_errors


@dataclass(frozen=True)
class Subject:
    make: Callable  # a new callback, for a `Classifier` that fits TRAIN and validates on DEV
    figures: Callable  # of a callback: what it reports, as a dict of numbers
    truth: Callable  # of a module, and optionally its forward function: the same, worked out independently
    monitor: str | None = None  # a scalar that it logs as the fit goes, of which less is better
    monitored: str | None = None  # which of the figures that is
    refuses: tuple[str, ...] = ()  # the scenarios that it turns down before training
    rows: int = 0  # that the module evaluates in an epoch of a follower's fit
    evaluating_train_dev: Callable | None = None  # like `make`, if that does not


def largest_point(callback):
    """The other points have no outside truth here; `test_refits.py` has theirs. They must all have been made."""
    curve = callback.result
    assert [run.failure for run in curve.runs] == [None] * 3
    assert 0 < curve.runs[0].steps < curve.runs[1].steps < curve.runs[2].steps
    return {"train": curve.train[-1].value, "dev": curve.dev[-1].value}


def labels_as_sequences(batch):
    return batch[0], batch[1][:, None]


def as_one_token(module):
    """A classifier is a sequence model whose outputs are one token long."""
    return yn.search.Stepwise(lambda x: x, lambda tokens, x: (module(x), x), start=9, end=[])


SUBJECTS = {
    "OptimizationVerification": Subject(
        make=lambda: yn.OptimizationVerification(
            model=as_one_token, pairs=labels_as_sequences, generate={"num_beams": 2, "max_new_tokens": 1}
        ),
        figures=lambda callback: {"dev": callback.result.error.value},
        truth=lambda module, forward=None: true_errors(module, forward, dev=DEV),
    ),
    "ErrorDecomposition": Subject(
        make=lambda: yn.ErrorDecomposition(train_dev=TRAIN_DEV, optimal_error=0.05, metrics=MulticlassAUROC(3)),
        figures=lambda callback: {name: error for name, error in errors_of(callback.result).items() if name != "test"},
        truth=true_errors,
        monitor="yearning/dev/error",
        monitored="dev",
        # Each split once; and the first batches of train and train-dev again, to check that joining is harmless.
        rows=len(TRAIN) + len(TRAIN_DEV) + len(DEV) + 2 * 16,
    ),
    "ErrorAnalysis": Subject(
        make=yn.ErrorAnalysis,
        figures=lambda callback: {"dev": callback.result.error.value},
        truth=lambda module, forward=None: true_errors(module, forward, dev=DEV),
        monitor="yearning/eyeball/error",
        monitored="dev",
        rows=len(DEV),
        evaluating_train_dev=lambda: yn.ErrorAnalysis(dev=TRAIN_DEV),
    ),
    "Scorecard": Subject(
        make=lambda: yn.Scorecard(minimize="parameters", satisfice={"latency_ms": "< 1e4"}),
        figures=lambda callback: {"parameters": callback.result.score},
        truth=lambda module, forward=None: {"parameters": sum(part.numel() for part in module.parameters())},
    ),
    "LearningCurve": Subject(
        make=lambda: yn.LearningCurve(sizes=[0.25, 0.5], workers=1, metrics=MulticlassAUROC(3)),
        figures=largest_point,
        truth=lambda module, forward=None: true_errors(module, forward, train=TRAIN, dev=DEV),
        refuses=("iterable datasets",),
    ),
}

every_subject = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)
FOLLOWERS = {name: subject for name, subject in SUBJECTS.items() if subject.monitor}
every_follower = pytest.mark.parametrize("subject", FOLLOWERS.values(), ids=FOLLOWERS)
