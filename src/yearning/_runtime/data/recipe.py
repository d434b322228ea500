"""Which examples a user's loader draws and how it batches them, learned without iterating it."""

import copy
import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils import data
from torch.utils.data import DataLoader, default_collate

from yearning._runtime.data.origins import Indices
from yearning._runtime.data.part_sampler import PartSampler
from yearning._runtime.isolation import undisturbed
from yearning._runtime.lightning_private import users_sampler
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import distinct, to_numpy

_WORKER_SETTINGS = ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout")
_MOST_EPOCHS = 20


@dataclass(frozen=True)
class Recipe:
    """How to make batches of examples."""

    batch_size: int = 64
    collate: Callable[[list[Any]], Any] = default_collate
    full_batches: bool = False  # the loader drops a short last batch, so the model may not take one
    shuffle: bool = False  # a model that uses batch statistics needs batches as mixed as in training
    workers: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(loader: Any) -> Recipe:
        if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
            return Recipe()
        batch_size = getattr(loader.batch_sampler, "batch_size", 1)
        full_batches = getattr(loader.batch_sampler, "drop_last", False)
        if not isinstance(loader.batch_sampler, data.BatchSampler):
            with undisturbed():
                sizes = [len(batch) for batch in next(epochs_of(loader.batch_sampler, loader.dataset, 1000))] or [1]
            batch_size, full_batches = statistics.median_low(sizes), min(sizes) == max(sizes)
        workers = {name: getattr(loader, name) for name in _WORKER_SETTINGS}
        return Recipe(batch_size, loader.collate_fn, full_batches, workers=workers)


def is_indexed(source: Any) -> bool:
    """Whether single examples can be fetched by index. Everything else is a stream of batches."""
    if isinstance(source, DataLoader):
        return source.batch_sampler is not None and is_indexed(source.dataset)
    is_sequence = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return is_sequence and not isinstance(source, data.IterableDataset)


def is_in_dataset_order(loader: Any) -> bool:
    return (
        type(loader) is DataLoader
        and type(loader.batch_sampler) is data.BatchSampler
        and type(loader.batch_sampler.sampler) is data.SequentialSampler
        and getattr(loader, "in_order", True)
    )


def population(loader: DataLoader[Any], ranks: Ranks, batch_limit: int | None) -> Indices:
    """The indices that the loader can yield, on any rank and in any epoch of at most `batch_limit` batches."""
    everything = range(len(loader.dataset))  # type: ignore[arg-type]
    batch_sampler: Any = loader.batch_sampler
    sampler = users_sampler(batch_sampler.sampler) if type(batch_sampler) is data.BatchSampler else None
    kind = type(sampler)
    if kind is data.RandomSampler or (kind is data.DistributedSampler and vars(sampler)["shuffle"]):
        return everything
    if kind in (data.SequentialSampler, data.DistributedSampler):
        return everything[: None if batch_limit is None else batch_limit * batch_sampler.batch_size * ranks.size]
    if isinstance(sampler, PartSampler):
        return sampler.part
    if isinstance(sampler, data.SubsetRandomSampler):
        return distinct(to_numpy(sampler.indices)).astype(np.int64)
    if isinstance(sampler, data.WeightedRandomSampler):
        return np.flatnonzero(to_numpy(sampler.weights))

    def drawn() -> list[int]:
        """A sampler of the user's own may take another part each epoch."""
        seen: set[int] = set()
        epochs = epochs_of(batch_sampler, loader.dataset, batch_limit or len(everything))
        for batches in itertools.islice(epochs, _MOST_EPOCHS):
            before = len(seen)
            seen.update(int(index) for batch in batches for index in batch)
            if len(seen) in (before, len(everything)):
                break
        return list(seen)

    with undisturbed():
        return distinct(np.array(list(itertools.chain(*ranks.gather(drawn))), np.int64))


def epochs_of(batch_sampler: Any, dataset: Any, most: int) -> Iterator[list[list[int]]]:
    """Up to `most` batches of indices an epoch, from a copy, since a sampler may count epochs or own a generator."""
    batch_sampler = copy.deepcopy(batch_sampler, {id(dataset): dataset})
    for epoch in itertools.count():
        for sampler in (batch_sampler, getattr(batch_sampler, "sampler", None)):
            getattr(sampler, "set_epoch", lambda _: None)(epoch)
        yield [list(batch) for batch in itertools.islice(batch_sampler, most)]
