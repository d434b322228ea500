"""Metadata as small whole numbers, and the conditions that can be put on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yearning.analysis.arrays import Array, per_example
from yearning.analysis.text import printable

MOST_COLUMNS = 200
_MOST_CATEGORIES = 5_000  # the commonest; the others are in no slice
_STEPS, _BINS = 100, 10  # numbers are searched in tenths, and a slice's bounds then settled in hundredths
_SAMPLE = 20_000
_LONGEST_NAME = 40
_MISSING = ("None", "nan", "NaT", "<NA>")


@dataclass(frozen=True, eq=False)
class Column:
    """Codes below `levels` are steps of a number in order, or categories from the commonest down.

    Attributes:
        names: of each category; or the value at which each step begins.
        bins: the code at which each bin of the search begins. Missing numbers and rare categories have code `levels`.
        spans: (conditions, 2) the first bin of each condition that is searched, and the bin after its last.
    """

    name: str
    codes: Array
    names: list[str]
    bins: Array
    spans: Array
    is_ordered: bool
    is_exact: bool = True  # each code is one value

    @property
    def levels(self) -> int:
        return len(self.names)

    def binned(self) -> Array:
        if len(self.bins) == self.levels + 1:
            return self.codes
        return np.asarray(
            (np.searchsorted(self.bins, np.arange(self.levels + 1), "right") - 1).astype(np.uint8)[self.codes]
        )

    def condition(self, number: int) -> Condition:
        start, stop = np.append(self.bins, self.levels + 1)[self.spans[number]]
        return Condition(self, int(start), int(stop))


class Condition(NamedTuple):
    column: Column
    start: int
    stop: int

    def holds(self) -> Array:
        return (self.column.codes >= self.start) & (self.column.codes < self.stop)

    def __str__(self) -> str:
        column, start, stop = self
        name, names = column.name, column.names
        if start == column.levels or not names[start]:
            return f"{name} is missing"
        if column.is_exact and stop == start + 1:
            return f"{name} = {names[start]}"
        if stop == column.levels:
            return f"{name} >= {names[start]}" if start else f"{name} is not missing"
        upper = f"{name} <= {names[stop - 1]}" if column.is_exact else f"{name} < {names[stop]}"
        return f"{names[start]} <= {upper}" if start else upper


def named_columns(table: Any, option: str) -> dict[str, Any]:
    if isinstance(table, Mapping):
        return {str(name): values for name, values in table.items()}
    names = getattr(table, "column_names", None) or getattr(table, "columns", None)
    if names is None:
        raise TypeError(f"`{option}` is a {type(table).__name__}. Give a dict of columns by name, or a DataFrame.")
    if len(set(names)) < len(names):
        raise ValueError(f"`{option}` has two columns of one name. Rename one.")
    return {str(name): table[name] for name in names}


def as_arrow(values: Any, name: str, length: int | None = None) -> Any:
    """Arrow reads None, NaN, NaT and pandas' NA alike, as missing."""
    import pyarrow

    if isinstance(values, list | tuple) and not (values and hasattr(values[0], "detach")):
        values = list(values)  # NumPy would turn the NaN among texts into a text
    elif not (hasattr(values, "isna") or isinstance(values, pyarrow.Array | pyarrow.ChunkedArray)):
        values = per_example(values, name)
    if length is not None and len(values) != length:
        raise ValueError(f"`{name}` has {len(values):,} values for {length:,} examples. Give one for each.")
    try:
        array = pyarrow.array(values, from_pandas=True)
        array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
        kind = getattr(array.type, "value_type", array.type) if pyarrow.types.is_dictionary(array.type) else array.type
    except pyarrow.ArrowException, OverflowError, TypeError:  # of mixed types, or objects
        kind = None
    if kind is None or isinstance(kind, pyarrow.BaseExtensionType):  # such as pandas' intervals and periods
        return pyarrow.array([None if str(value) in _MISSING else str(value) for value in values], pyarrow.string())
    if pyarrow.types.is_nested(kind):
        raise ValueError(f"`{name}` has several values for each example. Give each a column of its own.")
    return array


def encoded(metadata: Any, length: int, least: int) -> list[Column]:
    """`least`: the fewest examples that a slice may have."""
    given = named_columns(metadata, "metadata")
    check_width(len(given))
    columns = (
        _column(_short(name), as_arrow(values, f"metadata[{name!r}]", length), least) for name, values in given.items()
    )
    return [column for column in columns if len(column.spans)]


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"`metadata` has {columns:,} columns. Choose at most {MOST_COLUMNS}.")


