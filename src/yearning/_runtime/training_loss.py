"""The history of the training loss, kept without waiting for the device at each step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

_BATCHES_A_POINT = 50


class TrainingLoss:
    """Means over short stretches of this rank's batches."""

    def __init__(self) -> None:
        self._points: list[tuple[int, float]] = []
        self._losses: list[Tensor] = []

    @staticmethod
    def from_list(points: Sequence[Mapping[str, Any]]) -> "TrainingLoss":
        history = TrainingLoss()
        history._points = [(point["step"], float(point["loss"])) for point in points]
        return history

    def to_list(self) -> list[dict[str, Any]]:
        return [{"step": step, "loss": loss if math.isfinite(loss) else str(loss)} for step, loss in self._points]

    def add(self, trainer: Trainer, outputs: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor) and loss.numel() == 1:
            self._losses.append(loss.detach())
            if len(self._losses) == _BATCHES_A_POINT:
                self.flush(trainer)

    def flush(self, trainer: Trainer) -> None:
        if self._losses:
            mean = torch.hstack(self._losses).float().mean().item()
            # Lightning hands callbacks the loss already divided for accumulation.
            self._points.append((trainer.global_step, mean * trainer.accumulate_grad_batches))
            self._losses = []
