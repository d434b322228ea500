"""A whole run in a few lines."""

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.result import Advice
from yearning.analysis.blocks import Notes, as_text
from yearning.analysis.decomposition import summary as decompositions
from yearning.analysis.decomposition.rules import NEEDS_OPTIMAL, NEEDS_TRAIN_DEV


def brief(evidence: Evidence, advice: Advice) -> str:
    """The table of errors, the advice, and whichever verdicts and notes the advice has not quoted."""
    whole, review, text = evidence.decomposition, evidence.error_analysis, advice.brief()
    lines = [f"Learning curve: {evidence.learning_curve.headline}"] if evidence.learning_curve else []
    results = (
        review,
        evidence.weighting,
        evidence.tuned_weights,
        evidence.noise,
        evidence.verification,
        evidence.scorecard,
    )
    lines += [result.headline for result in results if result]
    if review and review.train_label_errors and len(review.train_label_errors.indices):
        lines.append(f"{review.train_label_errors.headline_about('training labels')} Hard examples look the same.")
    notes = (note for result in (whole, evidence.learning_curve, *results) if result for note in result.notes)
    lines += [note for note in notes if note not in (NEEDS_OPTIMAL, NEEDS_TRAIN_DEV)]  # those are questions
    quoted = " ".join(text.split())
    others = Notes([line for line in dict.fromkeys(lines) if line not in quoted])
    before, after = (
        (decompositions.errors_table(whole), decompositions.threshold_sections(whole)) if whole else ((), ())
    )
    return "\n\n".join(filter(None, [as_text(before), text, as_text([others, *after])]))
