"""What a model's outputs mean, and how one batch of them is scored."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

TaskName = Literal["binary", "multiclass", "multilabel", "tokens", "regression", "sequences"]
IGNORED = -100


class NotProbabilitiesError(ValueError):
    """Outputs that were taken for probabilities have left [0, 1], so they were logits all along."""


@dataclass(frozen=True)
class Task:
    """Settled once for a run, never batch by batch.

    Examples come first in every shape. Class scores are (n, ..., classes) against targets (n, ...);
    `sequences` are two lists; in every other task predictions and targets have one shape.
    """

    name: TaskName
    outputs: Literal["logits", "probabilities", "answers"]
    ignored: tuple[int, ...] = ()
    absolute: bool = False  # regression only: absolute rather than squared error
    classes: int | None = None  # if the model gives a score for each

    @property
    def is_rate(self) -> bool:
        return self.name != "regression"

    @property
    def has_classes(self) -> bool:
        return self.name in ("multiclass", "tokens")

    @property
    def class_count(self) -> int:
        """0 if it is unknown."""
        return 2 if self.name == "binary" else self.classes or 0

    @property
    def has_beliefs(self) -> bool:
        """Whether each example has one class, and the model gives probabilities for it."""
        return self.name in ("binary", "multiclass") and self.outputs != "answers"

    @property
    def error_name(self) -> str:
        if self.name == "regression":
            return "mean absolute error" if self.absolute else "mean squared error"
        special = {"multilabel": "error rate per label", "tokens": "error rate per token"}
        return special.get(self.name, "error rate")

    def counted(self, targets: Tensor) -> Tensor:
        """Which targets are scored, as against padding."""
        mask = torch.ones_like(targets, dtype=torch.bool)
        for value in self.ignored:
            if value >= 0 or targets.is_signed():  # unsigned types would wrap a negative value around
                mask &= targets != value
        return mask

    def probabilities(self, predictions: Tensor) -> Tensor:
        if self.outputs != "logits":
            return predictions if self.outputs == "answers" else predictions.float()
        # Double precision keeps confident binary scores distinct, which ranking metrics need.
        return predictions.float().softmax(-1) if self.has_classes else predictions.cpu().double().sigmoid()


class Scored(NamedTuple):
    """Each field is (examples, values): one column for a class, more for tokens, labels or outputs."""

    error: Tensor  # NaN where the model's output is not finite
    counted: Tensor
    prediction: Tensor
    label: Tensor
    confidence: Tensor | None = None
    label_probability: Tensor | None = None


def score(task: Task, predictions: Tensor, targets: Tensor) -> Scored:
    targets = targets.reshape(len(targets), -1)
    counted = task.counted(targets)
    if task.outputs == "probabilities" and ((predictions < 0) | (predictions > 1.001)).any():
        raise NotProbabilitiesError("The predictions were taken for probabilities but lie outside [0, 1].")
    if task.has_classes and task.outputs != "answers":
        return _score_classes(task, predictions.reshape(*targets.shape, -1), targets.long(), counted)
    predictions = predictions.reshape(targets.shape)
    if task.name == "regression":
        return _score_values(task, predictions, targets, counted)
    if task.outputs == "answers":
        return Scored((predictions != targets).float(), counted, predictions.long(), targets.long())
    return _score_yes_or_no(task, predictions.float(), targets, counted)


def same_answer(prediction: Any, target: Any) -> bool:
    """For `sequences`: texts or lists of ids, where a target may be a list of acceptable texts."""
    if isinstance(prediction, str):
        return prediction == target if isinstance(target, str) else prediction in target
    return torch.as_tensor(prediction).tolist() == torch.as_tensor(target).tolist()


def _score_classes(task: Task, scores: Tensor, labels: Tensor, counted: Tensor) -> Scored:
    classes = scores.shape[-1]
    _refuse(
        labels[counted & ((labels < 0) | (labels >= classes))],
        f"but the model scores {classes} classes. Number them from 0, or give padding as `ignore_index=`.",
    )
    scores = scores.float()
    top, prediction = scores.max(-1)
    at_label = scores.gather(-1, labels.clamp(0, classes - 1).unsqueeze(-1)).squeeze(-1)
    error = (prediction != labels).float().masked_fill_(~top.isfinite(), torch.nan)
    if task.outputs == "logits":
        normaliser = (scores - top.unsqueeze(-1)).exp_().sum(-1)
        top, at_label = 1 / normaliser, (at_label - top).exp() / normaliser
    return Scored(error, counted, prediction, labels, top, at_label)


def _score_yes_or_no(task: Task, scores: Tensor, targets: Tensor, counted: Tensor) -> Scored:
    _refuse(
        targets[counted & ~((targets >= 0) & (targets <= 1))],
        f"but a {task.name} target is 0 or 1. Give padding as `ignore_index=`, or set `task=`.",
    )
    is_logits = task.outputs == "logits"
    positive = scores.sigmoid() if is_logits else scores
    prediction, label = scores > (0 if is_logits else 0.5), targets > 0.5
    error = (prediction != label).float().masked_fill_(scores.isnan(), torch.nan)
    confidence = torch.where(prediction, positive, 1 - positive)
    label_probability = torch.where(label, positive, 1 - positive)
    return Scored(error, counted, prediction.byte(), label.byte(), confidence, label_probability)


def _score_values(task: Task, predictions: Tensor, targets: Tensor, counted: Tensor) -> Scored:
    _refuse(targets[counted & ~targets.isfinite()], "which can't be scored. Drop or fill such targets.")
    dtype = torch.promote_types(targets.dtype, torch.float32)
    predictions, targets = predictions.to(dtype), targets.to(dtype)
    distance = (predictions - targets).abs()
    error = distance if task.absolute else distance.square()
    return Scored(error.masked_fill_(~error.isfinite(), torch.nan), counted, predictions, targets)


def _refuse(bad_targets: Tensor, reason: str) -> None:
    if len(bad_targets):
        raise ValueError(f"A target is {bad_targets[0].item()}, {reason}")
