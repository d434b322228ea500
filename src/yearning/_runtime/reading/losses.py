"""The torch functions in which a step compares predictions with targets."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Any]


class Loss(NamedTuple):
    kind: Literal["classes", "yes_or_no", "values"]
    outputs: Literal["logits", "probabilities", "answers"]  # log-probabilities are logits too
    absolute: bool = False
    by_hand: bool = False  # an ordinary operation, which counts as a loss only on further evidence


LOSSES: Mapping[Function, Loss] = {
    functional.cross_entropy: Loss("classes", "logits"),
    functional.nll_loss: Loss("classes", "logits"),
    functional.multi_margin_loss: Loss("classes", "logits"),
    functional.binary_cross_entropy: Loss("yes_or_no", "probabilities"),
    functional.binary_cross_entropy_with_logits: Loss("yes_or_no", "logits"),
    functional.multilabel_soft_margin_loss: Loss("yes_or_no", "logits"),
    functional.mse_loss: Loss("values", "answers"),
    functional.smooth_l1_loss: Loss("values", "answers"),
    functional.huber_loss: Loss("values", "answers"),
    functional.gaussian_nll_loss: Loss("values", "answers"),
    functional.l1_loss: Loss("values", "answers", absolute=True),
    torch.sub: Loss("values", "answers", by_hand=True),
    Tensor.sub: Loss("values", "answers", by_hand=True),
    torch.gather: Loss("classes", "logits", by_hand=True),
    Tensor.gather: Loss("classes", "logits", by_hand=True),
    Tensor.__getitem__: Loss("classes", "logits", by_hand=True),
}


def operands(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, Tensor] | None:
    """The (predictions, targets) of a call to one of `LOSSES`, classes last. None if it can't be a loss."""
    loss = LOSSES[function]
    first, *rest = (*args, *kwargs.values())
    second = rest[0] if rest else None
    if function is Tensor.__getitem__:  # log_probabilities[rows, labels]
        is_pick = first.ndim == 2 and isinstance(second, tuple) and not isinstance(second[0], slice)
        second = second[-1] if is_pick and second else None
    elif loss.kind == "classes" and loss.by_hand:  # log_probabilities.gather(-1, labels.unsqueeze(-1))
        axis, index = kwargs.get("dim", second), kwargs.get("index", args[-1])
        is_pick = axis in (-1, first.ndim - 1) and index.shape == (*first.shape[:-1], 1)
        second = index.squeeze(-1) if is_pick else None
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return None
    if loss.kind == "classes" and not loss.by_hand and first.ndim > 2:
        return first.movedim(1, -1), second.movedim(1, -1) if second.shape == first.shape else second
    return first, second
