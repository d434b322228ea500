"""What stands around the ranked items: the headline, what won't help, and what is still open."""

import math
from collections.abc import Iterator

from yearning.analysis.advice.case import BIAS, EXPLAINS, NOTICEABLE, SUBSTANTIAL, Case
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.misleading import NO_BETTER
from yearning.analysis.result import OTHER_WEIGHTS, STALE
from yearning.analysis.text import figure, phrase


def headline(case: Case) -> str:
    evidence = case.evidence
    if whole := case.whole:
        test = f", and on test {case.show(whole.test)}" if whole.test else ""
        dev = f"The {whole.error_name} on dev is {case.show(whole.dev)}{test}. " * math.isfinite(whole.dev.value)
        if whole.verdict == "withheld":
            return f"{dev}The verdict is withheld. {' '.join(whole.notes[:1])}".rstrip()
        return dev + whole.headline
    if case.curve:
        return case.curve.headline
    if review := evidence.error_analysis:
        return f"The {review.error_name} on {review.split} is {phrase(review.error, review.is_rate)}."
    others = (evidence.verification, evidence.noise, evidence.tuned_weights, evidence.scorecard)
    return next((result.headline for result in others if result), "Nothing that was measured says what to do.")


def caveats(case: Case) -> Iterator[str]:
    if not case.evidence.is_finished:
        step = case.evidence.history[-1].step if case.evidence.history else None
        yield f"The fit did not finish; this is its last saved state{f', at step {step:,}' if step else ''}."
    if case.dev_set:
        yield f"Of the dev sets, this is about the worst, {case.dev_set}."
    result = case.evidence.decomposition or case.evidence.error_analysis or case.evidence.verification
    notes = (*(result.notes if result else ()), *(case.whole.notes if case.whole else ()))
    grave = (note for note in notes if note == STALE or note.startswith(OTHER_WEIGHTS) or NO_BETTER in note)
    yield from (note for note in dict.fromkeys(grave) if note not in headline(case))


def dead_ends(case: Case, advised: set[str]) -> Iterator[tuple[str, str]]:
    whole, found = case.trusted, case.evidence.verification
    # The gaps of a model that has not learned, or of an error that misleads, rule nothing out.
    if whole and whole.causes and not advised & {"start_learning", "better_metric"}:
        little = (NOTICEABLE if "bias" in whole.gaps else SUBSTANTIAL) * case.room.value
        small = {name for name, gap in whole.gaps.items() if gap.bounds[1] < little}
        if case.target is not None and whole.train.value > case.target:  # its turn will come
            small -= set(BIAS)
        for names, key, action in (
            (("variance", "variance_or_mismatch"), "more_data", "more of the same training data"),
            (BIAS, "bigger_model", "a bigger model or longer training"),
            (("data_mismatch",), "match_dev", "data more like dev"),
        ):
            for name in sorted(small.intersection(names)) if key not in advised else ():
                most, title = whole.gaps[name].bounds[1], GAPS[name].title
                yield (
                    action,
                    f"{title} is at most {figure(most, is_rate=case.is_rate)}."
                    if most > 0
                    else f"there is no {title}.",
                )
    if case.curve and case.curve.verdict in ("plateau", "high_bias") and "more_data" not in advised:
        yield "more of the same training data", "the learning curve says that it would help little."
    if found and "widen_search" not in advised and (found.verdict == "scoring" or found.wider in ("hurts", "no_gain")):
        yield (
            "a wider beam",
            "the model prefers its wrong outputs." if found.verdict == "scoring" else "it was measured not to help.",
        )
    if case.evidence.noise and case.evidence.noise.verdict == "overfit":
        yield "more synthesis from the same noise", "the model has learned those recordings."


def open_questions(case: Case, advised: set[str]) -> list[str]:
    whole, review = case.whole, case.review
    causes = whole.causes if whole else ()
    is_open = {
        "decomposition": whole is None,
        "train_dev": "variance_or_mismatch" in causes,
        "optimal_error": "bias" in causes,
        "more_examples": whole is not None and whole.verdict == "cant_tell",
        "sources": whole is not None
        and len(whole.sources) > 1
        and not ("separate_sources" in advised or case.evidence.tuned_weights),
        "learning_curve": "more_data" in advised and case.curve is None,
        "target_error": whole is not None and case.target is None,
        "error_analysis": case.evidence.error_analysis is None,
        "tags": review is not None and review.tally is None and review.mistakes["eyeball"] > 0,
    }
    return [] if case.has_diverged or case.meets_target else [key for key, applies in is_open.items() if applies]


def checks(case: Case, advised: set[str]) -> list[str]:
    whole = case.trusted
    sure = whole.sure_errors.get("dev") if whole else None
    applies = {
        "metric": not case.has_diverged,
        "expert": bool(advised & {"more_data", "bigger_model"}),
        "optimal": whole is not None and "avoidable_bias" in whole.causes,
        "realism": bool(advised & {"match_dev", "more_noise", "fix_slice"}),
        "labels": bool(
            whole and sure and sure.bounds[0] > EXPLAINS * whole.dev.value and "data_mismatch" not in whole.causes
        ),
    }
    return [key for key, needed in applies.items() if needed]
