"""Which targets a step leaves out of its loss."""

import torch
from torch import Tensor

from yearning._runtime.reading.losses import LOSSES
from yearning._runtime.reading.trace import MASKED, Call, Trace, batch_parts


def declared_padding(call: Call, *, is_tokens: bool) -> set[int]:
    """The loss's `ignore_index`; and among tokens, the classes that it gives no weight.

    Where an example has one class, a weight of 0 only keeps the model from learning it, and its mistakes count.
    """
    padding = {call.options["ignore_index"]} if "ignore_index" in call.options else set()
    weights = call.options.get("weight")
    if is_tokens and LOSSES[call.function].kind == "classes" and isinstance(weights, Tensor):
        padding.update((weights == 0).nonzero().flatten().tolist())
    return padding


def masked_padding(trace: Trace, call: Call, ignore_index: int | None) -> set[int] | None:
    """The targets that the step masks by hand, as in `loss * (y != 0)`. None if no target value tells."""
    is_classes = LOSSES[call.function].kind == "classes"
    has_many_values = call.predictions.numel() > trace.rows * (call.predictions.shape[-1] if is_classes else 1)
    if has_many_values and not is_classes and MASKED in call.prediction_sources:
        return None
    padding, targets = set(), call.targets.flatten()
    for mask in trace.masks:
        if not has_many_values and mask.dtype != torch.bool and mask.all():
            continue  # a weight for each example
        is_from_targets = batch_parts(trace.sources(mask)) == batch_parts(call.target_sources)
        if not is_from_targets or mask.numel() != len(targets):
            return None
        is_kept = mask.flatten() != 0
        values = [ignore_index] if ignore_index is not None else targets[~is_kept].unique().tolist()
        if len(values) != 1 or not float(values[0]).is_integer() or not torch.equal(is_kept, targets != values[0]):
            return None
        padding.add(int(values[0]))
    return padding
