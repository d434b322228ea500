"""Whether dev and test look like one distribution, and whether splits share examples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from yearning.analysis.arrays import Array, codes
from yearning.analysis.blocks import Block
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result

Verdict = Literal["fine", "shared", "different"]

_LEVEL = 0.01  # for the labels, and again for the inputs
_MARGINS = 1.2  # of a 95% interval, which make that level on one side


@dataclass(frozen=True, repr=False)
class SplitCheck(Result):
    """The result of `check_splits`.

    Attributes:
        examples: the size of each split.
        shared: `shared[later][earlier]` lists the examples of one split whose input is also in an earlier one.
        separability: the AUC with which a classifier tells test inputs from dev's; 0.5 is not at all.
        features: those that differ most, if the inputs do.
        labels_p_value: for dev and test having the same distribution of labels.
    """

    examples: Mapping[str, int]
    shared: Mapping[str, Mapping[str, tuple[int, ...]]]
    separability: Estimate | None = None
    features: tuple[str, ...] = ()
    labels_p_value: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def inputs_differ(self) -> bool:
        auc = self.separability
        return auc is not None and auc.value - 0.5 > _MARGINS * (auc.value - auc.bounds[0])

    @property
    def labels_differ(self) -> bool:
        return self.labels_p_value is not None and self.labels_p_value < _LEVEL

    @property
    def verdict(self) -> Verdict:
        if any(rows for earlier in self.shared.values() for rows in earlier.values()):
            return "shared"
        return "different" if self.inputs_differ or self.labels_differ else "fine"

    def blocks(self) -> Iterator[Block]:
        lines = [
            f"{len(rows):,} of the {self.examples[later]:,} examples of {later} {'is' if len(rows) == 1 else 'are'} "
            f"also in {name}."
            for later, earlier in self.shared.items()
            for name, rows in earlier.items()
            if rows
        ]
        fix = "Unless inputs repeat by nature, drop the copies before you split; `.shared` lists them."
        yield " ".join([*lines, fix]) if lines else f"No example is in two of {', '.join(self.examples)}."
        findings = []
        if self.separability:
            can = "can" if self.inputs_differ else "can't"
            most = f", most by {', '.join(self.features)}" * bool(self.features)
            findings.append(f"A classifier {can} tell test inputs from dev's: AUC {self.separability:.2f}{most}.")
        if self.labels_p_value is not None:
            findings.append(
                f"Their labels {'differ' if self.labels_differ else 'look alike'} (p = {self.labels_p_value:.2g})."
            )
        if self.inputs_differ or self.labels_differ:
            findings.append("What you tune on dev may not carry over to test: pool them, and split at random.")
        yield from (" ".join(findings), *self.notes)


def labels_p_value(dev: Array, test: Array) -> float:
    """Kolmogorov-Smirnov for numbers; chi-squared for classes, with the rare ones pooled."""
    both = np.concatenate([dev, test])
    classes = codes(both)
    if both.dtype.kind == "f" and (both != np.floor(both)).any():
        return float(stats.ks_2samp(dev, test, method="asymp").pvalue)
    counts = np.stack([np.bincount(side, minlength=classes.max() + 1) for side in np.split(classes, [len(dev)])])
    is_rare = counts.sum(0) * min(len(dev), len(test)) / len(both) < 5
    counts = np.column_stack([counts[:, ~is_rare], counts[:, is_rare].sum(1)])
    counts = counts[:, counts.any(0)]
    return float(stats.chi2_contingency(counts).pvalue) if counts.shape[1] > 1 else 1.0
