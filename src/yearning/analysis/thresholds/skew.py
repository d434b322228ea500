"""Where one of two classes is rare, the error rate says little, so a fit shows a threshold unasked."""

import numpy as np

from yearning.analysis.measures import Measurements
from yearning.analysis.thresholds.function import choose_threshold
from yearning.analysis.thresholds.result import Threshold

_RARE = 0.2


def threshold_if_skewed(measured: Measurements) -> tuple[Threshold, int] | tuple[None, None]:
    """The one with the best F1, on the probability of the rare class; and that class."""
    task, outcomes = measured.task, measured.outcomes
    if not (task.has_beliefs and task.class_count == 2) or np.isnan(outcomes.error).any():
        return None, None
    rare = int(outcomes.label.mean() < 0.5)
    is_rare, is_scored = outcomes.label == rare, outcomes.stored > 0
    if not 0 < is_rare.mean() <= _RARE:
        return None, None
    in_label, groups = outcomes.label_probability[is_scored], measured.groups
    scores = np.where(is_rare, in_label, 1 - in_label)
    return choose_threshold(scores, is_rare, groups=None if groups is None else groups[is_scored]), rare
