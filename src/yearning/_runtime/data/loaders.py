"""The loaders that a Trainer was given, wherever it keeps them."""

from collections.abc import Mapping
from typing import Any, Literal

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, Dataset

from yearning._runtime.data.tracking import untracked
from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import hook_owners, is_kind
from yearning._runtime.lightning_private import Loop, loaders_in_use, request_loaders

Stage = Literal["fit", "validate", "test"]


class Loaders:
    """Those of one stage. Validating and testing go on with the last fit's, which the Trainer forgets."""

    def __init__(self, trainer: Trainer, stage: Stage, earlier: Loaders | None) -> None:
        self._trainer = trainer
        self.stage = stage
        self._found: dict[str, Any] = {}
        self.train_batch_limit: int | None = None
        self.has_seen_fit: bool = stage == "fit" or (earlier is not None and earlier.has_seen_fit)
        if earlier is not None and stage != "fit" and earlier.has_seen_fit:
            self._found = {name: found for name, found in earlier._found.items() if name not in ("validate", "test")}
            self.train_batch_limit = earlier.train_batch_limit

    @property
    def dev_loop(self) -> Loop:
        return "validate" if self.stage == "validate" else "val"

    def of(self, loop: Loop) -> dict[str, Any]:
        trainer = self._trainer
        is_running = loop in (("train", "val") if self.stage == "fit" else (self.stage,))
        if is_running and (in_use := loaders_in_use(trainer, loop)) is not None:
            self._found[loop] = in_use
            if loop == "train":
                limit, batches = trainer.limit_train_batches, trainer.num_training_batches
                is_limited = (isinstance(limit, int) or limit < 1) and isinstance(batches, int)
                self.train_batch_limit = int(batches) if is_limited else None
        elif loop not in self._found:
            with undisturbed():
                self._found[loop] = request_loaders(trainer, loop)
        found = by_name(self._found[loop], loop if loop in ("train", "test") else "dev")
        return {name: untracked(loader) for name, loader in found.items()}

    def train_dev(self) -> Any:
        if "train_dev" not in self._found:
            owners = hook_owners(self._trainer)
            hooks = [owner.train_dev_dataloader for owner in owners if hasattr(owner, "train_dev_dataloader")]
            with undisturbed():
                self._found["train_dev"] = hooks[0]() if hooks else None
        return self._found["train_dev"]

    def stream_limit(self, loop: Loop) -> int | None:
        """How many batches the loop takes of a stream, which may be endless."""
        if loop == "train":
            return self.train_batch_limit
        limit = self._trainer.limit_test_batches if loop == "test" else self._trainer.limit_val_batches
        return limit if isinstance(limit, int) and limit else None


def by_name(sources: Any, name: str) -> dict[str, Any]:
    """One source, a list or a dict of them, as a dict. Those of a list become dev, dev_1, dev_2."""
    if is_kind(sources, "CombinedLoader"):
        sources = sources.iterables
    if isinstance(sources, Mapping):
        return dict(sources)
    if isinstance(sources, list | tuple) and sources and isinstance(sources[0], DataLoader | Dataset):
        return {f"{name}_{index}" if index else name: source for index, source in enumerate(sources)}
    return {} if sources is None else {name: sources}
