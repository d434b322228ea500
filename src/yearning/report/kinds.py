"""The kinds of result that a run can hold, by what their files' names begin with."""

from typing import Any, NamedTuple

from yearning.analysis.curves.result import Curve
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.review.result import Review
from yearning.analysis.scoring.result import Card
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.verification.result import Verification
from yearning.analysis.weighting.result import Weighting
from yearning.analysis.weighting.tuned import Tuned


class Kind(NamedTuple):
    result: Any
    title: str  # of its section in the report


KINDS = {
    "decomposition": Kind(Decomposition, "Where the error comes from"),
    "learning_curve": Kind(Curve, "Will more data help?"),
    "error_analysis": Kind(Review, "The mistakes"),
    "weighting": Kind(Weighting, "The sources and their weights"),
    "tuned_weights": Kind(Tuned, "Does the extra data help?"),
    "noise": Kind(Synthesis, "Synthesized noise"),
    "verification": Kind(Verification, "Search or model?"),
    "scorecard": Kind(Card, "Scorecard"),
}
