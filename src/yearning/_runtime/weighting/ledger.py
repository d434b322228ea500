"""Which source each training example is from, wherever the user keeps that."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler, default_collate

from yearning._runtime.data.batches import field_of
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.fetcher import Fetcher
from yearning._runtime.data.loaders import Loaders
from yearning._runtime.data.origins import as_array, through
from yearning._runtime.data.recipe import Recipe, is_indexed, population
from yearning._runtime.data.split import Split
from yearning._runtime.data.tracking import bar_to_tracking
from yearning._runtime.lightning_private import users_sampler
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, per_example, to_numpy
from yearning.analysis.weighting.scheme import Sources, Weights, named, scaled, source_name

_ORDER_CHECKS = 8


def is_field(sources: Any) -> bool:
    return isinstance(sources, str | int) or callable(sources)


class Ledger:
    """Of one training loader. Creating it may communicate, so every rank must do so."""

    sources: Sources

    def __init__(
        self,
        loader: Any,
        ranks: Ranks,
        given: Any,
        counts: Mapping[Any, int] | None = None,
        loaders: Loaders | None = None,
    ) -> None:
        """`loaders`: the Trainer's, through which a stream is read."""
        self.loader, self._given = loader, given
        self._field = partial(_read_field, given)
        self._dataset: Any = getattr(loader, "dataset", ())
        self.length = len(self._dataset) if is_indexed(self._dataset) else 0
        self._names_and_places = None if given is None or is_field(given) else named(per_example(given, "sources"))
        self._parts = next((len(item.datasets) for item, _ in _lineage(self._dataset) if _is_concat(item)), 0)
        if counts is not None:
            sizes = np.array(list(counts.values()), float)
            self.sources = Sources(tuple(map(source_name, counts)), sizes, sizes)
        elif is_field(given) and not is_indexed(loader):
            assert loaders
            stream = Catalog(loaders, ranks, most_batches=0).train(None, None)  # in a catalog of its own, to be let go
            names, places = named(stream.column(self._field, "sources"))
            self.sources = Sources(names, np.bincount(places), np.bincount(places))
        elif is_field(given):
            self.sources = self._read(ranks)
        else:
            self._refuse_untracked()
            self.sources = Sources.of(*self._found_in_dataset(), self._draws(ranks))
        self._places: dict[Any, int] = {name: place for place, name in enumerate(self.sources.names)}

    @property
    def of_example(self) -> Array:
        assert self.sources.of_example is not None
        return self.sources.of_example

    def is_of(self, loader: Any) -> bool:
        return loader is self.loader and (not self.length or self.length == len(self._dataset))

    def scaled(self, given: Any, name: str) -> Weights:
        is_by_example = isinstance(given, np.ndarray) and len(given) != len(self.sources.names)
        if is_by_example and (found := aligned(given, self._dataset, is_train=True)) is not None:
            self._refuse_untracked()
            given = found
        return scaled(given, self.sources, name)

    def _refuse_untracked(self) -> None:
        """For weights that are looked up by an example's index."""
        if bar := bar_to_tracking(self.loader) or self._bar_in_collation:
            raise ValueError(
                f"LossWeighting can't tell which examples a batch holds: {bar}. Put each example's source in the "
                "batch, and name that field with `sources=`."
            )

    def in_batch(self, batch: Any) -> list[int]:
        """The source of each row, from the batch's field."""
        values, places = self._field(batch).tolist(), self._places
        for value in set(values) - places.keys():
            if (name := source_name(value)) not in places:
                raise ValueError(f"A batch holds the source {name!r}, but the sources are {self.sources.listed()}.")
            places[value] = places[name]
        return [places[value] for value in values]

    def in_dataset(self, dataset: Any, *, is_train: bool) -> Array | None:
        """The source of each example of another dataset, such as train-dev, if that can be told without reading it."""
        if len(self.sources.names) == 1:
            return np.zeros(len(dataset), int)
        if self._names_and_places is not None:
            return aligned(self._names_and_places[1], dataset, is_train=is_train)
        if self._given is not None:
            of_example = self.sources.of_example
            return None if of_example is None else aligned(of_example, dataset, is_train=is_train)
        for item, rows in _lineage(dataset):
            if _is_concat(item) and len(item.datasets) == self._parts:
                return np.asarray(np.searchsorted(item.cumulative_sizes, rows, side="right"))
        return None

    def in_split(self, split: Split) -> Array | None:
        if is_field(self._given):
            try:
                names, places = named(split.column(self._field, "sources"))
            except ValueError:  # its batches lack the field
                return None
            return np.array([self._places.get(name, -1) for name in names])[places]
        found = self.in_dataset(split.dataset, is_train=split.name == "train") if split.has_index_ids else None
        return None if found is None else np.asarray(found[split.ids])

    def _found_in_dataset(self) -> tuple[tuple[str, ...], Array]:
        if self._names_and_places is not None:
            names, places = self._names_and_places
            if (found := aligned(places, self._dataset, is_train=True)) is None:
                raise ValueError(
                    f"`sources` has {len(places):,} values for {self.length:,} examples. Give one for each."
                )
            return names, found
        for item, rows in _lineage(self._dataset):
            if _is_concat(item):
                return tuple(map(str, range(self._parts))), np.searchsorted(item.cumulative_sizes, rows, side="right")
        return ("all",), np.zeros(len(self._dataset), int)

    def _draws(self, ranks: Ranks) -> Array | None:
        drawn = population(self.loader, ranks, None)
        sampler = users_sampler(self.loader.sampler)
        sampler = getattr(sampler, "imitated", sampler)
        is_weighted = isinstance(sampler, WeightedRandomSampler) and sampler.replacement
        if len(drawn) == self.length and not is_weighted:
            return None
        draws = np.zeros(len(self._dataset))
        draws[as_array(drawn)] = to_numpy(sampler.weights)[as_array(drawn)] if is_weighted else 1
        return draws

    def _read(self, ranks: Ranks) -> Sources:
        """One pass over the dataset, shared between the ranks."""
        recipe, everything = Recipe.of(self.loader), np.arange(len(self._dataset))
        fetcher = Fetcher(self._dataset, everything, recipe)
        size = recipe.batch_size if not fetcher.row_bytes else max(2**22 // fetcher.row_bytes, 1)
        groups = np.split(everything, range(size, len(everything), size))

        def read() -> list[Array]:
            with fetcher.undisturbed():
                return list(map(self._field, fetcher.batches([groups[n] for n in ranks.share(len(groups))])))

        names, places = named(np.concatenate([part for share in ranks.gather(read) for part in share]))
        draws = self._draws(ranks)
        if self._bar_in_collation is None and len(places) == self.length:
            return Sources.of(names, places, draws)
        if draws is not None:
            raise ValueError(
                "The sources can't be counted: the sampler draws only some examples, and the collate function sorts "
                "or drops them. Give `counts=`, the number of examples of each source."
            )
        return Sources(names, np.bincount(places), np.bincount(places))

    @cached_property
    def _bar_in_collation(self) -> str | None:
        recipe = Recipe.of(self.loader)
        fetcher = Fetcher(self._dataset, np.arange(len(self._dataset)), recipe)
        if recipe.collate is default_collate:
            return None
        with fetcher.undisturbed():
            fetcher.find_where_it_can_be_read()
            groups = [fetcher.spread(recipe.batch_size, seed) for seed in range(_ORDER_CHECKS)]
            keeps_order = all(surveyed.keeps_order for surveyed in fetcher.surveyed(groups))
        return None if keeps_order else "the collate function sorts, mixes or drops examples"


def aligned(values: Array, dataset: Any, *, is_train: bool) -> Array | None:
    """`values` for the examples of a dataset, if they were given for it, or for one that it was split from."""
    for item, rows in _lineage(dataset):
        if len(item) == len(values) and (is_train or item is not dataset):
            return np.asarray(values[rows])
    return None


def _read_field(field: Any, batch: Any) -> Array:
    try:
        return per_example(field(batch) if callable(field) else field_of(batch, field), "sources")
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"`sources` is {field!r}, which can't be read from a batch: {error!r}.") from error


def _lineage(dataset: Any) -> Iterator[tuple[Any, Array]]:
    """The dataset and those that it is a subset of, each with the rows that its examples have there."""
    if is_indexed(dataset) and not isinstance(dataset, DataLoader):
        rows = np.arange(len(dataset))
        yield dataset, rows
        while isinstance(dataset, Subset):
            dataset, rows = dataset.dataset, through(dataset, rows)
            yield dataset, rows


def _is_concat(dataset: Any) -> bool:
    return isinstance(dataset, ConcatDataset)
