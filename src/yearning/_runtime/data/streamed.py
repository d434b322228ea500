"""A split that can only be read from its start: an iterable dataset, or batches made in advance."""

import contextlib
import copy
import itertools
import statistics
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from yearning._runtime.data import batches
from yearning._runtime.data.batches import Batch
from yearning._runtime.data.fetcher import dataset_of
from yearning._runtime.data.recipe import Recipe
from yearning._runtime.data.reservoir import Reservoir
from yearning._runtime.data.split import CACHE_BYTES, Role, Split
from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import is_kind
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, per_example

_MOST_EXAMPLES = 20_000_000
_SAMPLED_FROM_FIRST = 100_000
_ORDER_CHECKS = 256
_PROBE_BATCHES = 4


class _Survey(NamedTuple):
    hashes: Array
    kept: list[range]  # the positions of each batch that will be evaluated
    keeps_order: bool
    is_random: bool


class StreamedSplit(Split):
    has_index_ids = False

    def __init__(
        self,
        name: str,
        role: Role,
        source: Any,
        ranks: Ranks,
        *,
        recipe: Recipe,
        batch_limit: int | None,
        sample: int | None,
        cache_bytes: int,
        is_given: bool,
    ) -> None:
        super().__init__(name, role, source, ranks)
        self.is_given = is_given
        self.dataset = dataset_of(source)
        self._recipe, self._batch_limit = recipe, batch_limit
        self._cache: dict[int, Batch] | None = None
        self._probes: list[Batch] = []
        self._workers: dict[str, Any] = {}
        self.origins = []

        surveys = ranks.gather(lambda: self._survey(sample, cache_bytes))
        # A stream that does not shard itself gives every rank the same examples, perhaps shuffled.
        if all(np.array_equal(np.sort(survey.hashes), np.sort(surveys[0].hashes)) for survey in surveys):
            surveys = surveys[:1]
        self._is_idle = ranks.rank >= len(surveys)
        self._all_hashes = np.concatenate([survey.hashes for survey in surveys])
        self.population = len(self._all_hashes)
        self._refuse_empty(self.population)
        self.is_random = any(survey.is_random for survey in surveys)
        self._has_fixed_positions = len(surveys) == 1 and surveys[0].keeps_order

        starts = np.cumsum([0, *(len(survey.hashes) for survey in surveys)])
        kept = [
            np.arange(batch.start, batch.stop) + start
            for start, survey in zip(starts, surveys, strict=False)
            for batch in survey.kept
        ]
        self.ids = np.concatenate(kept)
        self.hashes = self._all_hashes[self.ids]
        self.start = int(np.searchsorted(self.ids, starts[min(ranks.rank, len(surveys))]))
        self._batch_of = np.repeat(np.arange(len(kept)), [len(batch) for batch in kept])

    def batches(self) -> Generator[Batch]:
        if self._is_idle:
            return
        if self._cache is not None:
            yield from map(_copied, self._cache.values())
            return
        with self._reading() as stream:
            for number, batch in enumerate(stream):
                if number == 0 and self._columns and not self._starts_as_before(batch):
                    raise ValueError(
                        f"The {self.name} stream comes in another order each time, so groups and costs "
                        "can't be matched to its examples. Turn its shuffling off."
                    )
                yield batch

    def probe_batches(self) -> list[Batch]:
        return [_copied(batch) for batch in self._probes]

    def rotated_probe_batch(self) -> Batch | None:
        if not self._probes or set(batches.lengths((first := self._probes[0]).data)) != {first.rows}:
            return None
        data = batches.rebuilt(first.data, lambda leaf: batches.rotated(leaf) if batches.shape(leaf) else leaf)
        return first._replace(data=data)

    def has_changed(self) -> bool:
        if self._cache is not None:
            return False
        with self._reading() as stream:
            return not all(map(self._starts_as_before, itertools.islice(stream, 1)))

    def drop_cache(self) -> None:
        self._cache = None

    def own_groups(self) -> Array | None:
        """A sample is made of whole batches, whose examples are alike if the stream is sorted."""
        return self._batch_of if len(self.ids) < self.population else None

    def population_hashes(self) -> Array:
        return self._all_hashes

    def select(self, values: Array, option: str) -> Array:
        if not self._has_fixed_positions:
            raise ValueError(
                f"The examples of the {self.name} stream have no fixed positions, so `{option}` can't be "
                f"matched to them. Put the values in the batch, and give `{option}` as a key or a function."
            )
        return np.asarray(per_example(values, f"{option} for {self.name}", self.population)[self.ids])

    def _starts_as_before(self, batch: Batch) -> bool:
        return batches.digest(batch.data) == batches.digest(self._probes[0].data)

    def _survey(self, sample: int | None, cache_bytes: int) -> _Survey:
        self._refuse_iterators()
        try:
            with self._reading() as stream:
                next(stream, None)
        except Exception:  # it may ask for `get_worker_info()`; if not, this fails again below
            self._workers = self._recipe.workers
        share = None if sample is None else -(-sample // self._ranks.size)
        reservoir = Reservoir(rows=share, most_bytes=cache_bytes if sample is None else CACHE_BYTES)
        enough = _MOST_EXAMPLES + 1 if sample is None else max(_SAMPLED_FROM_FIRST, sample)
        parts, position = [], 0
        with self._reading() as stream:
            for batch in stream:
                parts.append(_row_hashes(batch))
                reservoir.offer(position, batch)
                if len(self._probes) < _PROBE_BATCHES:
                    self._probes.append(batch)
                if (position := position + batch.rows) >= enough:
                    break
            if sample is None and position >= enough:
                raise ValueError(
                    f"The {self.name} stream has over {_MOST_EXAMPLES:,} examples, or no end. Give a shorter one."
                )
            hashes = np.concatenate([np.empty(0, np.uint64), *parts])
            keeps_order, is_random = self._read_again(hashes, position >= enough or len(parts) == self._batch_limit)
        self._cache, self.cached_bytes = reservoir.by_position(), reservoir.bytes
        if self._cache is None:
            return _Survey(hashes, [range(position)], keeps_order, is_random)
        kept = [range(start, start + batch.rows) for start, batch in self._cache.items()]
        return _Survey(hashes, kept, keeps_order, is_random)

    def _read_again(self, first_read: Array, was_cut_short: bool) -> tuple[bool, bool]:
        """Whether the order is kept, and whether there are new examples, which augmentation makes."""
        parts, position, keeps_order = [], 0, True
        for batch in self._stream():
            if position >= (min(len(first_read), _ORDER_CHECKS) if keeps_order else len(first_read)):
                break
            parts.append(_row_hashes(batch))
            keeps_order &= np.array_equal(parts[-1], first_read[position : position + batch.rows])
            position += batch.rows
        if keeps_order:
            return True, False
        is_new = ~np.isin(np.concatenate(parts), first_read)
        dropped = self._recipe.batch_size if self._recipe.full_batches else 0
        return False, bool(is_new.all() if was_cut_short else is_new.sum() > dropped)

    def _refuse_iterators(self) -> None:
        attributes = getattr(self.dataset, "__dict__", None)
        if any(isinstance(item, Iterator) for item in (attributes or {"": self.dataset}).values()):
            raise ValueError(
                f"The {self.name} data comes from an iterator, and reading it would use it up. Give the "
                f"callback a dataset that can be read again as `{self.name}=`; a few thousand examples will do."
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Iterator[Batch]]:
        with undisturbed(self.dataset, self._recipe.collate), contextlib.closing(self._stream()) as stream:
            yield stream

    def _stream(self) -> Generator[Batch]:
        source, dataset, recipe = self.source, self.dataset, self._recipe
        if isinstance(source, DataLoader) and source.batch_sampler is None:  # its items are batches already
            source = DataLoader(
                dataset, batch_size=None, sampler=_own_sampler(source), collate_fn=source.collate_fn, **self._workers
            )
        elif isinstance(source, DataLoader) or (isinstance(source, IterableDataset) and self.is_given):
            source = DataLoader(
                dataset, recipe.batch_size, collate_fn=recipe.collate, drop_last=recipe.full_batches, **self._workers
            )
        for data in itertools.islice(source, self._batch_limit):
            if not (sizes := batches.lengths(data)):
                raise ValueError(f"A batch of {self.name} holds no tensor or list, so its size can't be told.")
            rows = statistics.mode(reversed(sizes))  # on a tie, the targets': they are least often time-major
            yield _copied(Batch(data, rows, rows))


def _copied(batch: Batch) -> Batch:
    return batch._replace(data=batches.copied(batch.data))


def _row_hashes(batch: Batch) -> Array:
    return batches.row_digests(list(batches.leaves(batch.data)), batch.rows)


def _own_sampler(loader: DataLoader[Any]) -> Any:
    """A copy of the loader's sampler, unless all that it does is order or shard the dataset."""
    is_plain = is_kind(loader.sampler, "SequentialSampler", "RandomSampler", "DistributedSampler")
    if is_plain or isinstance(loader.dataset, IterableDataset):
        return None
    return copy.deepcopy(loader.sampler, {id(loader.dataset): loader.dataset})
