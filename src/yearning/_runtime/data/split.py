"""What evaluation needs from a split, however its examples are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_128_hexdigest

from yearning._runtime.data.batches import Batch, field_of, taken
from yearning._runtime.data.origins import Origins, count_shared
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, per_example

CACHE_BYTES = 256 * 2**20  # on each rank, for all the splits of a Trainer together

Role = Literal["train", "dev", "test"]  # what a split is drawn like; train-dev is like train

# A value for each example: an array as long as the dataset, a key into the batch, or a function of it.
Column = Any


class Split(ABC):
    """A fixed sequence of examples, divided between the ranks. Each is read once, on creation, to hash it."""

    ids: Array  # each example's index in its dataset, or its position in the stream of batches
    hashes: Array  # of the examples' content, in the order of their storage
    population: int  # how many examples these were sampled from
    start: int  # where this rank's share begins
    has_index_ids: bool
    dataset: Any
    is_random: bool = False  # the examples change from one read to the next
    left_out: tuple[str, ...] = ()  # the random transforms that they are read without
    has_random_collate: bool = False
    origins: Origins
    cached_bytes: int = 0
    is_given: bool = False  # to the callback, rather than found on the Trainer

    def __init__(self, name: str, role: Role, source: Any, ranks: Ranks) -> None:
        self.name = name
        self.role = role
        self.source = source
        self._ranks = ranks
        self._columns: dict[int, tuple[Column, Array]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def batches(self) -> Generator[Batch]:
        """This rank's share, in batches that the caller may change. Close the iterator after use."""

    @abstractmethod
    def probe_batches(self) -> list[Batch]:
        """A few batches from across the split, for checks before training."""

    @abstractmethod
    def rotated_probe_batch(self) -> Batch | None:
        """The first probe batch with its examples moved up by one, if that can be done."""

    @abstractmethod
    def has_changed(self) -> bool:
        """Whether the source now gives other examples, as under progressive resizing."""

    @abstractmethod
    def select(self, values: Array, option: str) -> Array:
        """Pick the evaluated examples out of an array that the user gave for the whole source."""

    @abstractmethod
    def own_groups(self) -> Array | None:
        """The groups that the split knows of without being told."""

    @abstractmethod
    def drop_cache(self) -> None: ...

    def is_same_data_as(self, train: Split) -> bool:
        is_same_size = len(self) == train.population
        return is_same_size and (self.source is train.source or count_shared(self.origins, train.origins) == len(self))

    def joined_batches(self, most_rows: int) -> Iterator[Batch] | None:
        """The examples of `batches` in fewer, larger batches, if that is possible and worth it."""
        return None

    def single_batches(self) -> list[Any]:
        """A few batches of one example each."""
        data, rows, _ = self.probe_batches()[0]
        return [taken(data, np.array([row]), rows) for row in range(rows)]

    def population_hashes(self) -> Array:
        """The hashes of as much of the population as is cheap to read."""
        return self.hashes

    def rows_in_users_pass(self) -> list[int] | None:
        """The size of each batch, if the source, iterated as it is, yields exactly our examples in order."""
        return None

    @property
    def fingerprint(self) -> str:
        return xxh3_128_hexdigest(self.hashes.astype("<u8").tobytes())

    def column(self, column: Column, option: str) -> Array:
        """The value of `column` for each example, on every rank. `option` names it in errors."""
        if id(column) not in self._columns:
            if isinstance(column, str | int) or callable(column):
                read = column if callable(column) else lambda batch: field_of(batch, column)
                shares = self._ranks.gather(lambda: self._read_column(read, option))
                values = np.concatenate([part for share in shares for part in share])
            else:
                values = self.select(per_example(column, option), option)
            self._columns[id(column)] = column, values
        return self._columns[id(column)][1]

    def _read_column(self, read: Callable[[Any], Any], option: str) -> list[Array]:
        try:
            return [per_example(read(data), option, rows)[:keep] for data, rows, keep in self.batches()]
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(
                f"`{option}` could not be read from a batch of {self.name}: {error!r}. Give a key or a "
                "function that works on every split's batches, or a dict of them, or of arrays, by split."
            ) from error

    def _refuse_empty(self, examples: int) -> None:
        if not examples:
            raise ValueError(f"The {self.name} split is empty. Give it examples, or leave it out.")
