"""Deciding which call in a traced step is its loss, or why none can be trusted."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from yearning._runtime.reading.losses import LOSSES, Loss
from yearning._runtime.reading.padding import declared_padding, masked_padding
from yearning._runtime.reading.trace import MODEL, Call, Trace, batch_parts

_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 5e-3}


class UnreadableError(Exception):
    """The step does something that we would misreport. The message says what."""


class MaskedError(UnreadableError):
    """The step leaves some targets out of its loss, and we can't tell which."""


class Recognised(NamedTuple):
    call: Call
    loss: Loss
    padding: set[int]


def find_loss(trace: Trace, ignore_index: int | None) -> Recognised | None:
    """The step's one comparison of the model with its targets. None if it has no loss that we know."""
    known = [call for call in trace.calls if not LOSSES[call.function].by_hand]
    if (found := _find_known_loss(trace, known) if known else _find_loss_by_hand(trace)) is None:
        return None
    call, loss = found
    if loss.kind == "values" and trace.rows > 1:
        _refuse_broadcasting(call)
    if (masked := masked_padding(trace, call, ignore_index)) is None:
        raise MaskedError("it masks its loss by hand, so we can't tell which targets count")
    inputs, labels = batch_parts(call.prediction_sources), batch_parts(call.target_sources)
    if loss.kind != "values" and call.targets.numel() == trace.rows and set() < labels < inputs:
        raise UnreadableError("the scores that its loss gets depend on the labels, as with a margin")
    return Recognised(call, loss, declared_padding(call, is_tokens=call.targets.numel() > trace.rows) | masked)


def _find_known_loss(trace: Trace, known: list[Call]) -> tuple[Call, Loss]:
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

    explained = batch_parts(call.prediction_sources | call.target_sources)
    is_weighted_by_hand = call.options.get("reduction") == "none" or call.options.get("weight") is not None
    if not is_weighted_by_hand and any(batch_parts(trace.sources(value)) - explained for value in trace.reported):
        raise UnreadableError(f"its loss depends on more of the batch than its {call.function.__name__} does")
    return call, LOSSES[call.function]._replace(absolute=all(LOSSES[other.function].absolute for other in calls))


def are_close(first: Tensor, second: Tensor) -> bool:
    """Equal but for the rounding that the order of a sum, or a row's place in the batch, can cause."""
    if first.numel() != second.numel():
        return False
    tolerance = max(_TOLERANCES.get(tensor.dtype, 2e-3) for tensor in (first, second))
    if not (first.is_floating_point() or second.is_floating_point()):
        return torch.equal(first.flatten().long(), second.flatten().long())
    first, second = (tensor.flatten().float().nan_to_num(0, 0, 0) for tensor in (first, second))
    return not first.numel() or bool((first - second).abs().max() <= tolerance * first.abs().max())


def sums_to_one(scores: Tensor, axis: int) -> bool:
    return bool(((scores.float().sum(axis) - 1).abs() < 0.02).all())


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
                    return call, loss._replace(absolute=is_absolute)
        elif trace.reported and call.predictions.is_floating_point():
            scores = call.predictions.float()
            for outputs, probabilities in (("logits", scores.exp()), ("probabilities", scores)):
                if not sums_to_one(probabilities, -1):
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
