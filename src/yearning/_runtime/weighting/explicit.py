"""`weighted_mean`, and how a step's weights reach it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from yearning._runtime.weighting.graph import weighted
from yearning.analysis.arrays import Array

OFFER = "_yearning_offer"  # the module has this attribute only during a weighted training step


@dataclass
class Offer:
    weights: Array
    was_taken: bool = False


def weighted_mean(module: Any, losses: Tensor) -> Tensor:
    """mean(weight * loss), with the weights that `LossWeighting` gives the current batch.

    Outside a training step, or without the callback, it is the plain mean.

    Args:
        module: the LightningModule; `self` in `training_step`.
        losses: (examples, ...) unreduced losses, in the batch's order.

    >>> weighted_mean(torch.nn.Identity(), torch.tensor([1.0, 3.0]))
    tensor(2.)
    """
    if not isinstance(module, torch.nn.Module) or not isinstance(losses, Tensor):
        raise TypeError("Call it as `weighted_mean(self, losses)`, with the LightningModule and a tensor of losses.")
    offer: Offer | None = getattr(module, OFFER, None)
    if offer is None:
        if not hasattr(module, "training_step") and module.training and losses.requires_grad:
            raise TypeError(f"`weighted_mean` needs the LightningModule itself, not its {type(module).__name__}.")
        return losses.mean()
    if not losses.ndim and len(offer.weights) > 1:
        raise ValueError("`weighted_mean` was given one number. Compute the loss with `reduction='none'`.")
    offer.was_taken = True
    return weighted(losses, offer.weights).mean()
