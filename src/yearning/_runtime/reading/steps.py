"""Which of the module's steps to read a split with."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from yearning._runtime.data.batches import leaves
from yearning._runtime.reading.memory import Step
from yearning._runtime.reading.probe import Probe
from yearning._runtime.reading.recognition import MaskedError, Recognised, UnreadableError, are_close, find_loss
from yearning._runtime.reading.trace import Call, Trace

_OWN_STEPS = {"train": "training_step", "test": "test_step"}
_STEADINESS_CHECKS = 4


class Choice(NamedTuple):
    name: str
    step: Step
    trace: Trace
    loss: Recognised


def step_for_dev(probe: Probe, ignore_index: int | None) -> Choice:
    """`validation_step`, unless it has no loss: then `training_step`, if that runs the model the same way."""
    traces: dict[str, Trace] = {}
    doubt: UnreadableError | None = None
    for name in ("validation_step", "training_step"):
        if (step := probe.step(name)) is None:
            continue
        trace = traces[name] = probe.trace(step)
        try:
            loss = find_loss(trace, ignore_index)
        except UnreadableError as error:  # a second loss in validation is often only a figure to log
            if isinstance(error, MaskedError) or name == "training_step":
                raise
            loss, doubt = None, error
        if loss:
            validation = traces.get("validation_step", trace)
            if validation is trace or _ends_alike(validation, loss.call):
                return Choice(name, step, trace, loss)
            if validation.failure is None:
                raise doubt or UnreadableError(
                    "validation_step has no loss that we know, and runs the model its own way"
                )
    for name, trace in traces.items():
        if trace.failure is not None:
            raise UnreadableError(f"a trial of {name} failed with {trace.failure!r}") from trace.failure
    raise doubt or UnreadableError("its step calls no loss that we know on a batch")


def own_step(probe: Probe, for_dev: Choice, ignore_index: int | None) -> Choice | None:
    """The step written for a train or test split, if it prepares the split's batches otherwise than dev's does."""
    name = _OWN_STEPS.get(probe.role, for_dev.name)
    if name == for_dev.name or (step := probe.step(name)) is None:
        return None
    borrowed, own = probe.trace(for_dev.step), probe.trace(step)
    if borrowed.failure is not None and not borrowed.calls:  # the split's batches have another structure
        loss = find_loss(own, ignore_index)
        return loss and Choice(name, step, own, loss)
    # Another shape is test-time augmentation, and a random difference is training's; dev's step suits both.
    repeats = (probe.trace(step) for _ in range(_STEADINESS_CHECKS))
    if not _feed_differently(borrowed, own) or any(_feed_differently(own, repeat) for repeat in repeats):
        return None
    if (loss := find_loss(own, ignore_index)) is None:
        raise UnreadableError(f"{name} prepares its input otherwise than {for_dev.name}, and has no loss that we know")
    return Choice(name, step, own, loss)


def objection_to_skipping_training(probe: Probe, chosen: Choice, for_dev: Choice) -> str | None:
    """Leaving out what is done to batches only in training removes augmentation, but perhaps preparation too."""
    if not probe.is_trainers_training_data or (step := probe.step("training_step")) is None:
        return None
    fix = "Give `train=` and `train_dev=`, or a learning curve's `clean_train=`, prepared as dev is."
    trained, *repeats = (probe.trace(step, as_in_training=True) for _ in range(_STEADINESS_CHECKS))
    evaluated = probe.trace(chosen.step)
    inputs = [trace.first_input for trace in (for_dev.trace, evaluated, trained) if trace.first_input is not None]
    if len(inputs) == 3 and _distance(inputs[1], inputs[0]) > max(1.0, 3 * _distance(inputs[2], inputs[0])):
        raise ValueError(
            "The training examples reach dev's scale only in training, through a transfer hook or a random step "
            f"that evaluation must skip. {fix}"
        )
    if _feed_differently(evaluated, trained) and not any(_feed_differently(trained, repeat) for repeat in repeats):
        return f"A transfer hook changes batches only in training, and not at random, so train error may be off. {fix}"
    return None


def _feed_differently(first: Trace, second: Trace) -> bool:
    """Whether one layer comes first in both, and gets other values of the same shape."""
    ours, theirs = first.first_input, second.first_input
    if ours is None or theirs is None or first.first_layer is not second.first_layer:
        return False
    return ours.shape == theirs.shape and not are_close(ours, theirs)


def _distance(values: Tensor, reference: Tensor) -> float:
    (spread, mean), (unit, centre) = (torch.std_mean(part.float()) for part in (values, reference))
    return (
        float((mean - centre).abs() / unit + (spread / unit).log().abs())
        if unit > 0 and reference.is_floating_point()
        else math.nan
    )


def _ends_alike(validation: Trace, training: Call) -> bool:
    """Whether a `validation_step` without a loss gets from the network what the loss of `training_step` does."""
    ends = (validation.last_finish, training.after)
    if ends[0] is None:
        return validation.failure is None
    if ends[1] is None or (ends[0].module, ends[0].is_first_time) != (ends[1].module, ends[1].is_first_time):
        return False
    ours, theirs = (
        [leaf for leaf in leaves(end.output) if isinstance(leaf, Tensor) and leaf.ndim] for end in ends if end
    )
    if len(ours) != len(theirs) or not all(map(are_close, ours, theirs, strict=True)):
        return False
    # A prior or a margin that only training adds to the scores would change the predicted class.
    scores = [part for part in ours if part.shape == training.predictions.shape and training.targets.ndim < part.ndim]
    return not scores or any(_ranks_alike(part, training.predictions) for part in scores)


def _ranks_alike(first: Tensor, second: Tensor) -> bool:
    return torch.equal(second.gather(-1, first.argmax(-1, keepdim=True)).squeeze(-1), second.amax(-1))
