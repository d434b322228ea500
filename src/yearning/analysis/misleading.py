"""What a decomposition and a learning curve both say where the error alone would mislead."""

from yearning.analysis.estimate import Estimate
from yearning.analysis.text import figure

SKEWED = 0.2  # the error of the commonest answer
NO_BETTER = "better than always giving"
FAVOURS_RARE = (
    "The model gives the rare classes far more often than they occur, as class weights or a balancing sampler make it, "
    "so its error rate is no measure of bias. Measure with macro F1: `error=`."
)
_ROUNDING = 1e-12


def counts_mistakes(error_name: str) -> bool:
    """A plain error rate, of examples, labels or tokens, in which the common classes drown the rare ones."""
    return error_name.startswith("error rate")


def no_better_note(dev: Estimate, constant: float, *, is_rate: bool) -> str:
    """`constant` is the error of a model that ignores its input."""
    certainly = "no" if dev.value >= constant - _ROUNDING else "not clearly"
    answer = "the commonest answer" if is_rate else "one constant answer"
    note = f"On dev the model is {certainly} {NO_BETTER} {answer}, whose error is {figure(constant, is_rate=is_rate)}."
    return note + " If classes are skewed, measure with macro F1: `error=`." * (is_rate and constant < SKEWED)
