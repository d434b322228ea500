"""Class weights and balancing samplers make a model give its rare classes too often, on purpose.

Both the error rate and the search for wrong labels would take that for a fault, so they look for it in the outputs.
"""

import math

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.measures import Measurements

_SUBSTANTIAL = 0.4  # of the mistakes
_ABOVE_CHANCE = 0.1  # in mean recall
_OVERRATED = 1.5  # a class's total probability, against its count
_SETTLED = 1.02
_ROUNDS = 50


def favours_rare_classes(measured: Measurements) -> bool:
    """Whether much of the error is answers moved from common classes to rare ones. Plain models lean the other way.

    Tokens count one by one; the labels of a multilabel task, or the pixels of a mask, count together as yes and no.
    """
    outcomes = measured.outcomes
    if measured.task.name in ("regression", "sequences") or np.isnan(outcomes.error).any() or not len(outcomes.label):
        return False
    labels, predictions = outcomes.label.astype(np.int64), outcomes.prediction.astype(np.int64)
    if min(labels.min(), predictions.min()) < 0:
        return False
    counts = np.bincount(labels, minlength=predictions.max() + 1)
    is_rare, is_present = counts < counts.max() / 2, counts > 0
    moved, mistakes = is_rare[predictions].sum() - is_rare[labels].sum(), (labels != predictions).sum()
    # A model that has learned nothing gives rare classes too often as well.
    recalls = np.bincount(labels, labels == predictions, len(counts))[is_present] / counts[is_present]
    has_learned = recalls.mean() > 1 / len(recalls) + _ABOVE_CHANCE
    return bool(has_learned and moved > max(_SUBSTANTIAL * mistakes, 3 * math.sqrt(mistakes)))


def at_label_frequencies(labels: Array, in_label: Array, rivals: Array, in_rival: Array) -> Array:
    """Each rival's probability, once the classes are rescaled to get as much in all as their labels do.

    Only for a model's own training labels: it fits their frequencies, wrong ones and all, unless it was rebalanced.
    """
    width, both = int(max(labels.max(), rivals.max())) + 1, in_label + in_rival
    due, scales, shifted = np.bincount(labels, both, width) + 1, np.ones(width), in_rival
    for done in range(_ROUNDS):
        excess = (np.bincount(labels, both - shifted, width) + np.bincount(rivals, shifted, width) + 1) / due
        if excess.max() < (_SETTLED if done else _OVERRATED):
            break
        scales /= excess
        for_rival = scales[rivals] * in_rival
        shifted = both * for_rival / np.maximum(for_rival + scales[labels] * in_label, np.finfo(float).tiny)
    return shifted
