"""A whole run in a few lines."""

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.result import Advice
from yearning.analysis.curves import summary as curves
from yearning.analysis.decomposition import summary as decompositions
from yearning.analysis.decomposition.rules import NEEDS_OPTIMAL, NEEDS_TRAIN_DEV
from yearning.analysis.text import printable, wrap


def brief(evidence: Evidence, advice: Advice) -> str:
    """The table of errors, the advice, and whichever verdicts and notes the advice has not quoted."""
    whole, review, text = evidence.decomposition, evidence.error_analysis, advice.brief()
    lines = [f"Learning curve: {curves.headline(evidence.learning_curve)}"] if evidence.learning_curve else []
    results = (
        review,
        evidence.weighting,
        evidence.tuned_weights,
        evidence.noise,
        evidence.verification,
        evidence.scorecard,
    )
    lines += [result.headline() for result in results if result]
    if review and review.train_label_errors and len(review.train_label_errors.indices):
        lines.append(review.train_label_errors.headline("training labels"))
    notes = (note for result in (whole, evidence.learning_curve, *results) if result for note in result.notes)
    lines += [printable(note) for note in notes if note not in (NEEDS_OPTIMAL, NEEDS_TRAIN_DEV)]  # those are questions
    quoted = " ".join(text.split())
    others = "\n".join(wrap(line, "- ") for line in dict.fromkeys(lines) if line not in quoted)
    parts = [decompositions.errors_table(whole) if whole else "", text, others]
    return "\n\n".join(filter(None, [*parts, *(decompositions.threshold_sections(whole) if whole else ())]))
