"""`find_label_errors`: suspect labels, from probabilities."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from yearning.analysis.arrays import Array, per_example, to_numpy
from yearning.analysis.intervals import rate_estimate
from yearning.analysis.labels.result import LabelErrors

if TYPE_CHECKING:
    from yearning.analysis.outcomes import Outcomes
    from yearning.analysis.tasks import Task

_CHUNK_VALUES = 2**17  # stays in the cache
_UNLEARNED, _TELLING_CLASS = 0.8, 10
_SUM_TOLERANCE = 0.02  # half precision over many classes


class Beliefs(NamedTuple):
    """What a model makes of each example's label, and of the likeliest other class: its rival."""

    labels: Array
    in_label: Array
    rivals: Array
    in_rival: Array

    @staticmethod
    def of_outcomes(outcomes: "Outcomes", task: "Task") -> Beliefs:
        """Outcomes don't say who came second. Of several classes, it gets the winner's share of what is left."""
        labels, predictions = outcomes.label.astype(np.int64), outcomes.prediction.astype(np.int64)
        in_label, confidence = (part[outcomes.stored > 0] for part in (outcomes.label_probability, outcomes.confidence))
        second = (1 - in_label) * (in_label if (task.classes or 2) > 2 else 1)
        in_rival = np.where(labels == predictions, np.minimum(second, in_label), confidence)
        return Beliefs(labels, in_label, predictions, in_rival)


def find_label_errors(labels: Any, probabilities: Any) -> LabelErrors:
    """Rank labels by how strongly a model prefers another class, and flag those where it is sure.

    score = (1 + p(likeliest other class) - p(label)) / 2. A label is flagged if another class gets over a half,
    and at least the mean probability that it gets on its own examples: the threshold of confident learning.

    Args:
        labels: (n,) classes, numbered from 0.
        probabilities: (n, classes), or (n,) for class 1 of two. They must come from a model that was not trained on
            these examples. For a training set, use `ErrorAnalysis`, which reads the fit's own dynamics.

    >>> find_label_errors([0, 0, 1, 1, 1], [0.1, 0.2, 0.9, 0.8, 0.05]).indices.tolist()
    [4]
    """
    probabilities = to_numpy(probabilities)
    if probabilities.ndim not in (1, 2) or not probabilities.size or probabilities.dtype.kind not in "biuf":
        raise ValueError(f"`probabilities` has shape {probabilities.shape}. Give numbers of shape (examples, classes).")
    if probabilities.size == len(probabilities):
        if probabilities.dtype.kind != "f" and probabilities.max() > 1:
            raise ValueError("`probabilities` holds classes. Give a probability for each class: (examples, classes).")
        probabilities = np.column_stack([1.0 - probabilities, probabilities])
    classes = _classes(per_example(labels, "labels", len(probabilities)), probabilities.shape[1])
    return suspects(_beliefs(classes, probabilities), is_held_out=True)


def _beliefs(labels: Array, probabilities: Array) -> Beliefs:
    count, width = probabilities.shape
    dtype = np.promote_types(probabilities.dtype, np.float32)
    found = Beliefs(labels, np.empty(count, dtype), np.empty(count, np.int64), np.empty(count, dtype))
    step = max(_CHUNK_VALUES // width, 1)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        chunk = np.array(probabilities[rows], dtype, order="C")
        _refuse_other_scores(chunk, start)
        flat, starts = chunk.reshape(-1), np.arange(len(chunk)) * width
        found.in_label[rows] = flat[at_label := starts + labels[rows]]
        flat[at_label] = -1
        found.rivals[rows] = chunk.argmax(1)
        found.in_rival[rows] = flat[starts + found.rivals[rows]]
    return found


def suspects(beliefs: Beliefs, *, is_held_out: bool, ids: Array | None = None) -> LabelErrors:
    """`ids`: the examples' indices, if they are not just their positions."""
    labels, in_label, rivals, in_rival = beliefs
    scores = (1 + in_rival.astype(np.float64) - in_label) / 2
    lost = np.flatnonzero(in_rival > in_label)
    if is_held_out:
        counts = np.bincount(labels, minlength=int(rivals.max()) + 1)
        usual = np.where(counts, np.bincount(labels, in_label, len(counts)) / np.maximum(counts, 1), in_label.mean())
        flagged = lost[in_rival[lost] > np.maximum(usual - 1e-6, 0.5)[rivals[lost]]]
    else:  # a label that is soon memorised leaves its rival under a half, but far above the other examples' rivals
        flagged = np.flatnonzero(in_rival > np.clip(3 * np.quantile(in_rival, 0.9), 0.25, 0.5))
    # Where the model rejects nearly a whole class, it has not learned that class.
    sizes = np.bincount(labels)
    is_unlearned = (np.bincount(labels[lost], minlength=len(sizes)) > _UNLEARNED * sizes) & (sizes >= _TELLING_CLASS)
    flagged = flagged[~is_unlearned[labels[flagged]]]
    flagged = flagged[np.argsort(-scores[flagged], kind="stable")]
    if ids is not None:
        scores, by_position = np.full(int(ids.max()) + 1, np.nan), scores
        scores[ids] = by_position
    return LabelErrors(
        indices=flagged if ids is None else ids[flagged],
        labels=labels[flagged],
        suggestions=rivals[flagged],
        examples=len(labels),
        share=rate_estimate(len(flagged) / len(labels), len(labels)),
        share_of_error=rate_estimate(len(flagged) / len(lost), len(lost)) if is_held_out and len(lost) else None,
        scores=scores,
    )


def _classes(labels: Array, count: int) -> Array:
    fix = f"`probabilities` has {count} classes. Give each label as its column's number, from 0."
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"`labels` holds texts, such as {str(labels[0])!r:.40}, but {fix}")
    is_class = (labels >= 0) & (labels < count) & (labels.dtype.kind != "f" or labels == np.floor(labels))
    if not is_class.all():
        raise ValueError(f"`labels` is {labels[is_class.argmin()]} at row {is_class.argmin():,}, but {fix}")
    return labels.astype(np.int64, copy=False)


def _refuse_other_scores(chunk: Array, start: int) -> None:
    is_fine = np.abs(chunk @ np.ones(chunk.shape[1], chunk.dtype) - 1) <= _SUM_TOLERANCE
    if not is_fine.all() or chunk.min() < 0:
        row = int((is_fine & (chunk >= 0).all(1)).argmin())
        shown = np.array2string(chunk[row], precision=3, threshold=6)
        raise ValueError(
            f"Row {start + row:,} of `probabilities` is {shown}. Each row must lie in [0, 1] and add up to 1: "
            "put logits through a softmax, or a sigmoid for two classes, and drop rows that are NaN."
        )
