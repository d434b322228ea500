"""A reader gets (predictions, targets) from the module for a batch, shaped as its `Task` expects."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor

from yearning._runtime.data.batches import leaves, shape
from yearning.analysis.tasks import Task

Pair = tuple[Any, Any]
Read = Callable[[Any, int, int], Pair]  # takes a batch on the device, its rows and its `dataloader_idx`


class Reader(ABC):
    task: Task

    @abstractmethod
    def reading(self) -> AbstractContextManager[Read]:
        """Ready the module for a pass."""


def by_example(task: Task, predictions: Tensor, targets: Tensor, rows: int, *, time_major: bool = False) -> Pair:
    """Put the examples first, undoing any flattening. Class scores must come with their classes last."""
    has_scores = task.has_classes and task.outputs != "answers"
    if has_scores and predictions.shape == targets.shape and targets.is_floating_point():  # one-hot or soft
        targets = targets.argmax(-1)
    classes = predictions.shape[-1:] if has_scores else ()
    values = predictions.shape[:-1] if has_scores else predictions.shape
    if values != targets.shape and _squeezed(values) != _squeezed(targets.shape):
        raise ValueError(
            f"Predictions of shape {tuple(predictions.shape)} don't match targets of shape "
            f"{tuple(targets.shape)} for a {task.name} task. Give one prediction for each target."
        )
    count, is_single = targets.numel(), task.name in ("binary", "multiclass")
    if count % rows or (is_single and count != rows):
        raise ValueError(
            f"A batch of {rows} examples gave {count} targets, which can't be matched to them for a "
            f"{task.name} task. Keep a row for each example, and mark padding with the target -100."
        )
    if is_single:
        wanted: tuple[int, ...] = (rows,)
    elif time_major:
        return predictions.reshape(-1, rows, *classes).transpose(0, 1), targets.reshape(-1, rows).T
    else:
        wanted = tuple(values) if values[:1] == (rows,) else (rows, -1)
    if values == wanted == targets.shape:
        return predictions, targets
    return predictions.reshape(*wanted, *classes), targets.reshape(wanted)


def refuse_one_hot(all_targets: Sequence[Tensor]) -> None:
    rows = [targets for targets in all_targets if targets.ndim == 2]
    if rows and all(((targets > 0.5).sum(-1) == 1).all() for targets in rows):
        raise ValueError(
            "These are one-hot targets. Set `task='multiclass'` to count wrong examples, or `task='multilabel'` "
            "to count wrong labels."
        )


def needs_predict(reason: str, batch: Any, *, is_masked: bool = False) -> ValueError:
    """The error for a module that can't be read unaided, with a `predict=` that fits its batches."""
    if hasattr(batch, "keys"):
        keys = [str(key) for key in batch.keys()]  # noqa: SIM118 (it may be a graph or a dataclass)
        target = next((key for key in keys if key.lower().startswith(("label", "target", "y"))), keys[-1])
        body, scores, targets = [], f"module(batch[{keys[0]!r}])", f"batch[{target!r}]"
    elif isinstance(batch, list | tuple) and len(batch) > 1:
        body, scores, targets = [f"x, y{', *_' if len(batch) > 2 else ''} = batch"], "module(x)", "y"
    else:
        body, scores, targets = [], "module(...)", "..."
    if is_masked:  # pasted as it is, this must fail rather than count the padding
        body.append("counted = ...  # True where a target counts")
        targets += ".masked_fill(~counted, -100)"
    body.append(f"return {scores}, {targets}  # call the model as your step does")
    parts = ", ".join(str(shape(leaf)) for leaf in leaves(batch))
    lines = "\n".join(f"        {line}" for line in body)
    return ValueError(
        f"yearning can't tell this module's predictions and targets: {reason}.\n"
        f"Give the callback `predict=predict`, where, for your batches of shapes {parts}:\n\n"
        f"    def predict(module, batch):\n{lines}\n\n"
        "It returns (predictions, targets) with a row for each example. If some targets are padding, give the "
        "callback their value as `ignore_index=`" + (", here -100." if is_masked else ".")
    )


def _squeezed(sizes: tuple[int, ...]) -> list[int]:
    return [size for size in sizes if size != 1]
