"""`find_slices`: where does the model do worst?"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from yearning.analysis.arguments import check_count
from yearning.analysis.arrays import Array, checked_errors, per_example, refuse_misaligned
from yearning.analysis.estimate import Estimate, check_level
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.slices.columns import encoded, named_columns
from yearning.analysis.slices.evidence import Null, as_chances
from yearning.analysis.slices.result import Slice, Slices
from yearning.analysis.slices.search import FALSE_ALARMS, Found, Search, inside
from yearning.analysis.text import printable

HumanError = float | Mapping[str, float] | None


def find_slices(
    errors: Any,
    metadata: Any,
    *,
    named: Any = None,
    human_error: HumanError = None,
    groups: Any = None,
    depth: int = 2,
    min_size: int = 10,
    max_slices: int = 10,
) -> Slices:
    """Find the conjunctions of conditions on which the error is higher than chance explains.

    If the errors have nothing to do with the metadata, the chance that any slice is reported is at most 5%.

    Args:
        errors: (n,) 1 or True for each mistake, or each example's loss.
        metadata: a dict of columns, or a DataFrame. Numbers and dates are cut into ranges; anything else, and a
            missing value, is a category.
        named: slices to report in any case: a dict of (n,) masks, or of lists of indices.
        human_error: people's error everywhere, or a dict with theirs on some of the named slices.
        groups: (n,) labels of examples that fail together, such as the frames of one video.
        depth: the most conditions in a slice, from 1 to 3.
        min_size: the fewest examples in a slice.
        max_slices: the most slices to find.

    >>> night = np.arange(400) % 4 == 0
    >>> find_slices(night & (np.arange(400) % 3 == 0), {"night": night}).slices[0].description
    'night = True'
    """
    named = named_columns({} if named is None else named, "named")
    _refuse_misaligned(errors, metadata, named)
    errors = checked_errors(errors, "errors")
    groups = None if groups is None else per_example(groups, "groups", len(errors))
    masks = {name: as_mask(values, f"named[{name!r}]", len(errors)) for name, values in named.items()}
    slicer = Slicer(errors, np.ones(len(errors)), groups, is_rate=bool(((errors == 0) | (errors == 1)).all()))
    return slicer.slices(metadata, masks, human_error, depth=depth, min_size=min_size, max_slices=max_slices)


def _distinct(search: Search, null: Null, everything: Array, most: int) -> list[Found]:
    kept: list[tuple[Found, Array]] = []
    left = everything
    for found in itertools.islice(search, 3 * most):
        mask, columns = inside(found.conditions, everything), {item.column for item in found.conditions}
        # A late one may stand out only because the worse examples are gone.
        if null.p_value(mask & left) <= FALSE_ALARMS / 2:
            # Where the error rises steadily with a number, the widest range stands for those within it.
            kept = [
                old for old in kept if (old[1] & ~mask).any() or {item.column for item in old[0].conditions} != columns
            ]
            kept.append((found, mask))
        if len(kept) == most:
            break
        left = left & ~mask
    return [found for found, _ in kept]


def _refuse_misaligned(errors: Any, metadata: Any, named: dict[str, Any]) -> None:
    given = [errors, *named_columns(metadata, "metadata").values(), *named.values()]
    refuse_misaligned(*given)
    indices = [item.index for item in given if hasattr(item, "iloc")]
    for name, item in named.items():
        if indices and hasattr(item, "get_indexer") and not np.array_equal(indices[0], np.arange(len(indices[0]))):
            raise ValueError(f"`named[{name!r}]` holds index labels, but rows go by position. Give a mask.")


def as_mask(values: Any, name: str, length: int) -> Array:
    array = per_example(
        values.fillna(False).to_numpy(bool) if str(getattr(values, "dtype", "")) == "boolean" else values, name
    )
    if array.dtype == bool or (len(array) == length and np.isin(array, (0, 1)).all()):
        return per_example(array, name, length).astype(bool)
    if len(array) and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= length):
        raise ValueError(
            f"`{name}` must be True or False for each of {length:,} examples, or list some of their indices."
        )
    return np.bincount(array.astype(np.int64), minlength=length) > 0


def check_human_error(human_error: HumanError, names: Any, *, is_rate: bool) -> None:
    for name, level in human_error.items() if isinstance(human_error, Mapping) else [(None, human_error)]:
        if name is not None and name not in names:
            raise ValueError(f"`human_error` has {name!r}, but the named slices are {list(names)}.")
        check_level(level, "human_error", is_rate=is_rate)


@dataclass(frozen=True, eq=False)
class Slicer:
    """A slice's error is the sum of its `totals` over the sum of its `sizes`, which are all positive."""

    totals: Array
    sizes: Array
    groups: Array | None
    is_rate: bool
    ids: Array | None = None  # to report in place of the examples' positions

    def slices(
        self,
        metadata: Any,
        masks: Mapping[str, Array],
        human_error: HumanError,
        *,
        depth: int = 2,
        min_size: int = 10,
        max_slices: int = 10,
    ) -> Slices:
        if depth not in (1, 2, 3):
            raise ValueError(f"`depth` is {depth!r}. Give 1, 2 or 3.")
        check_count(min_size, "min_size")
        check_count(max_slices, "max_slices")
        check_human_error(human_error, masks, is_rate=self.is_rate)
        levels = human_error if isinstance(human_error, Mapping) else dict.fromkeys([*masks, ""], human_error)
        chances = as_chances(self.totals / self.sizes)
        columns = encoded(metadata, len(chances), min_size)
        null, named, everything = Null(chances, self.groups), {}, np.ones(len(chances), bool)
        found = _distinct(Search(columns, chances, self.groups, depth, min_size), null, everything, max_slices)
        for name, mask in masks.items():
            is_worse = null.p_value(mask) <= FALSE_ALARMS / 2 / len(masks)
            error, gain = self._error(mask), self._gain(mask, ~mask, 1)
            named[name] = Slice(
                printable(name), self._indices(mask), error, gain, is_worse, self.is_rate, levels.get(name)
            )
        whole, names = self._error(everything), tuple(column.name for column in columns)
        return Slices(self._ranked(found, levels.get("")), named, whole, len(chances), names, self.is_rate)

    def _ranked(self, found: list[Found], human_error: float | None) -> tuple[Slice, ...]:
        rest = np.ones(len(self.totals), bool)
        masks = [inside(conditions, rest) for conditions, _ in found]
        own = []
        for mask in masks:
            own.append(mask & rest)
            rest = rest & ~mask
        slices = []
        for (conditions, among), mask, part in zip(found, masks, own, strict=True):
            description, indices = " and ".join(map(str, conditions)), self._indices(mask)
            error, gain = self._error(mask, among), self._gain(part, rest, among)
            slices.append(Slice(description, indices, error, gain, True, self.is_rate, human_error))
        return tuple(sorted(slices, key=lambda item: -item.gain.value))

    def _indices(self, mask: Array) -> Array:
        return np.flatnonzero(mask) if self.ids is None else np.sort(self.ids[mask])

    def _error(self, mask: Array, among: float = 1) -> Estimate:
        if not mask.any():
            return Estimate(np.nan)
        groups = None if self.groups is None else self.groups[mask]
        if groups is not None and (groups == groups[0]).all():  # the slice is that group, not one of many like it
            groups = None
        return mean_estimate(self.totals[mask], self.sizes[mask], groups=groups, is_rate=self.is_rate, among=among)

    def _gain(self, part: Array, rest: Array, among: float) -> Estimate:
        if not (part.any() and rest.any()):
            return Estimate(0.0)
        gap, share = self._error(part, among) - self._error(rest), self.sizes[part].sum() / self.sizes.sum()
        return Estimate(*(float(number * share) for number in (gap.value, *gap.bounds)))
