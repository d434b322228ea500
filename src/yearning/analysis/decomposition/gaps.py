"""The gaps: how each is measured, and what helps it."""

from collections.abc import Container
from typing import NamedTuple


class Gap(NamedTuple):
    lower: str | None  # the gap is the error on `upper` minus the error on `lower`
    upper: str
    title: str
    helps: str
    wont_help: str


_FITS_BETTER = (
    "a bigger model, longer or better optimization, better features, less regularization, another architecture"
)

GAPS = {
    "avoidable_bias": Gap("optimal", "train", "avoidable bias", _FITS_BETTER, "more data"),
    "bias": Gap(None, "train", "bias", _FITS_BETTER, "more data"),
    "variance": Gap(
        "train",
        "train_dev",
        "variance",
        "more data, regularization, early stopping, fewer features; a smaller model as a last resort",
        "training longer",
    ),
    "data_mismatch": Gap(
        "train_dev",
        "dev",
        "data mismatch",
        "finding out how dev differs, then collecting, weighting or synthesizing data like it",
        "more of the same training data",
    ),
    "variance_or_mismatch": Gap(
        "train",
        "dev",
        "variance or mismatch",
        "more data or regularization if it is variance; data like dev if it is mismatch",
        "training longer",
    ),
    "overfit_to_dev": Gap(
        "dev",
        "test",
        "overfit to dev",
        "a larger or fresh dev set, drawn like test",
        "more tuning on dev",
    ),
}

SPLIT_TITLES = {
    "optimal": "optimal",
    "train": "train",
    "train_dev": "train-dev",
    "dev": "dev",
    "test": "test",
}


def measurable(errors: Container[str]) -> list[str]:
    """The gaps that the given errors allow, from train towards test."""
    return [
        "avoidable_bias" if "optimal" in errors else "bias",
        *(["variance", "data_mismatch"] if "train_dev" in errors else ["variance_or_mismatch"]),
        *(["overfit_to_dev"] if "test" in errors else []),
    ]
