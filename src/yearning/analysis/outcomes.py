"""What is kept of each example once its logits are gone."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.tasks import Task, same_answer, score


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One row for each example. An example has one scored value, or many: tokens, labels, outputs."""

    error: Array  # summed over the example's values; NaN if the model's output was not finite
    count: Array  # values scored
    confidence: Array  # probability of the prediction, averaged over values; NaN if there is none
    label_probability: Array
    stored: Array  # how many entries of the two flat arrays below belong to each example
    prediction: Array
    label: Array

    def __len__(self) -> int:
        return len(self.error)

    @staticmethod
    def of_tensors(task: Task, predictions: Tensor, targets: Tensor, store: Array) -> Outcomes:
        """Score a batch. `store` (n,) says which examples keep their predictions and labels."""
        scored = score(task, predictions, targets)
        count = scored.counted.sum(1)
        stored = scored.counted & torch.from_numpy(store).to(count.device).unsqueeze(1)

        def total(values: Tensor) -> Tensor:
            return torch.where(scored.counted, values, 0).sum(1)

        def mean(values: Tensor | None) -> Array:
            return _unknown(len(count)) if values is None else to_numpy(total(values) / count)

        return Outcomes(
            error=to_numpy(total(scored.error)),
            count=to_numpy(count.int()),
            confidence=mean(scored.confidence),
            label_probability=mean(scored.label_probability),
            stored=to_numpy(stored.sum(1).int()),
            prediction=to_numpy(scored.prediction[stored]),
            label=to_numpy(scored.label[stored]),
        )

    @staticmethod
    def of_sequences(predictions: Sequence[Any], targets: Sequence[Any]) -> Outcomes:
        wrong = [not same_answer(*pair) for pair in zip(predictions, targets, strict=True)]
        ones, unknown = np.ones(len(wrong), np.int32), _unknown(len(wrong))
        return Outcomes(np.array(wrong, np.float32), ones, unknown, unknown, ones, _texts(predictions), _texts(targets))

    @staticmethod
    def join(parts: Sequence[Outcomes]) -> Outcomes:
        names = (field.name for field in fields(Outcomes))
        return Outcomes(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _unknown(examples: int) -> Array:
    return np.full(examples, np.nan, np.float32)


def _texts(values: Sequence[Any]) -> Array:
    return np.array([str(value.tolist() if isinstance(value, Tensor) else value) for value in values], object)
