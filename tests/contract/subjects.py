"""The callbacks under contract. A new callback passes the whole suite by being listed in `SUBJECTS`."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
from torchmetrics.classification import MulticlassAUROC

import yearning as yn
from tests.support import TRAIN_DEV, errors_of, true_errors


@dataclass(frozen=True)
class Subject:
    make: Callable  # a new callback, for a `Classifier` that fits TRAIN and validates on DEV
    figures: Callable  # of a callback: what it reports, as a dict of numbers
    truth: Callable  # of a module, and optionally its forward function: the same, worked out independently
    monitor: str  # a scalar that it logs, of which less is better
    monitored: str  # which of the figures that is


SUBJECTS = {
    "ErrorDecomposition": Subject(
        make=lambda: yn.ErrorDecomposition(train_dev=TRAIN_DEV, optimal_error=0.05, metrics=MulticlassAUROC(3)),
        figures=lambda callback: {name: error for name, error in errors_of(callback.result).items() if name != "test"},
        truth=true_errors,
        monitor="yearning/dev/error",
        monitored="dev",
    ),
}

every_subject = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)
