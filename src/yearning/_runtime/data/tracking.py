"""Knowing which examples of its dataset each training batch holds."""

from collections import deque
from collections.abc import Callable, Iterator, Sized
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

Announce = Callable[[Any, Any], None]  # takes a batch's indices, and the batch
_MOST_AHEAD = 10_000


class TrackedLoader(DataLoader[Any]):
    """Stands in for the user's loader, and shares its attributes, so that a change to either reaches both."""

    __slots__ = ("_recorder", "listeners", "untracked")

    def __init__(self, loader: DataLoader[Any], listeners: list[Announce]) -> None:
        self.__dict__ = vars(loader)
        self.untracked, self.listeners, self._recorder = loader, listeners, _Recorder()
        vars(self)["_iterator"] = None  # persistent workers that are running already have no recorder

    def __len__(self) -> int:
        return len(self.untracked)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if hasattr(self.untracked, "indexed_batches"):
            return self._announced(self.untracked.indexed_batches())
        recorder, attributes = self._recorder, vars(self)
        # Persistent workers have one iterator, which every `iter` starts anew for all who hold it.
        recorder.batch_sampler, recorder.drawn = (
            self.batch_sampler,
            recorder.drawn if self.persistent_workers else deque(),
        )
        recorder.drawn.clear()
        attributes["batch_sampler"] = recorder
        try:
            batches, drawn = iter(self.untracked), recorder.drawn
        finally:
            attributes["batch_sampler"] = recorder.batch_sampler
        return self._announced((drawn.popleft(), batch) for batch in batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.untracked, name)

    def __reduce__(self) -> Any:
        return untracked, (self.untracked,)

    def _announced(self, pairs: Iterator[tuple[Any, Any]]) -> Iterator[Any]:
        for indices, batch in pairs:
            for listener in self.listeners:
                listener(indices, batch)
            yield batch


class _Recorder:
    """Workers draw ahead of the batch that is being trained on, so the indices wait in line."""

    def __init__(self) -> None:
        self.batch_sampler: Any = ()
        self.drawn: deque[Any] = deque(maxlen=_MOST_AHEAD)  # persistent workers go on recording after the fit

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._recorded(iter(self.batch_sampler), self.drawn)

    @staticmethod
    def _recorded(batches: Iterator[Any], drawn: deque[Any]) -> Iterator[Any]:
        for indices in batches:
            drawn.append(list(indices))  # a sampler may refill one list
            yield indices


def tracked(loader: DataLoader[Any], listener: Announce) -> TrackedLoader:
    return TrackedLoader(
        untracked(loader), [*(loader.listeners if isinstance(loader, TrackedLoader) else ()), listener]
    )


def untracked(loader: Any) -> Any:
    return loader.untracked if isinstance(loader, TrackedLoader) else loader


def bar_to_tracking(loader: Any) -> str | None:
    """Why the batches of a loader can't be matched to what its sampler drew, if they can't."""
    loader = untracked(loader)
    if not isinstance(loader, DataLoader):
        return f"the training data is a {type(loader).__name__}, not a DataLoader"
    if isinstance(loader.dataset, IterableDataset) or not isinstance(loader.dataset, Sized):
        return "the training data is a stream"
    if loader.batch_sampler is None:
        return "the loader has `batch_size=None`"
    if not getattr(loader, "in_order", True):
        return "the loader has `in_order=False`"
    if type(loader).__iter__ is not DataLoader.__iter__ and not hasattr(loader, "indexed_batches"):
        return f"{type(loader).__name__} iterates in its own way"
    try:
        len(loader)
    except TypeError, NotImplementedError:
        return "the sampler has no length, so Lightning reads ahead"
    return None
