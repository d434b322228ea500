"""The user's loaders and DataModule, as a refit on part of the training set gets them."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, default_collate

from yearning._runtime.data.origins import as_array, backing_tensors
from yearning._runtime.data.part_sampler import PartSampler
from yearning._runtime.data.recipe import is_indexed, population
from yearning._runtime.isolation import ignore, undisturbed
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.settings import Settings
from yearning._runtime.snapshot import Snapshot
from yearning.analysis.arrays import Array

LoaderFactory = Callable[[list[int]], Any]

_FACTORY = "Give `loader_factory=`, a function from a list of the dataset's indices to a loader of those examples."


class Feed:
    """Taken when training starts. A refit keeps the very dataset, so hooks that reach into it still work."""

    def __init__(
        self,
        train: list[Any],
        val: list[Any],
        settings: Settings,
        ranks: Ranks,
        *,
        datamodule: Any = None,
        is_reloaded: bool = False,
        loader_factory: LoaderFactory | None = None,
    ) -> None:
        """`is_reloaded`: the loaders come from hooks that Lightning calls again as the epochs go by."""
        self.train = _private(_checked(train, has_factory=loader_factory is not None), seed=0)
        self.dataset: Any = self.train.dataset
        self.loader_factory = loader_factory
        self.batches = settings.batches_an_epoch(len(self.train))
        if not self.batches:
            raise ValueError("The training loader gives no batches. Check its size, `drop_last` and the batch limit.")
        limit = self.batches if self.batches < len(self.train) else None
        self.indices = as_array(population(self.train, ranks, limit))
        self._val = [_private(loader, seed=0) for loader in val]
        self._ranks, self._is_reloaded = ranks, is_reloaded
        if not loader_factory:  # the main fit is about to move its sampler on
            self._sampler = copy.deepcopy(self.train.sampler, {id(self.dataset): self.dataset})
        self.datamodule = copy.copy(datamodule)
        if datamodule is not None:
            self.datamodule.trainer = None
        self._start = Snapshot(*self._stateful())

    @property
    def full_batch(self) -> int:
        """The fewest examples of which the loader makes a step."""
        return (self.train.batch_size or 1) * self._ranks.size if self.train.drop_last else 1

    @contextmanager
    def as_at_the_start(self) -> Iterator[None]:
        """Training may have changed the datasets, as a curriculum does."""
        with undisturbed(*self._stateful()):
            self._start.restore()
            yield

    def loader(self, part: Array, *, equal_steps: bool, seed: int, module: nn.Module) -> Any:
        if self.loader_factory:
            return self.loader_factory((np.resize(part, len(self.indices)) if equal_steps else part).tolist())
        size = self.train.batch_size or 1
        draws = min(len(self._sampler), self.batches * size)
        if not equal_steps:
            draws = -(-draws * len(part) // len(self.indices))
        # BatchNorm can't train on a last batch of one, which the user's own size avoids by luck.
        if size > 1 and draws > size and draws % size == 1 and _has_batch_norm(module):
            draws -= 1
        sampler = PartSampler(self._sampler, self.dataset, part, draws=draws, seed=seed, ranks=self._ranks)
        return _with_sampler(self.train, sampler, seed)

    def batches_of(self, loader: Any) -> int:
        """An epoch's length. Our own sampler already allows for `limit_train_batches`."""
        if not self.loader_factory:
            return len(loader)
        batches = -(-len(loader) // (1 if _is_sharded(loader) else self._ranks.size))
        return max(batches * self.batches // len(self.train), 1)

    def connect(self, module: Any, loader: Any) -> Any:
        """Make the loader hooks give this refit's loaders. Returns the DataModule to fit with, if there is one."""
        datamodule = copy.copy(self.datamodule)
        holder = module if datamodule is None else datamodule
        hooks: dict[str, Callable[..., Any]] = {"train_dataloader": lambda: loader}
        if self._is_reloaded and not self.loader_factory:
            reload = holder.train_dataloader
            hooks["train_dataloader"] = lambda: self._reloaded(reload(), loader.sampler)
        elif self._val:
            val = [_private(loader, seed=0) for loader in self._val]
            hooks["val_dataloader"] = lambda: val[0] if len(val) == 1 else val
        if datamodule is not None:
            hooks |= dict.fromkeys(("prepare_data", "setup", "teardown"), ignore)
        vars(holder).update(hooks)
        return datamodule

    def _reloaded(self, loader: Any, sampler: PartSampler) -> Any:
        if len(loader.dataset) != len(self.dataset) or loader.batch_size != self.train.batch_size:
            raise ValueError("A reloaded training loader has another number of examples, or another batch size.")
        return _with_sampler(loader, sampler, sampler.seed)

    def _stateful(self) -> list[Any]:
        loaders = [loader for loader in (self.train, *self._val) if isinstance(loader, DataLoader)]
        return [self.datamodule, *(part for loader in loaders for part in (loader.dataset, loader.collate_fn))]


class _TensorLoader(DataLoader[Any]):
    """Cuts batches straight out of a `TensorDataset`, rather than example by example."""

    def __iter__(self) -> Iterator[list[Tensor]]:  # type: ignore[override]
        return (batch for _, batch in self.indexed_batches())

    def indexed_batches(self) -> Iterator[tuple[Array, list[Tensor]]]:
        assert isinstance(self.sampler, PartSampler)
        order, size = self.sampler.order(), self.batch_size or 1
        found = backing_tensors(self.dataset, order)
        assert found
        tensors, rows = found
        for number, batch in enumerate(torch.from_numpy(rows).split(size)[: len(self)]):
            indices = order[number * size : (number + 1) * size]
            yield indices, [tensor.index_select(0, batch.to(tensor.device)) for tensor in tensors]


def _checked(train: list[Any], *, has_factory: bool) -> DataLoader[Any]:
    start = "The fits of a sweep train on parts of the training set, but"
    if len(train) != 1:
        raise ValueError(f"{start} there are {len(train)} training loaders. Give one, over a `ConcatDataset`.")
    loader = train[0]
    if not isinstance(loader, DataLoader):
        raise TypeError(f"{start} a {type(loader).__name__} can't be subsampled. Train from a `DataLoader`.")
    if not is_indexed(loader.dataset):
        raise TypeError(
            f"{start} a {type(loader.dataset).__name__} can't be subsampled: it is a stream. "
            "Give the loader a dataset with `__len__` and `__getitem__`."
        )
    if loader.batch_sampler is None:
        raise TypeError(f"{start} with `batch_size=None` it can't be subsampled. Let the loader batch the examples.")
    if not has_factory and (type(loader.batch_sampler) is not BatchSampler or loader.batch_size is None):
        raise TypeError(f"{start} a loader with its own batch sampler can't be subsampled unaided. {_FACTORY}")
    if not hasattr(loader.sampler if loader.batch_size else loader.batch_sampler, "__len__"):
        raise TypeError(f"{start} a sampler of no length can't be subsampled. Give it a `__len__`.")
    return loader


def refuse_ignored_sampler(loader: Any) -> None:
    if isinstance(sampler := getattr(loader, "sampler", None), PartSampler) and not sampler.was_used:
        raise TypeError(f"{type(loader).__name__} ignores its sampler, so it can't be subsampled unaided. {_FACTORY}")


def _private(loader: Any, seed: int) -> Any:
    """A copy that shares neither running workers nor a generator with the original."""
    if not isinstance(loader, DataLoader):
        return loader
    other = copy.copy(loader)
    vars(other).update(_iterator=None, generator=torch.Generator().manual_seed(seed))
    return other


def _with_sampler(loader: DataLoader[Any], sampler: PartSampler, seed: int) -> DataLoader[Any]:
    """Set past the loader's guard against late changes, since a subclass may have any constructor."""
    other: DataLoader[Any] = _private(loader, seed)
    batches = BatchSampler(sampler, loader.batch_size or 1, loader.drop_last)
    vars(other).update(sampler=sampler, batch_sampler=batches)
    is_plain = type(loader) is DataLoader and loader.collate_fn is default_collate and not loader.pin_memory
    if is_plain and backing_tensors(loader.dataset, sampler.part[:1]):
        other.__class__ = _TensorLoader
    return other


def _has_batch_norm(module: nn.Module) -> bool:
    return any("BatchNorm" in type(part).__name__ for part in module.modules())


def _is_sharded(loader: Any) -> bool:
    return isinstance(getattr(loader, "sampler", None), torch.utils.data.DistributedSampler)
