"""A split whose examples can be fetched by index."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from yearning._runtime.data import augmentation
from yearning._runtime.data.batches import Batch, are_alike, concatenated, copied, rotated, size_in_bytes
from yearning._runtime.data.fetcher import Fetcher, dataset_of
from yearning._runtime.data.origins import Indices, as_array, origins
from yearning._runtime.data.recipe import Recipe, is_in_dataset_order
from yearning._runtime.data.split import Role, Split
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, per_example
from yearning.analysis.splitting import Part

_CHANGE_CHECKS = 48
_PROBE_EXAMPLES = 32
_FEWEST_JOINED = 4
_MOST_HASHED_ROWS, _MOST_HASHED_BYTES = 200_000, 2**30

Strata = Callable[[Any], Array | None]  # from a dataset to a number for each example, if that can be told


class IndexedSplit(Split):
    def __init__(
        self,
        name: str,
        role: Role,
        source: Any,
        ranks: Ranks,
        *,
        recipe: Recipe,
        population: Indices,
        sample: int | None,
        strata: Strata | None,
        cache_bytes: int,
        dev: Any = None,
    ) -> None:
        """`dev`: a dataset whose transform shows how to read this one without its augmentation."""
        super().__init__(name, role, source, ranks)
        self._refuse_empty(len(population))
        self.dataset = dataset_of(source)
        self._recipe, self._population, self.population = recipe, population, len(population)
        self._indices = _sample(population, sample, strata and strata(self.dataset), shuffle=recipe.shuffle)
        self._dev = dev
        self._fetcher = Fetcher(self.dataset, self._indices, recipe)
        if dev is not None:
            self._leave_out_augmentation()
        self.origins = origins(self.dataset, population)
        self._length = len(self.dataset)
        self._checks = 0

        size = recipe.batch_size
        self._share = [
            np.arange(number * size, min((number + 1) * size, len(self._indices)))
            for number in ranks.share(-(-len(self._indices) // size))
        ]
        self._cache: list[Any] = []
        self._rows: list[int] = []  # of each batch of the share, as collated

        random_examples, random_collation, contents = zip(*ranks.gather(self._first_look), strict=True)
        self.is_random = any(random_examples)
        self.has_random_collate = any(random_collation)
        if len(set(contents)) > 1:
            raise ValueError(
                f"The ranks hold different {name} datasets, as an unseeded `random_split` or sharding by "
                "hand makes them. Split with `hold_out`, and give the callback the whole dataset."
            )

        hashes, keeps_order, counts = zip(*ranks.gather(lambda: self._survey(cache_bytes)), strict=True)
        self._is_joinable = recipe.collate is default_collate and are_alike(self._cache)
        self._hashes = np.concatenate(hashes)
        self.hashes = self._hashes[np.argsort(self._indices)]
        self.has_index_ids = all(keeps_order)
        self.start = sum(counts[: ranks.rank])
        self.ids = self._indices if self.has_index_ids else np.arange(sum(counts))

    def batches(self) -> Generator[Batch]:
        with self._fetcher.undisturbed():
            rest = self._fetcher.batches([self._filled(batch) for batch in self._share[len(self._cache) :]])
            yield from map(
                Batch, itertools.chain(map(copied, self._cache), rest), self._rows, self._kept_rows(), strict=True
            )

    def joined_batches(self, most_rows: int) -> Iterator[Batch] | None:
        count = most_rows // self._recipe.batch_size
        if min(count, len(self._share)) < _FEWEST_JOINED or self._recipe.full_batches:
            return None
        runs = [slice(start, start + count) for start in range(0, len(self._share), count)]
        if self._fetcher.row_bytes:
            parts = self._fetcher.batches([np.concatenate(self._share[run]) for run in runs])
        elif self._is_joinable and len(self._cache) == len(self._share):
            parts = (concatenated(self._cache[run]) for run in runs)
        else:
            return None
        sizes = [sum(self._rows[run]) for run in runs]
        return map(Batch, parts, sizes, sizes, strict=True)

    def probe_batches(self) -> list[Batch]:
        total, size = len(self._indices), self._recipe.batch_size
        short = self._filled(np.arange((total - 1) // size * size, total))  # the batch that models trip on
        return self._collated([*self._probe_positions(), short])

    def rotated_probe_batch(self) -> Batch | None:
        is_possible = self.has_index_ids and not self.is_random and not self.has_random_collate
        return self._collated([rotated(self._probe_positions()[0])])[0] if is_possible else None

    def single_batches(self) -> list[Any]:
        """Each is collated alone, so it has no other example's padding."""
        return [batch.data for batch in self._collated(list(self._fetcher.spread(_PROBE_EXAMPLES)[:, None]))]

    def has_changed(self) -> bool:
        if len(self.dataset) != self._length:
            return True
        self._checks += 1
        if self.left_out:  # the copy knows nothing of a transform that was replaced since
            copy, _ = augmentation.without_augmentation(self.dataset, self._dev)
            self._fetcher = Fetcher(copy, self._indices, self._recipe)
        with self._fetcher.undisturbed():
            if self.is_random:  # augmentation that was switched off is a change too
                return not self._fetcher.examples_are_random()
            positions = self._fetcher.spread(_CHANGE_CHECKS, seed=self._checks)
            return not np.array_equal(self._fetcher.hashes(positions), self._hashes[positions])

    def drop_cache(self) -> None:
        self._cache = []

    def own_groups(self) -> Array | None:
        groups = self.dataset.groups if isinstance(self.dataset, Part) else None
        return None if groups is None else self.column(groups, "groups")

    def population_hashes(self) -> Array:
        size, row_bytes = self.population, self._fetcher.row_bytes
        if row_bytes and len(self._indices) < size <= min(_MOST_HASHED_ROWS, _MOST_HASHED_BYTES // row_bytes):
            return Fetcher(self.dataset, as_array(self._population), self._recipe).hashes(np.arange(size))
        return self.hashes

    def rows_in_users_pass(self) -> list[int] | None:
        is_whole = len(self._indices) == self._length and not self._recipe.full_batches
        return self._rows if self._ranks.size == 1 and is_whole and is_in_dataset_order(self.source) else None

    def select(self, values: Array, option: str) -> Array:
        if not self.has_index_ids:
            raise ValueError(
                f"The collate function of {self.name} sorts, mixes or drops examples, so `{option}` can't be "
                f"matched to them. Put the values in the batch, and give `{option}` as a key or a function."
            )
        return np.asarray(per_example(values, f"{option} for {self.name}", self._length)[self._indices])

    def _leave_out_augmentation(self) -> None:
        with suppress(Exception):  # then the examples are read as they are, and the gaps that it distorts are withheld
            copy, left_out = augmentation.without_augmentation(self.dataset, self._dev)
            if not left_out:
                return
            clean, positions = Fetcher(copy, self._indices, self._recipe), self._fetcher.spread(augmentation.EXAMPLES)
            with self._fetcher.undisturbed():
                draws = [self._fetcher.examples(np.full(augmentation.DRAWS, position)) for position in positions]
                if augmentation.lie_among(clean.examples(positions), draws):
                    self._fetcher, self.left_out = clean, tuple(dict.fromkeys(left_out))

    def _first_look(self) -> tuple[bool, bool, tuple[int, ...]]:
        """Whether the examples are random, whether their collation is, and a sign of the content."""
        fetcher = self._fetcher
        with fetcher.undisturbed():
            fetcher.find_where_it_can_be_read()
            if fetcher.examples_are_random():
                return True, False, (self._length,)
            return False, fetcher.collation_is_random(), (self._length, *fetcher.hashes(fetcher.spread(8)))

    def _survey(self, cache_bytes: int) -> tuple[Array, bool, int]:
        """Read this rank's share once: hash the examples, count each batch's rows, and fill the cache."""
        positions = np.concatenate([np.empty(0, int), *self._share])
        if self._fetcher.row_bytes:
            self._rows = [len(self._filled(batch)) for batch in self._share]
            return self._fetcher.hashes(positions), True, len(positions)
        hashes, keeps_order = [], True
        is_caching = not self.is_random and not self.has_random_collate
        with self._fetcher.undisturbed():
            for surveyed in self._fetcher.surveyed(list(map(self._filled, self._share)), in_workers=True):
                hashes += surveyed.hashes
                keeps_order &= surveyed.keeps_order
                self._rows.append(surveyed.rows)
                needed = size_in_bytes(surveyed.data) if is_caching else 0
                if is_caching := is_caching and self.cached_bytes + needed <= cache_bytes:
                    self._cache.append(copied(surveyed.data))  # a worker's batch holds a file descriptor
                    self.cached_bytes += needed
        return np.array(hashes[: len(positions)], np.uint64), keeps_order, sum(self._kept_rows())

    def _kept_rows(self) -> list[int]:
        return list(map(min, self._rows, map(len, self._share), strict=True))

    def _filled(self, positions: Array) -> Array:
        return np.resize(positions, self._recipe.batch_size) if self._recipe.full_batches else positions

    def _probe_positions(self) -> list[Array]:
        size = self._recipe.batch_size
        spread = self._fetcher.spread(max(size, _PROBE_EXAMPLES // size * size))
        return [self._filled(spread[start : start + size]) for start in range(0, len(spread), size)]

    def _collated(self, groups: list[Array]) -> list[Batch]:
        with self._fetcher.undisturbed():
            return [Batch(copied(data), rows, rows) for data, rows, _, _ in self._fetcher.surveyed(groups)]


def _sample(population: Indices, count: int | None, strata: Array | None, *, shuffle: bool) -> Array:
    if count is None or count >= len(population):
        indices = as_array(population)
    elif strata is not None:
        indices = _evenly(as_array(population), count, strata)
    else:
        picks = np.sort(np.random.default_rng(0).choice(len(population), count, replace=False))
        indices = picks + population.start if isinstance(population, range) else population[picks]
    return np.random.default_rng(0).permutation(indices) if shuffle else indices


def _evenly(population: Array, count: int, strata: Array) -> Array:
    """Take one of each stratum in turn, so that a small one is taken whole and leaves its room to the others."""
    shuffled = np.random.default_rng(0).permutation(population)
    shuffled = shuffled[np.argsort(strata[shuffled], kind="stable")]
    turns = np.arange(len(shuffled)) - np.searchsorted(strata[shuffled], strata[shuffled])
    return np.asarray(np.sort(shuffled[np.argsort(turns, kind="stable")[:count]]))