def _column(name: str, array: Any, least: int) -> Column:
    from pyarrow import types

    if types.is_duration(array.type):
        seconds = array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        name, array = f"{name} in seconds", as_arrow(seconds, name)
    elif types.is_decimal(array.type):
        array = array.cast("float64")
    elif types.is_timestamp(array.type) and array.type.tz:
        from pyarrow import compute

        array = compute.local_timestamp(array)
    if any(is_a(array.type) for is_a in (types.is_integer, types.is_floating, types.is_timestamp, types.is_date)):
        return _ordered(name, array)
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = array.dictionary_encode(null_encoding="encode")
    found = array.indices.to_numpy()
    counts = np.bincount(found)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts >= least), _MOST_CATEGORIES)]
    recoded = np.full(len(counts), len(kept), np.min_scalar_type(len(kept)))
    recoded[kept] = np.arange(len(kept))
    values = array.dictionary.take(kept).to_pylist()
    names = ["" if value is None else _short(value) or '""' for value in values]
    if len(set(names)) < len(names):
        names = [name and (printable(value) or name) for name, value in zip(names, values, strict=True)]
    singles = np.arange(len(kept) if len(counts) > 1 else 0)
    return Column(name, recoded[found], names, np.arange(len(kept) + 1), np.column_stack([singles, singles + 1]), False)


def _ordered(name: str, array: Any) -> Column:
    is_missing = array.is_null().to_numpy(zero_copy_only=False)
    present = array.drop_null().to_numpy(zero_copy_only=False)
    sample = np.sort(
        present if len(present) <= _SAMPLE else present[np.random.default_rng(0).integers(len(present), size=_SAMPLE)]
    )
    distinct = np.unique(sample)
    if len(distinct) <= _STEPS < len(sample) // 2 or len(distinct) <= _BINS:
        distinct = np.unique(present)
    is_exact = len(distinct) <= (
        _BINS if present.dtype.kind == "f" and (distinct != np.floor(distinct)).any() else _STEPS
    )
    steps = distinct if is_exact else _steps(sample)
    codes = np.full(len(array), len(steps), np.uint8)
    codes[~is_missing] = np.searchsorted(steps[1:], present, "right")

    below = np.searchsorted(sample, steps) / max(len(sample), 1)
    # The outer twentieths as well, since trouble is often in a tail.
    cuts = np.searchsorted(below, np.array([0.5, *range(1, _BINS), _BINS - 0.5]) / _BINS - 0.005)
    cuts = np.arange(len(steps)) if is_exact and len(steps) <= _BINS else np.unique([0, *cuts[cuts < len(steps)]])
    bins = np.append(np.arange(len(steps)) if is_exact else cuts, len(steps))
    last = len(bins) - 1
    spans = {span for cut in np.searchsorted(bins, cuts[1:]).tolist() for span in ((0, cut), (cut, last))}
    spans |= {(start, start + 1) for start in range(last if last > 1 else 0)}
    spans |= {(start, start + 3) for start in range(1, 0 if is_exact else last - 3, 2)}
    spans |= {(0, last), (last, last + 1)} if 0 < len(present) < len(array) else set()
    names = list(np.datetime_as_string(steps, "auto")) if steps.dtype.kind == "M" else list(map(_short, steps))
    return Column(name, codes, names, bins, np.array(sorted(spans), int).reshape(-1, 2), True, is_exact)


def _steps(sample: Array) -> Array:
    """Percentiles, each rounded as far as its neighbours allow, so that a slice's description is exact and short."""
    steps = np.unique(sample[np.arange(_STEPS) * len(sample) // _STEPS])
    if len(above := sample[sample > steps[0]]):  # a value that most examples have gets a step to itself
        steps = np.union1d(steps, above[:1]) if len(above) < len(sample) * (1 - 1 / _BINS) else steps
    if steps.dtype.kind == "f":
        for place, gap in enumerate(np.diff(steps.astype(np.float64)), 1):
            if math.isfinite(gap):
                digits = -math.floor(math.log10(gap / 2))
                rounded = round(float(steps[place]), digits)
                steps[place] = rounded if rounded <= steps[place] else round(rounded - 10.0**-digits, digits)
    return np.unique(steps)


def _short(value: object) -> str:
    text, half = printable(value), _LONGEST_NAME // 2
    text = text if isinstance(value, str) else text.removesuffix(".0")
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 3]}...{text[-half:]}"
