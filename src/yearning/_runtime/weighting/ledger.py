"""Which source each training example is from, wherever the user keeps that."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from yearning._runtime.data.batches import field_of
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.fetcher import Fetcher
from yearning._runtime.data.loaders import Loaders
from yearning._runtime.data.recipe import Recipe, is_indexed
from yearning._runtime.data.split import Split
from yearning._runtime.data.tracking import bar_to_tracking
from yearning._runtime.ranks import Ranks
from yearning._runtime.weighting.lineage import Parts, aligned
from yearning._runtime.weighting.sampling import bar_in_collation, draws_of
from yearning.analysis.arrays import Array, per_example
from yearning.analysis.weighting.scheme import Labelled, Sources, Weights, as_array, named, scaled, source_name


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
        *,
        counts: Mapping[Any, int] | None = None,
        loaders: Loaders | None = None,
        weight_count: int | None = None,
    ) -> None:
        """`loaders`: the Trainer's, through which a stream is read."""
        self.loader, self._given = loader, given
        self._field = partial(_read_field, given)
        self._dataset: Any = getattr(loader, "dataset", ())
        self.length = len(self._dataset) if is_indexed(self._dataset) else 0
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
            names, places = self._found_in_dataset(weight_count)
            self.sources = Sources.of(names, places, draws_of(loader, ranks, places))
        self._places: dict[Any, int] = {name: place for place, name in enumerate(self.sources.names)}

    @property
    def of_example(self) -> Array:
        assert self.sources.of_example is not None
        return self.sources.of_example

    def is_of(self, loader: Any) -> bool:
        return loader is self.loader and (not self.length or self.length == len(self._dataset))

    def scaled(self, given: Any, name: str) -> Weights:
        if isinstance(given, Labelled) and len(given) != len(self.sources.names):
            given = as_array(given)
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
        if is_field(self._given):
            of_example = self.sources.of_example
            return None if of_example is None else aligned(of_example, dataset, is_train=is_train)
        if self._parts is None:
            return aligned(self._given_places, dataset, is_train=is_train)
        parts = self._parts.of(dataset)
        return None if parts is None else np.asarray(self._given_places[parts])

    def in_split(self, split: Split) -> Array | None:
        if is_field(self._given):
            try:
                names, places = named(split.column(self._field, "sources"))
            except ValueError:  # its batches lack the field
                return None
            return np.array([self._places.get(name, -1) for name in names])[places]
        found = self.in_dataset(split.dataset, is_train=split.name == "train") if split.has_index_ids else None
        return None if found is None else np.asarray(found[split.ids])

    def _found_in_dataset(self, weight_count: int | None) -> tuple[tuple[str, ...], Array]:
        """`sources` has a value for each example, or for each part."""
        given = None if self._given is None else per_example(self._given, "sources")
        self._parts: Parts | None = None
        if given is None or aligned(np.zeros(len(given)), self._dataset, is_train=True) is None:
            self._parts = Parts(self._dataset, weight_count if given is None else len(given))
            if given is None and not self._parts:
                return ("all",), np.zeros(self.length, int)
            if given is not None and len(given) != len(self._parts):
                parts = f", or for each of the {len(self._parts)} parts" if self._parts else ""
                raise ValueError(
                    f"`sources` has {len(given):,} values for {self.length:,} examples. Give one for each{parts}."
                )
        names, self._given_places = named(np.arange(len(self._parts or ())) if given is None else given)
        if self._parts is None:
            found = aligned(self._given_places, self._dataset, is_train=True)
        else:
            found = self._given_places[self._parts.of(self._dataset)]
        return names, np.asarray(found)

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
        if self._bar_in_collation is None and len(places) == self.length:
            return Sources.of(names, places, draws_of(self.loader, ranks, places))
        if draws_of(self.loader, ranks, np.zeros(self.length, int)) is not None:
            raise ValueError(
                "The sources can't be counted: the sampler draws only some examples, and the collate function sorts "
                "or drops them. Give `counts=`, the number of examples of each source."
            )
        return Sources(names, np.bincount(places), np.bincount(places))

    @cached_property
    def _bar_in_collation(self) -> str | None:
        return bar_in_collation(self.loader)


def _read_field(field: Any, batch: Any) -> Array:
    try:
        return per_example(field(batch) if callable(field) else field_of(batch, field), "sources")
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"`sources` is {field!r}, which can't be read from a batch: {error!r}.") from error
