"""Deciding which call in a traced step is its loss, or why none can be trusted."""

import math

import torch
from torch import Tensor

from yearning._runtime.reading.losses import LOSSES, Loss
from yearning._runtime.reading.trace import MODEL, Call, Trace, batch_parts

_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 5e-3}


class UnreadableError(Exception):
    """The step does something that we would misreport. The message says what."""


def find_loss(trace: Trace) -> tuple[Call, Loss] | None:
    """The step's one comparison of the model with its targets. None if it has no loss that we know."""
    rows = trace.rows
    known = [call for call in trace.calls if not LOSSES[call.function].by_hand]
    if not known:
        return _find_loss_by_hand(trace)
    # Distillation and consistency terms compare the model with a model; penalties, with a constant.
    calls = [call for call in known if MODEL not in call.target_sources]
    calls = [call for call in calls if batch_parts(call.target_sources)] or calls
    if not calls:
        raise UnreadableError("the targets of its loss come from a model, not from the batch")
    call = calls[0]
    if not all(
        are_close(call.predictions, other.predictions) and are_close(call.targets, other.targets) for other in calls[1:]
    ):
        raise UnreadableError(f"it computes {len(calls)} losses on different outputs or targets")

    loss = LOSSES[call.function]
    if loss.kind == "values" and call.predictions.shape != call.targets.shape and rows > 1:
        _refuse_broadcasting(call)
    has_many_values = call.predictions.numel() > rows * (call.predictions.shape[-1] if loss.kind == "classes" else 1)
    for mask in trace.masks:
        if has_many_values or mask.dtype == torch.bool or not mask.all():
            raise UnreadableError("it masks its loss by hand, so we can't tell which targets count")
    explained = batch_parts(call.prediction_sources | call.target_sources)
    is_weighted_by_hand = call.options.get("reduction") == "none" or call.options.get("weight") is not None
    if not is_weighted_by_hand and any(batch_parts(trace.sources(value)) - explained for value in trace.reported):
        raise UnreadableError(f"its loss depends on more of the batch than its {call.function.__name__} does")
    return call, loss


def are_close(first: Tensor, second: Tensor) -> bool:
    """Equal but for the rounding that the order of a sum, or a row's place in the batch, can cause."""
    if first.numel() != second.numel():
        return False
    tolerance = max(_TOLERANCES.get(tensor.dtype, 2e-3) for tensor in (first, second))
    if not (first.is_floating_point() or second.is_floating_point()):
        return torch.equal(first.flatten().long(), second.flatten().long())
    first, second = (tensor.flatten().float().nan_to_num(0, 0, 0) for tensor in (first, second))
    return not first.numel() or bool((first - second).abs().max() <= tolerance * first.abs().max())


def _find_loss_by_hand(trace: Trace) -> tuple[Call, Loss] | None:
    """A subtraction that reproduces the step's loss, or a pick of each label's probability."""
    for call in trace.calls:
        if call.after is not None and not call.after.is_first_time:
            continue  # inside a loop, whose length may differ in the next batch
        loss = LOSSES[call.function]
        if loss.kind == "values":
            distance = (call.predictions.float() - call.targets.float()).abs()
            for is_absolute, errors in ((False, distance.square()), (True, distance)):
                if _is_reported(trace, errors):
                    if call.predictions.shape != call.targets.shape:
                        _refuse_broadcasting(call)
                    return call, loss._replace(absolute=is_absolute)
        elif trace.reported and call.predictions.is_floating_point():
            scores, ones = (
                call.predictions.float(),
                torch.ones(call.predictions.shape[:-1], device=call.targets.device),
            )
            for outputs, probabilities in (("logits", scores.exp()), ("probabilities", scores)):
                if not torch.allclose(probabilities.sum(-1), ones, atol=0.02):
                    continue
                picked = -probabilities.gather(-1, call.targets.long().unsqueeze(-1) % scores.shape[-1]).log()
                # Variants such as focal loss can't be reproduced, but with one label each they hide no mask.
                if _is_reported(trace, picked) or _has_one_label_each(trace, call):
                    return call, loss._replace(outputs=outputs)  # type: ignore[arg-type]
    return None


def _has_one_label_each(trace: Trace, call: Call) -> bool:
    return call.targets.shape == (trace.rows,) and len(trace.calls) == 1


def _is_reported(trace: Trace, errors: Tensor) -> bool:
    mean, total = errors.mean().item(), errors.sum().item()
    totals = (mean, total, total / len(errors) if errors.ndim else total)
    candidates = (*totals, *(value / 2 for value in totals), math.sqrt(mean) if mean >= 0 else mean)
    return any(
        math.isclose(value.item(), candidate, rel_tol=_TOLERANCES.get(value.dtype, 1e-4))
        for value in trace.reported
        for candidate in candidates
    )


def _refuse_broadcasting(call: Call) -> None:
    if torch.broadcast_shapes(call.predictions.shape, call.targets.shape).numel() != call.targets.numel():
        raise ValueError(
            f"The step's loss compares predictions of shape {tuple(call.predictions.shape)} with targets of "
            f"shape {tuple(call.targets.shape)}. They broadcast, so every prediction is compared with every "
            "target and the model trains on the wrong loss. Make the shapes equal, as with `.squeeze(-1)`."
        )
