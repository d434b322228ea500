"""What a fit believes of each training label, averaged over the time before it has memorised them."""

import base64

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.labels.function import Beliefs, suspects
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.rebalancing import at_label_frequencies

_FIELDS = [
    ("label", "<i4"),
    ("rival", "<i4"),
    ("lead", "<f4"),
    ("in_label", "<f4"),
    ("in_rival", "<f4"),
    ("weight", "<f4"),
]
_MOST_CHANGED = 0.01


class Dynamics:
    """Keeps six numbers for each example, however many classes and epochs there are."""

    def __init__(self, examples: int) -> None:
        self._sums = np.zeros(examples, _FIELDS)

    def __len__(self) -> int:
        return len(self._sums)

    def add(self, ids: Array, beliefs: Beliefs) -> None:
        """Take a stretch of training. A model tells nothing before it has learned, nor once it fits everything."""
        is_usable = np.isfinite(beliefs.in_label + beliefs.in_rival)
        ids, beliefs = ids[is_usable], Beliefs(*(values[is_usable] for values in beliefs))
        if not len(ids):
            return
        error = (np.count_nonzero(beliefs.in_rival > beliefs.in_label) + 1) / (len(ids) + 1)
        weight = error * float(beliefs.in_label.mean()) ** 2
        sums = self._sums
        label, rival, lead = sums["label"], sums["rival"], sums["lead"]
        was_seen = sums["weight"][ids] > 0
        is_changed = was_seen & (label[ids] != beliefs.labels)
        label[ids] = beliefs.labels
        is_changed |= label[ids] != beliefs.labels  # between two visits of this stretch
        if is_changed.mean() > _MOST_CHANGED:
            raise ValueError("an example's label changes from one visit to the next")
        for name, values in (("in_label", beliefs.in_label), ("in_rival", beliefs.in_rival), ("weight", 1)):
            np.add.at(sums[name], ids, np.float32(weight) * values)
        # Boyer and Moore's majority vote finds the usual rival without a count for each class.
        votes = weight * beliefs.in_rival
        new_lead = lead[ids] + np.where(rival[ids] == beliefs.rivals, votes, -votes)
        rival[ids], lead[ids] = np.where(new_lead <= 0, beliefs.rivals, rival[ids]), np.abs(new_lead)

    def suspects(self) -> LabelErrors | None:
        if not len(ids := np.flatnonzero(self._sums["weight"])):
            return None
        seen = self._sums[ids]
        labels, rivals = seen["label"].astype(np.int64), seen["rival"].astype(np.int64)
        in_label, in_rival = seen["in_label"] / seen["weight"], seen["in_rival"] / seen["weight"]
        fair = at_label_frequencies(labels, in_label, rivals, in_rival)
        beliefs = Beliefs(labels, in_label + (in_rival - fair), rivals, fair)
        return suspects(beliefs, is_held_out=False, ids=ids)

    def to_text(self) -> str:
        return base64.b64encode(self._sums.tobytes()).decode()

    @staticmethod
    def from_text(text: str) -> Dynamics:
        dynamics = Dynamics(0)
        dynamics._sums = np.frombuffer(base64.b64decode(text), _FIELDS).copy()
        return dynamics
