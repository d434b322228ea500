"""From the weights that a user gives to weights of mean 1 over the training set."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from yearning.analysis.arrays import Array, per_example, to_numpy
from yearning.analysis.text import printable

_MOST_LISTED, _MOST_LABELS = 8, 100_000


@dataclass(frozen=True, eq=False)
class Sources:
    """The sources of a training set.

    Attributes:
        examples: (sources,) how many of each are trained on.
        draws: (sources,) the same, but counting an example as often as the sampler draws it, on average.
        of_example: (dataset,) the source of each example. None for a stream.
        draws_of_example: (dataset,) 0 for an example that is never drawn. None if all are drawn alike.
    """

    names: tuple[str, ...]
    examples: Array
    draws: Array
    of_example: Array | None = None
    draws_of_example: Array | None = None

    @staticmethod
    def of(names: tuple[str, ...], of_example: Array, draws_of_example: Array | None = None) -> Sources:
        drawn = of_example if draws_of_example is None else of_example[draws_of_example > 0]
        draws = np.bincount(of_example, draws_of_example, len(names))
        return Sources(names, np.bincount(drawn, minlength=len(names)), draws, of_example, draws_of_example)

    @property
    def are_numbered(self) -> bool:
        return all(name.lstrip("-").isdigit() for name in self.names)

    def listed(self) -> str:
        return ", ".join(self.names[:_MOST_LISTED]) + (", ..." if self.names[_MOST_LISTED:] else "")


@dataclass(frozen=True, eq=False)
class Weights:
    """`values` has a weight for each source, or for each example of the dataset. Over the draws its mean is 1."""

    values: Array
    is_by_example: bool
    shares: Array  # of the total weight, for each source
    effective_sample_size: float
    are_equal: bool


class Labelled(dict[str, float]):
    """A pandas Series. Its labels are sources if there are as many, and otherwise its values are for examples."""


def as_array(weights: Any) -> Array:
    return np.asarray(list(weights.values()) if isinstance(weights, Labelled) else weights)


def source_name(value: Any) -> str:
    """One name for 1, 1.0, True and "1"."""
    is_whole = isinstance(value, Real | np.bool_) and float(value).is_integer()
    return str(int(value)) if is_whole else printable(value)


def named(values: Array) -> tuple[tuple[str, ...], Array]:
    """The names of the distinct values in sorted order, and each value's place among them."""
    if values.dtype == object:
        values = np.array(list(map(source_name, values)))
    if values.dtype.kind == "f" and not (values == np.round(values)).all():
        raise ValueError(
            f"`sources` holds {values[values != np.round(values)][0]:g}. Sources are whole numbers or names. "
            "Give weights for each example as `weights`."
        )
    distinct, places = np.unique(values, return_inverse=True)
    return tuple(map(source_name, distinct.tolist())), places


def checked(weights: Any, name: str = "weights") -> Any:
    """What can be checked without the data. Returns "balanced", a dict by source name, or an array."""
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f"`{name}` is {weights!r}. Give 'balanced', or a weight for each source or example.")
        return weights
    if getattr(weights, "verdict", None) == "too_little_overlap":
        raise ValueError(
            "These importance weights can't make the training set stand in for dev: the two overlap too little. "
            "Collect or synthesize data like dev. To use them all the same, give their `.weights`."
        )
    if (
        is_series := hasattr(weights, "iloc")
        and weights.ndim == 1
        and len(weights) <= _MOST_LABELS
        and weights.index.is_unique
    ):
        weights = weights.to_dict()
    keys = [source_name(key) for key in weights] if isinstance(weights, Mapping) else None
    values = to_numpy(list(weights.values()) if keys is not None else weights)
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise TypeError(f"`{name}` is {weights!r:.60}. Give numbers: one for each source, or for each example.")
    values = per_example(values, name).astype(np.float64)
    if (is_bad := ~(np.isfinite(values) & (values >= 0))).any():
        place = int(is_bad.argmax())
        item = f"{name}[{keys[place]!r}]" if keys else f"{name}[{place}]"
        raise ValueError(f"`{item}` is {values[place]:g}. Weights must be finite and not negative.")
    if not values.any():
        raise ValueError(f"`{name}` has no weight above zero, so nothing would be learned. Make one positive.")
    return values if keys is None else (Labelled if is_series else dict)(zip(keys, values.tolist(), strict=True))


def scaled(weights: Any, sources: Sources, name: str = "weights") -> Weights:
    """`weights` has been `checked`."""
    values = _in_order(weights, sources, name)
    is_by_example = len(values) != len(sources.names)
    draws, of_value, examples = sources.draws, np.arange(len(values)), sources.examples
    if is_by_example:
        assert sources.of_example is not None
        draws = np.ones(len(values)) if sources.draws_of_example is None else sources.draws_of_example
        of_value, examples = sources.of_example, draws > 0
    if not (largest := values[draws > 0].max()):
        raise ValueError(f"`{name}` is zero for every example that is trained on. Make one of them positive.")
    values = values / largest  # so that equal weights become exactly 1
    values = values / ((values * draws).sum() / draws.sum())
    totals = values * draws
    return Weights(
        values,
        is_by_example,
        shares=np.bincount(of_value, totals, len(sources.names)) / totals.sum(),
        effective_sample_size=float(totals.sum() ** 2 / (totals**2 / np.maximum(examples, 1)).sum()),
        are_equal=bool((values[draws > 0] == 1).all()),
    )


def _in_order(weights: Any, sources: Sources, name: str) -> Array:
    count = len(sources.names)
    if isinstance(weights, str):
        if count == 1:
            raise ValueError(
                "There is only one source, so nothing to balance. Train on a `ConcatDataset` of the sources, or "
                "give `sources=`: a source for each example, or the batch field that holds it."
            )
        return np.divide(1, sources.draws, out=np.zeros(count), where=sources.draws > 0)
    if isinstance(weights, Mapping):
        if unknown := [key for key in weights if key not in sources.names]:
            raise ValueError(f"`{name}` names the source {unknown[0]!r}, but the sources are {sources.listed()}.")
        if missing := [
            key for key, some in zip(sources.names, sources.examples, strict=True) if some and key not in weights
        ]:
            raise ValueError(f"`{name}` has no weight for the source {missing[0]!r}. Give every source one.")
        return np.array([weights.get(key, 0.0) for key in sources.names])
    examples = None if sources.of_example is None else len(sources.of_example)
    if len(weights) not in (count, examples):
        each_example = "" if examples is None else f", or for each of the {examples:,} examples"
        hint = " Train on a `ConcatDataset` of the sources, or give `sources=`." if count == 1 else ""
        raise ValueError(
            f"`{name}` has {len(weights):,} values. Give one for each of the {count:,} sources "
            f"({sources.listed()}){each_example}.{hint}"
        )
    if len(weights) == count > 1 and not sources.are_numbered:
        raise ValueError(f"The sources have names ({sources.listed()}), so give `{name}` as a dict by name.")
    return np.asarray(weights)
