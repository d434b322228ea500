"""Giving each training step its weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from yearning._runtime.data.batches import leaves
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.loaders import Loaders
from yearning._runtime.data.tracking import bar_to_tracking, tracked
from yearning._runtime.intervention import Intervention
from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import callbacks_of
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.code import own_methods
from yearning._runtime.weighting.applier import Applier
from yearning._runtime.weighting.ledger import Ledger, is_field
from yearning._runtime.weighting.sampling import surviving
from yearning.analysis.weighting.scheme import Weights, checked

_MOST_CHECKED_VALUES, _MOST_CHECKED_EPOCHS = 10_000_000, 1_000  # of a schedule, before training
_MOST_WAITING = 64


class Weigher(Intervention):
    """All of `LossWeighting` that changes training. `tune_weights` uses it alone."""

    def __init__(self, weights: Any, sources: Any, counts: Mapping[Any, int] | None = None) -> None:
        if counts is not None and not (is_field(sources) and isinstance(counts, Mapping)):
            raise ValueError("`counts` is a dict by source, and goes with `sources` that are a field of the batch.")
        if counts is not None and not all(isinstance(count, Real) and float(count) > 0 for count in counts.values()):
            raise ValueError(f"`counts` is {counts!r:.80}. Give the number of examples of each source.")
        self.weights = weights if callable(weights) else checked(weights)
        self.sources, self.counts = sources, counts
        self._epoch: int | None = None  # the last that was trained
        self._live = _Live()

    @property
    def is_known(self) -> bool:
        """False for a schedule, if the model is only evaluated and no checkpoint says where that had got to."""
        return self._epoch is not None or not callable(self.weights)

    def ledger(self, catalog: Catalog, train: Any = None) -> Ledger:
        """Of the loader that the Trainer has now, or else of `train`."""
        loaders = list(catalog.loaders.of("train").values())
        if not loaders and train is not None:
            loaders = [train if isinstance(train, DataLoader) else DataLoader(train, 64)]
        if len(loaders) != 1:
            raise ValueError(
                f"LossWeighting needs one training loader, but there are {len(loaders)}. Give one, over a "
                "`ConcatDataset` of the sources."
            )
        live = self._live
        if live.ledger is None or not live.ledger.is_of(loaders[0]):
            live.is_reloaded, live.scaled, given = live.ledger is not None, None, self.given()
            known = {"counts": self.counts, "weight_count": None if isinstance(given, str) else len(given)}
            with undisturbed():
                live.ledger = Ledger(loaders[0], catalog.ranks, self.sources, loaders=catalog.loaders, **known)  # type: ignore[arg-type]
        return live.ledger

    def given(self, epoch: int | None = None) -> Any:
        """The user's weights for an epoch, checked. Default: the last that was trained."""
        if not callable(self.weights):
            return self.weights
        epoch = (self._epoch or 0) if epoch is None else epoch
        if self._live.scheduled is None or self._live.scheduled[0] != epoch:
            try:
                with undisturbed():
                    weights = self.weights(epoch)
            except TypeError as error:
                error.add_note(
                    "A function given as `weights` takes the epoch. A field of the batch goes in `sources=`."
                )
                raise
            self._live.scheduled = epoch, checked(weights, f"weights({epoch})")
        return self._live.scheduled[1]

    def scaled(self, ledger: Ledger, epoch: int | None = None) -> Weights:
        live, given = self._live, self.given(epoch)
        if live.scaled is None or live.scaled[0] is not given:
            name = f"weights({live.scheduled[0]})" if live.scheduled else "weights"
            is_alone = isinstance(given, str) and live.is_reloaded and len(ledger.sources.names) == 1
            live.scaled = given, ledger.scaled(np.ones(1) if is_alone else given, name)
        return live.scaled[1]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if sum(isinstance(item, Weigher) for item in callbacks_of(trainer)) > 1:
            raise ValueError("There are two LossWeighting callbacks. Multiply their weights, and give them to one.")
        if stage == "fit":
            self._unwrap()
            self._live, self._epoch = _Live(), trainer.current_epoch
            self._wrap(trainer, "process_dataloader", partial(self._tracked, trainer))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ranks = Ranks(trainer.global_rank, trainer.world_size)
        self._live.catalog = catalog = Catalog(Loaders(trainer, "fit", None), ranks, most_batches=0)
        self._epoch = trainer.current_epoch
        ledger = self.ledger(catalog)
        ahead = min(_MOST_CHECKED_VALUES // len(self.scaled(ledger).values), _MOST_CHECKED_EPOCHS)
        for epoch in range(self._epoch, trainer.max_epochs or 0)[1:ahead] if callable(self.weights) else ():
            self.scaled(ledger, epoch)
        self._live.applier = Applier(trainer, ranks)
        owners = (pl_module, *callbacks_of(trainer))
        self._live.has_batch_hooks = any("on_train_batch_start" in own_methods(owner) for owner in owners)
        self._wrap(trainer, "batch_to_device", partial(self._moved, trainer))
        self._wrap(trainer, "training_step", partial(self._weighted_step, trainer))

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._live.applier and not pl_module.automatic_optimization:
            self._live.applier.before_manual_backward()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._live.moved = []

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._live.applier:
            self._live.applier.refuse_unweighted_manual_steps()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_live": _Live()}

    def _tracked(self, trainer: Trainer, process: Callable[[Any], Any], loader: Any) -> Any:
        loader = process(loader)
        if trainer.validating or trainer.sanity_checking or bar_to_tracking(loader):
            return loader
        return tracked(loader, self._live.note)

    def _moved(self, trainer: Trainer, move: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A hook may draw from the loader too, so a step finds its indices by the very batch that it gets."""
        live, batch = self._live, move(*args, **kwargs)
        if trainer.training and live.fetched is not None:
            live.moved, live.fetched = [*live.moved[-_MOST_WAITING:], (batch, *live.fetched, live.mark(batch))], None
        return batch

    def _weighted_step(self, trainer: Trainer, step: Callable[..., Any], batch: Any, *arguments: Any) -> Any:
        live = self._live
        assert live.applier
        if live.epoch != trainer.current_epoch:
            assert live.catalog
            live.epoch = self._epoch = trainer.current_epoch
            self.scaled(self.ledger(live.catalog))
        assert live.ledger
        weights = self.scaled(live.ledger)
        found, fetched = [entry for entry in live.moved if entry[0] is batch], None
        if is_field(self.sources) and not weights.is_by_example:
            values = weights.values[live.ledger.in_batch(batch)]
        elif found:
            _, indices, fetched, mark = found[-1]
            if mark != live.mark(batch):
                live.applier.refuse_unless_explicit(
                    "`on_train_batch_start` changes the batch, which no trial can repeat"
                )
            if live.ledger.loader.collate_fn is not default_collate:
                indices = surviving(indices, fetched, live.ledger.loader.dataset)
            values = weights.values[indices if weights.is_by_example else live.ledger.of_example[indices]]
        else:
            raise ValueError(
                "LossWeighting can't tell which examples this batch holds, as the Trainer did not draw it from its "
                "loader in the usual way. Put each example's source in the batch, and name that field with `sources=`."
            )
        return live.applier.run(step, batch, arguments, values, fetched)


@dataclass
class _Live:
    """What belongs to one fit, and is not copied with the callback."""

    catalog: Catalog | None = None
    ledger: Ledger | None = None
    applier: Applier | None = None
    epoch: int | None = None  # that `ledger` was last checked in
    scheduled: tuple[int, Any] | None = None
    scaled: tuple[Any, Weights] | None = None
    fetched: tuple[Any, Any] | None = None  # the indices and the batch that the loader gave last
    moved: list[tuple[Any, ...]] = field(default_factory=list)  # the batch as the step gets it, those two, its `mark`
    is_reloaded: bool = False
    has_batch_hooks: bool = False

    def note(self, indices: Any, batch: Any) -> None:
        self.fetched = indices, batch

    def mark(self, batch: Any) -> list[tuple[int, int]]:
        """Changes if a hook replaces a tensor of the batch, or writes to one."""
        parts = leaves(batch) if self.has_batch_hooks else ()
        return [(id(part), part._version) for part in parts if isinstance(part, Tensor) and not part.is_inference()]
