"""`weighted_mean`, and how a step's weights reach it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from yearning._runtime.weighting.graph import reaches, weighted
from yearning.analysis.arrays import Array

OFFER = "_yearning_offer"  # the module has this attribute only during a weighted training step


@dataclass
class Offer:
    weights: Array
    means: list[Tensor] = field(default_factory=list)  # the weighted ones, that have a gradient

    def was_taken_for(self, loss: Tensor | None) -> bool:
        """A mean that is only logged weights nothing. Under manual optimization there is no one loss to go by."""
        if loss is None or not self.means or loss is self.means[-1]:
            return bool(self.means)
        return reaches([loss.grad_fn], {mean.grad_fn for mean in self.means})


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
    mean = weighted(losses, offer.weights).mean()
    if mean.requires_grad:
        offer.means.append(mean)
    return mean
