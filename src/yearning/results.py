"""The types of the results, for annotations and `from_dict`."""

from yearning.analysis.advice.result import Advice, Item, Question
from yearning.analysis.comparison.result import Comparison
from yearning.analysis.curves.result import Curve
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.gains.result import Gains
from yearning.analysis.importance.result import ImportanceWeights
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.review.confusions import Confusions
from yearning.analysis.review.result import Review
from yearning.analysis.review.tally import Tally
from yearning.analysis.scoring.result import Card
from yearning.analysis.slices.result import Slice, Slices
from yearning.analysis.split_check import SplitCheck
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.thresholds.result import Threshold, Thresholds
from yearning.analysis.verification.objective import Diagnosis
from yearning.analysis.verification.result import Verification
from yearning.analysis.weighting.result import Weighting
from yearning.analysis.weighting.tuned import Tuned
from yearning.report.loading import Run

__all__ = [
    "Advice",
    "Card",
    "Comparison",
    "Confusions",
    "Curve",
    "Decomposition",
    "Diagnosis",
    "Gains",
    "ImportanceWeights",
    "Item",
    "LabelErrors",
    "Question",
    "Review",
    "Run",
    "Slice",
    "Slices",
    "SplitCheck",
    "Synthesis",
    "Tally",
    "Threshold",
    "Thresholds",
    "Tuned",
    "Verification",
    "Weighting",
]
