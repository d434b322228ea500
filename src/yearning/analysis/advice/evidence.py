"""Everything that a run has measured. Any of it may be missing."""

from dataclasses import dataclass

from yearning.analysis.curves.result import Curve
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.review.result import Review
from yearning.analysis.scoring.result import Card
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.verification.result import Verification
from yearning.analysis.weighting.result import Weighting
from yearning.analysis.weighting.tuned import Tuned


@dataclass(frozen=True, repr=False)
class Evidence:
    """The results are named as their files are.

    Attributes:
        history: the decomposition at each measurement of the fit.
        training_loss: (step, mean loss since the point before).
        has_decayed: whether the learning rate ended below half of its highest.
        frozen_share: of the parameters, those that were not being trained at the end.
        is_in_label_order: whether training met one class after another, unshuffled.
        is_one_dev: False if the error analysis is of other examples than the decomposition's dev.
        is_finished: False if the fit was killed or failed, or is still going.
    """

    decomposition: Decomposition | None = None
    learning_curve: Curve | None = None
    error_analysis: Review | None = None
    weighting: Weighting | None = None
    tuned_weights: Tuned | None = None
    noise: Synthesis | None = None
    verification: Verification | None = None
    scorecard: Card | None = None
    history: tuple[Decomposition, ...] = ()
    training_loss: tuple[tuple[int, float], ...] = ()
    has_decayed: bool = False
    frozen_share: float = 0.0
    is_in_label_order: bool = False
    is_one_dev: bool = True
    is_finished: bool = True
