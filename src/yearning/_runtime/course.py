"""How a fit went: its loss, its learning rate, the order of its data, and how much of the model it trained."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from yearning._runtime.data.recipe import is_in_dataset_order
from yearning._runtime.tally import Evaluation

_BATCHES_A_POINT = 50
_SORTED = 0.3  # of the changes of label that a random order has


class Course:
    """The loss is kept as means over short stretches of this rank's batches, so as not to wait for the device."""

    def __init__(self) -> None:
        self._points: list[dict[str, Any]] = []
        self._losses: list[Tensor] = []
        self._frozen_share = 0.0
        self._is_in_label_order = False

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Course:
        course = Course()
        course._points, course._frozen_share = list(data["training_loss"]), data.get("frozen_share", 0.0)
        course._is_in_label_order = data.get("is_in_label_order", False)
        return course

    def to_dict(self) -> dict[str, Any]:
        return {
            "training_loss": list(self._points),
            "frozen_share": self._frozen_share,
            "is_in_label_order": self._is_in_label_order,
        }

    def add(self, trainer: Trainer, outputs: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor) and loss.numel() == 1:
            self._losses.append(loss.detach())
            if len(self._losses) == _BATCHES_A_POINT:
                self.flush(trainer)

    def note_order(self, trainer: Trainer, train: Evaluation) -> None:
        """Whether training meets one class after another, as it does with a folder for each class and no shuffling."""
        is_unshuffled = is_in_dataset_order(trainer.train_dataloader)
        if is_unshuffled and train.task.name in ("binary", "multiclass") and train.split.has_index_ids:
            labels = train.outcomes.label[np.argsort(train.split.ids[train.outcomes.stored > 0])]
            by_chance = len(labels) * (1 - np.square(np.unique(labels, return_counts=True)[1] / len(labels)).sum())
            # The first bound serves a sample of many classes; the second lets labels repeat within a batch.
            most = min(_SORTED * by_chance, trainer.num_training_batches / 2)
            self._is_in_label_order = bool(np.count_nonzero(np.diff(labels)) < most)

    def flush(self, trainer: Trainer) -> None:
        if not self._losses:
            return
        # Lightning hands callbacks the loss already divided for accumulation.
        loss = torch.hstack(self._losses).float().mean().item() * trainer.accumulate_grad_batches
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        rate = max((float(group.get("lr") or 0) for group in groups), default=0.0)
        figures = {
            name: value if math.isfinite(value) else str(value)
            for name, value in {"loss": loss, "learning_rate": rate}.items()
        }
        self._points.append({"step": trainer.global_step, **figures})
        self._losses = []
        trained = _count(part for group in groups for part in group["params"] if part.requires_grad)
        self._frozen_share = 1 - trained / max(_count(trainer.lightning_module.parameters()), trained, 1)


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(part.numel() for part in parameters if not is_lazy(part))
