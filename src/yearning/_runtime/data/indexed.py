"""A split whose examples can be fetched by index."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from yearning._runtime.data.batches import (
    Batch,
    are_alike,
    concatenated,
    copied,
    digest,
    rotated,
    row_digests,
    size_in_bytes,
)
from yearning._runtime.data.collation import Surveyor
from yearning._runtime.data.origins import Indices, as_array, backing_tensors, origins
from yearning._runtime.data.recipe import Recipe, is_in_dataset_order
from yearning._runtime.data.split import Split
from yearning._runtime.isolation import undisturbed
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, per_example
from yearning.analysis.splitting import Part

_RANDOMNESS_CHECKS = 128  # finds a transform that fires on 3% of examples 999 times in 1,000
_COLLATE_CHECKS = 8
_CHANGE_CHECKS = 4
_PROBE_EXAMPLES = 32
_FEWEST_JOINED = 4
_MOST_HASHED_ROWS, _MOST_HASHED_BYTES = 200_000, 2**30
_CHUNK_BYTES = 2**22


class IndexedSplit(Split):
    def __init__(
        self,
        name: str,
        source: Any,
        ranks: Ranks,
        *,
        recipe: Recipe,
        population: Indices,
        sample: int | None,
        cache_bytes: int,
    ) -> None:
        super().__init__(name, source, ranks)
        self._refuse_empty(len(population))
        self._dataset: Any = source.dataset if isinstance(source, DataLoader) else source
        self._recipe, self._population, self.population = recipe, population, len(population)
        self._indices = _sample(population, sample)
        self.origins = origins(self._dataset, population)
        is_default = recipe.collate is default_collate
        self._tensors = backing_tensors(self._dataset, self._indices) if is_default else None
        self._share = ranks.share(-(-len(self._indices) // recipe.batch_size))
        self._cache: list[Any] = []
        self._rows: list[int] = []

        looks = ranks.gather(self._first_look)
        self.is_random = any(is_random for is_random, _, _ in looks)
        self.has_random_collate = not self.is_random and any(is_random for _, is_random, _ in looks)
        self._spot_check = looks[0][2]
        if len({(size, None if self.is_random else content) for _, _, (size, content) in looks}) > 1:
            raise ValueError(
                f"The ranks hold different {name} datasets, as an unseeded `random_split` or sharding by "
                "hand makes them. Split with `hold_out`, and give the callback the whole dataset."
            )

        surveys = ranks.gather(lambda: self._survey(cache_bytes))
        self._is_joinable = is_default and are_alike(self._cache)
        self.hashes = np.concatenate([hashes for hashes, _, _ in surveys])
        self.has_index_ids = all(keeps_order for _, keeps_order, _ in surveys)
        counts = [count for _, _, count in surveys]
        self.start = sum(counts[: ranks.rank])
        self.ids = self._indices if self.has_index_ids else np.arange(sum(counts))

    def batches(self) -> Generator[Batch, None, None]:
        rest = self._share[len(self._cache) :]
        with undisturbed(*([self._dataset, self._recipe.collate] if rest and not self._tensors else [])):
            loaded = itertools.chain(map(copied, self._cache), self._load(rest, self._recipe.collate))
            yield from map(Batch, loaded, self._rows, self._kept_rows())

    def joined_batches(self, most_rows: int) -> Iterator[Batch] | None:
        count, size = most_rows // self._recipe.batch_size, self._recipe.batch_size
        if min(count, len(self._share)) < _FEWEST_JOINED or self._recipe.full_batches:
            return None
        starts = range(0, len(self._share), count)
        if self._tensors:
            tensors, rows = self._tensors[0], self._tensors[1][self._share.start * size : self._share.stop * size]
            parts: Iterator[Any] = (_take(tensors, rows[start * size : (start + count) * size]) for start in starts)
        elif self._is_joinable and len(self._cache) == len(self._share):
            parts = (concatenated(self._cache[start : start + count]) for start in starts)
        else:
            return None
        sizes = [sum(self._rows[start : start + count]) for start in starts]
        return map(Batch, parts, sizes, sizes)

    def probe_batches(self) -> list[Batch]:
        short = self._positions((len(self._indices) - 1) // self._recipe.batch_size)  # models trip on it
        return [self._probe_batch(positions) for positions in (*self._probe_positions(), short)]

    def rotated_probe_batch(self) -> Batch | None:
        is_possible = self.has_index_ids and not self.is_random and not self.has_random_collate
        return self._probe_batch(rotated(self._probe_positions()[0])) if is_possible else None

    def has_changed(self) -> bool:
        with undisturbed(self._dataset):
            if len(self._dataset) != self._spot_check[0]:
                return True
            # Augmentation that was switched off counts as a change too.
            return not self._reads_differ() if self.is_random else self._spot() != self._spot_check

    def drop_cache(self) -> None:
        self._cache = []

    def own_groups(self) -> Array | None:
        groups = self._dataset.groups if isinstance(self._dataset, Part) else None
        return None if groups is None else self.column(groups, "groups")

    def population_hashes(self) -> Array:
        if self._tensors and len(self._indices) < self.population <= _MOST_HASHED_ROWS:
            whole = backing_tensors(self._dataset, as_array(self._population))
            if whole and self.population * _row_bytes(whole[0]) <= _MOST_HASHED_BYTES:
                return _hash_rows(*whole)
        return self.hashes

    def rows_in_users_pass(self) -> list[int] | None:
        is_whole = len(self._indices) == len(self._dataset) and not self._recipe.full_batches
        return self._rows if self._ranks.size == 1 and is_whole and is_in_dataset_order(self.source) else None

    def _select(self, values: Array, option: str) -> Array:
        if not self.has_index_ids:
            raise ValueError(
                f"The collate function of {self.name} sorts, mixes or drops examples, so `{option}` can't be "
                f"matched to them. Put the values in the batch, and give `{option}` as a key or a function."
            )
        return np.asarray(per_example(values, f"{option} for {self.name}", len(self._dataset))[self._indices])

    def _first_look(self) -> tuple[bool, bool, tuple[int, int]]:
        """Whether the examples are random, whether their collation is, and a spot check of the content."""
        with undisturbed(self._dataset, self._recipe.collate):
            if self._tensors:
                return False, False, self._spot()
            collate, positions = self._recipe.collate, self._spread(self._recipe.batch_size)
            repeats = 0 if collate is default_collate else _COLLATE_CHECKS
            collations = {digest(collate(self._fetch(positions))) for _ in range(repeats)}
            return self._reads_differ(), len(collations) > 1, self._spot()

    def _reads_differ(self) -> bool:
        positions = np.resize(self._spread(_RANDOMNESS_CHECKS), (_RANDOMNESS_CHECKS, 1))
        return any(digest(self._fetch(position)) != digest(self._fetch(position)) for position in positions)

    def _spot(self) -> tuple[int, int]:
        return len(self._dataset), digest(self._fetch(self._spread(_CHANGE_CHECKS)))

    def _survey(self, cache_bytes: int) -> tuple[Array, bool, int]:
        """Read this rank's share once: hash the examples, count each batch's rows, and fill the cache."""
        size = self._recipe.batch_size
        mine = slice(self._share.start * size, self._share.stop * size)
        expected = len(self._indices[mine])
        if self._tensors:
            self._rows = [len(self._positions(number)) for number in self._share]
            return _hash_rows(self._tensors[0], self._tensors[1][mine]), True, expected
        hashes, keeps_order = [], True
        is_caching = not self.is_random and not self.has_random_collate
        with undisturbed(self._dataset, self._recipe.collate):
            for surveyed in self._load(self._share, Surveyor(self._recipe.collate)):
                hashes += surveyed.hashes
                keeps_order &= surveyed.keeps_order
                self._rows.append(surveyed.rows)
                needed = size_in_bytes(surveyed.data) if is_caching else 0
                if is_caching := is_caching and self.cached_bytes + needed <= cache_bytes:
                    self._cache.append(copied(surveyed.data))  # a worker's batch holds a file descriptor
                    self.cached_bytes += needed
        return np.array(hashes[:expected], np.uint64), keeps_order, sum(self._kept_rows())

    def _kept_rows(self) -> list[int]:
        total, size = len(self._indices), self._recipe.batch_size
        return [min(rows, total - number * size) for number, rows in zip(self._share, self._rows, strict=True)]

    def _load(self, numbers: range, collate: Callable[[list[Any]], Any]) -> Iterable[Any]:
        if self._tensors:
            tensors, rows = self._tensors
            return (_take(tensors, rows[self._positions(number)]) for number in numbers)
        if not numbers:
            return ()
        batches = [self._indices[self._positions(number)].tolist() for number in numbers]
        return DataLoader(self._dataset, batch_sampler=batches, collate_fn=collate, **self._recipe.workers)

    def _positions(self, number: int) -> Array:
        size = self._recipe.batch_size
        return self._filled(np.arange(number * size, min((number + 1) * size, len(self._indices))))

    def _filled(self, positions: Array) -> Array:
        return np.resize(positions, self._recipe.batch_size) if self._recipe.full_batches else positions

    def _spread(self, count: int) -> Array:
        """Positions from all over the split, which may be sorted by label or have a period."""
        total = len(self._indices)
        return np.random.default_rng(0).choice(total, min(count, total), replace=False)

    def _fetch(self, positions: Array) -> list[Any]:
        indices = self._indices[positions].tolist()
        fetch_many = getattr(self._dataset, "__getitems__", None)
        return list(fetch_many(indices)) if fetch_many else [self._dataset[index] for index in indices]

    def _probe_positions(self) -> list[Array]:
        size = self._recipe.batch_size
        spread = self._spread(max(size, _PROBE_EXAMPLES // size * size))
        return [self._filled(spread[start : start + size]) for start in range(0, len(spread), size)]

    def _probe_batch(self, positions: Array) -> Batch:
        with undisturbed(self._dataset, self._recipe.collate):
            surveyed = Surveyor(self._recipe.collate)(self._fetch(positions))
            return Batch(copied(surveyed.data), surveyed.rows, surveyed.rows)


def _sample(population: Indices, count: int | None) -> Array:
    if count is None or count >= len(population):
        return as_array(population)
    picks = np.sort(np.random.default_rng(0).choice(len(population), count, replace=False))
    return np.asarray(picks + population.start if isinstance(population, range) else population[picks])


def _row_bytes(tensors: tuple[torch.Tensor, ...]) -> int:
    return max(sum(tensor[0].nbytes for tensor in tensors), 1)


def _take(tensors: tuple[torch.Tensor, ...], rows: Array) -> list[torch.Tensor]:
    """What the default collate function makes of these rows of a `TensorDataset`."""
    picks = torch.from_numpy(rows)
    return [tensor.index_select(0, picks.to(tensor.device)) for tensor in tensors]


def _hash_rows(tensors: tuple[torch.Tensor, ...], rows: Array) -> Array:
    step = max(_CHUNK_BYTES // _row_bytes(tensors), 1)
    chunks = (rows[start : start + step] for start in range(0, len(rows), step))
    return np.concatenate([np.empty(0, np.uint64), *(row_digests(_take(tensors, part), len(part)) for part in chunks)])
