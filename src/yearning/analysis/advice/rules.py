"""From evidence to ranked advice. Every rule for an item is in this file; the words are in `remedies.py`.

1. Each diagnostic proposes remedies, with the most that each could take off the error.
2. A particular cause (wrong labels, a conflicting source, reused noise, a slice) takes the place of the gaps that it
   explains, since their general remedies would treat its symptoms.
3. What makes the measurements themselves doubtful comes first. The causes follow by their share of the error, then
   what needs no training, and then what is merely worth a try.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from yearning.analysis.advice import context
from yearning.analysis.advice.case import BIAS, NOTICEABLE, SUBSTANTIAL, TO_DEV, Case, Proposal, Tier
from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.remedies import CHECKS, MEASUREMENTS, REMEDIES
from yearning.analysis.advice.result import Advice, Item, Question, Verdict
from yearning.analysis.advice.trends import describe, doublings_left, fall_of, has_barely_begun, pace_of
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.estimate import Estimate
from yearning.analysis.gains.estimation import is_clear
from yearning.analysis.misleading import SKEWED, counts_mistakes
from yearning.analysis.review.sheet import MISLABELED, column_key
from yearning.analysis.text import phrase, printable

BRISK = 0.2  # of the bias, lost with each doubling of the steps
WITHIN_REACH = 0.5  # of the bias, for all the further doublings together
STILL_FALLING = 0.15  # of the training loss over the second half of the fit, where the errors show no pace
FITTED = 0.1  # of the first training loss
TOO_FEW_STEPS = 100  # for a flat loss to mean anything: it is flat at first, too
CLOSED_BY_DATA = 0.5  # of the variance, by as much more data as people usually get
MOSTLY_FROZEN = 0.8  # of the parameters. A teacher or an averaged copy makes it a half
NARROW_SLICE = 0.4  # of the examples


def advise(evidence: Evidence) -> Advice:
    """The same evidence always gives the same advice."""
    case = Case(evidence)
    rules = [doubts]
    if not case.has_diverged:
        rules += [search]
        if not case.meets_target:  # these have evidence of their own, so a target that is met by a hair can't hide them
            rules += [wrong_labels, reused_noise]
        if not case.is_good_enough:
            rules += [conflict, slices, gaps, curve_alone, tags, quick_wins]
    proposals = [proposal for rule in rules for proposal in rule(case)]
    ranked = _ranked(proposals)
    keys = {proposal.key for proposal in ranked}
    verdict: Verdict = "act" if ranked else "meets_target" if case.meets_target else "cant_tell"
    return Advice(
        verdict,
        context.headline(case),
        tuple(map(_item, ranked)),
        {} if case.has_diverged or case.is_good_enough else dict(context.dead_ends(case, keys)),
        tuple(Question(key, *MEASUREMENTS[key]) for key in context.open_questions(case, keys)),
        tuple(CHECKS[key] for key in context.checks(case, keys)),
        tuple(context.caveats(case)),
    )


def _ranked(proposals: list[Proposal]) -> list[Proposal]:
    explained = {gap for proposal in proposals for gap in proposal.explains}
    kept = []
    for proposal in proposals:
        replaced = [other.share for other in proposals if other.gap in proposal.explains]
        if proposal.gap not in explained:
            kept.append(replace(proposal, share=max([proposal.share, *replaced])))
    ranked = sorted(kept, key=lambda proposal: (proposal.tier, -proposal.share))
    return list({(item.key, item.what): item for item in reversed(ranked)}.values())[::-1]


def _item(proposal: Proposal) -> Item:
    action, code, risk = (text.replace("{what}", proposal.what) for text in REMEDIES[proposal.key])
    gain = proposal.gain
    if gain is not None and gain.low is not None:
        gain = Estimate(gain.value, max(gain.low, 0.0), gain.high)
    return Item(proposal.key, action, proposal.evidence, gain, proposal.is_rate, code, risk)


def _first_and_best_source(
    result: Decomposition,
) -> tuple[int | None, tuple[str, Estimate], tuple[str, Estimate]] | None:
    """The step; and the name and train error of the first source, and of the other that is fitted best."""
    errors = [(name, source.error) for name, source in result.sources.items() if source.share and source.error]
    errors = [(name, error) for name, error in errors if math.isfinite(error.value)]
    return (result.step, errors[0], min(errors[1:], key=lambda item: item[1].value)) if errors[1:] else None


# What makes the measurements doubtful, or the model unusable.


def doubts(case: Case) -> Iterator[Proposal]:
    whole, card = case.whole, case.evidence.scorecard
    if case.has_diverged:
        yield Proposal("fix_training", ("The model's outputs are not finite.",), tier=Tier.FIRST)
        return
    if card and (best := card.best or card).verdict == "not_met":
        unmet = ", ".join(f"{printable(limit.metric)} {limit}" for limit in best.unmet)
        yield Proposal("meet_limits", (card.headline,), tier=Tier.FIRST, what=unmet)
    if case.evidence.is_in_label_order and case.room.bounds[0] > 0 and not case.is_good_enough:
        said = ("Training meets one class after another, so the model ends each epoch leaning to the last ones.",)
        yield Proposal("shuffle", said, tier=Tier.FIRST, explains=BIAS)
    yield from _blind_metric(case)
    if whole and "overfit_to_dev" in whole.causes:
        yield Proposal("fresh_dev", (case.gap_sentence("overfit_to_dev"),), tier=Tier.FIRST)
    if case.review and case.review.verdict == "eyeball_overfit":
        yield Proposal("new_eyeball", (case.review.headline,), tier=Tier.FIRST, what=str(case.review.draw + 1))


def _blind_metric(case: Case) -> Iterator[Proposal]:
    """Where classes are skewed, the error rate can show a bias that is not there."""
    whole = case.whole
    if not (main := whole or case.curve) or not counts_mistakes(main.error_name) or case.is_good_enough:
        return
    if main.favours_rare:
        said = ("Much of the error rate is the price of finding the rare classes, on train as on dev.",)
        yield Proposal("better_metric", said, tier=Tier.FIRST, explains=BIAS)
    elif not main.beats_constant and (case.dev.value < SKEWED or (whole and whole.threshold)):
        said = ("One answer is so common that always giving it has about as little error.",)
        # Even the best model may do no better, unless an optimal error or a gap to dev says that it can.
        has_cause = set(whole.causes) - {"bias"} if whole else main.verdict in ("high_variance", "both", "plateau")
        is_first = not has_cause and case.dev.value < SKEWED
        explains = ("bias",) if is_first and case.target is None else ()
        yield Proposal("better_metric", said, tier=Tier.FIRST if is_first else Tier.ALSO, explains=explains)


# Particular causes.


def wrong_labels(case: Case) -> Iterator[Proposal]:
    """Where the model is surest, it "fails" far more on data like train than on dev, as wrong labels make it."""
    if not (whole := case.trusted) or not {"train", "dev"} <= set(whole.sure_errors):
        return
    split = "train_dev" if whole.train_dev else "train"
    excess = whole.sure_errors[split] - whole.sure_errors["dev"]
    is_sure = is_clear(excess, among=5)  # at 99%, since it pushes bias and variance aside
    is_dev_cleaner = (whole.errors[split] - whole.dev).bounds[0] > 0
    if is_dev_cleaner and is_sure and excess.value >= SUBSTANTIAL * whole.errors[split].value:
        said = [
            f"Where the model is surest, it disagrees with {phrase(whole.sure_errors[split], True)} of the labels "
            f"of {split.replace('_', '-')}, but {phrase(whole.sure_errors['dev'], True)} of dev's."
        ]
        if case.review and case.review.train_label_errors:
            said.append(case.review.train_label_errors.headline_about("training labels"))
        yield case.proposal("fix_train_labels", said, case.room, explains=(*BIAS, "variance"))


def conflict(case: Case) -> Iterator[Proposal]:
    """The model fails the first source's examples although it trains on them, and fits the others'."""
    if (tuned := case.evidence.tuned_weights) and tuned.verdict in ("hurts", "conflicts"):
        gain = tuned.differences[tuned.betas.index(1)] if 1 in tuned.betas else None
        yield Proposal("separate_sources", (tuned.headline,), gain, 1.0, is_rate=tuned.is_rate, explains=TO_DEV)
    if not (whole := case.trusted):
        return
    # A model may memorise both sides of a conflict in the end, so it is looked for all through the fit.
    looks = [look for old in (*case.evidence.history, whole) if (look := _first_and_best_source(old))]
    if not looks or (looks[-1][2][1] - looks[-1][1][1]).bounds[0] > 0:  # in the end the first is fitted best
        return
    step, (name, own), (other, best) = max(looks, key=lambda look: (look[1][1] - look[2][1]).bounds[0])
    excess = own - best
    if is_clear(excess, among=len(looks)) and excess.value >= SUBSTANTIAL * case.room.value > 0:
        said = (
            f"On examples that it trains on, the model's error{f' at step {step:,} was' if step else ' is'} "
            f"{case.show(own)} for source {printable(name)}, which is taken to be the one like dev, but "
            f"{case.show(best)} for source {printable(other)}."
        )
        explains = case.explained(excess, (*BIAS, "variance", *TO_DEV))
        yield case.proposal("separate_sources", [said], excess, explains=explains)


def reused_noise(case: Case) -> Iterator[Proposal]:
    """Whether unseen noise is harder or the model has learned its own, more kinds of noise are the remedy."""
    if not (noise := case.evidence.noise):
        return
    gap = noise.gap if noise.gap and noise.gap.value > 0 else None
    share = gap.value / noise.unseen.value if gap and noise.unseen else 0.0
    is_backed = bool(gap and gap.bounds[0] > 0) or bool(case.trusted and "data_mismatch" in case.trusted.causes)
    if noise.verdict == "overfit" or (share >= SUBSTANTIAL and is_backed):
        said = [f"Unseen noise raises the error by {phrase(gap, noise.is_rate)}."] if gap else []
        # Dev has other noise than training, so whatever is lost to that shows as mismatch.
        yield Proposal("more_noise", (*said, noise.headline), gap, share, is_rate=noise.is_rate, explains=TO_DEV)


def slices(case: Case) -> Iterator[Proposal]:
    """A slice is a cause if the mismatch sits in it. Under high bias, it is only where that shows."""
    if not (case.review and (found := case.review.slices)) or (case.whole and not case.trusted):
        return
    is_comparable = case.whole is not None and case.whole.error_name == case.review.error_name
    is_capped = is_comparable and case.has_optimal
    if is_capped and case.room.bounds[0] <= 0:  # the mistakes gather where anyone would make them
        return
    proposals = []
    for item in found.slices:
        share, parts = item.gain.value / found.error.value, item.description.split(" and ")
        categories = [part for part in parts if " = " in part]
        is_a_class = len(categories) == 1 and categories[0].startswith("label = ")
        # A class with a range of an input only draws the side of the boundary that is wrong. It is no kind of data.
        if share < SUBSTANTIAL or item.size > NARROW_SLICE * found.examples or (is_a_class and parts[1:]):
            continue
        said = (
            f"On these {item.size:,} of {found.examples:,} dev examples the {case.review.error_name} is "
            f"{phrase(item.error, found.is_rate)}, against {phrase(found.error, found.is_rate)} on all."
        )
        # A model that knows nothing of dev falls back on the common classes, so a class explains no mismatch.
        explains = case.explained(item.gain, ("data_mismatch",)) if is_comparable and not is_a_class else ()
        causes = case.trusted.causes if case.trusted else ()
        is_a_symptom = is_a_class or any(name in BIAS for name in causes)
        tier = Tier.ALSO if is_a_symptom and not explains else Tier.CAUSE
        gain = case.capped(item.gain) if is_capped else item.gain
        what = item.description
        proposals.append(Proposal("fix_slice", (said,), gain, share, tier, found.is_rate, what, None, explains))
    yield from sorted(proposals, key=lambda proposal: proposal.tier)[:2]


def search(case: Case) -> Iterator[Proposal]:
    found = case.evidence.verification
    if not (found and found.error and found.unreachable):
        return
    said = (f"{phrase(found.error, True)} of the decoded outputs are wrong.", found.headline)
    if found.verdict == "unreachable":
        yield Proposal(
            "lift_limits", (*said, *found.notes[:1]), found.error * found.unreachable, found.unreachable.value
        )
    elif found.search and found.wider not in ("hurts", "no_gain") and found.verdict in ("search", "both"):
        yield Proposal("widen_search", said, found.error * found.search, found.search.value)
    elif found.search and found.wider == "helps" and not case.is_good_enough:
        helps = ("A wider beam was measured to help.",)
        yield Proposal("widen_search", helps, found.error * found.search, found.search.value, Tier.ALSO)
    if found.scoring and found.verdict in ("scoring", "both") and not (case.whole or case.curve):
        yield Proposal("improve_scoring", said, found.error * found.scoring, found.scoring.value)


def tags(case: Case) -> Iterator[Proposal]:
    if not (case.review and (tally := case.review.tally)):
        return
    for tag in list(tally.ceilings)[:3]:
        if (share := tally.shares[tag]).value >= SUBSTANTIAL / 2:
            said = (f"{tally.counts[tag]} of the {tally.reviewed} mistakes that were looked at have this tag.",)
            key = "fix_dev_labels" if column_key(tag) == MISLABELED else "fix_tag"
            yield Proposal(key, said, tally.ceilings[tag], share.value, is_rate=tally.is_rate, what=repr(tag))


def quick_wins(case: Case) -> Iterator[Proposal]:
    """They need no training."""
    whole, history = case.trusted, case.evidence.history
    if case.whole and (found := case.whole.threshold) and (figures := found.held_out):
        gain = case.whole.dev - figures.error
        said = f"At the best threshold, F1 on held-out examples is {phrase(figures.f1, True)}."
        overshoots = case.whole.favours_rare and "F1" in case.whole.error_name
        if whole and whole.error_name == "error rate" and gain.bounds[0] > 0:
            yield case.proposal("move_threshold", [said], gain, tier=Tier.FREE)
        elif (case.is_stuck or overshoots) and figures.f1.bounds[0] > found.majority.f1.value:
            yield Proposal("move_threshold", (said,), tier=Tier.FREE)
    if whole and history and whole.dev == history[-1].dev:
        best = min((old for old in history if math.isfinite(old.dev.value)), key=lambda old: old.dev.value)
        if (gain := whole.dev - best.dev).bounds[0] > 0:
            said = f"At step {best.step:,} the dev error was only {case.show(best.dev)}."
            yield case.proposal("keep_best", [said], gain, tier=Tier.FREE)


# The gaps.


def gaps(case: Case) -> Iterator[Proposal]:
    if not (whole := case.trusted):
        return
    if end := case.end_of_fit():
        # Stopping early trades variance for bias, so a checkpoint's bias says nothing of the model's size.
        note = f"These weights are an earlier checkpoint's, so this goes by the end of the fit, at step {end.step:,}."
        for item in gaps(Case(replace(case.evidence, decomposition=end))):
            yield replace(item, evidence=(note, *item.evidence), gain=item.gain and case.capped(item.gain))
        return
    for name, gain in whole.gaps.items():
        # A train error that may all be unavoidable must not dwarf the other gaps.
        is_noticeable = "bias" in whole.causes and gain.bounds[0] > NOTICEABLE * whole.dev.value
        if name not in whole.causes and not is_noticeable:
            continue
        said = [case.gap_sentence(name)]
        if name in BIAS:
            if (bias := _bias_under_noise(case, gain, said)) is not None:
                yield from _against_bias(case, said, bias, name)
            else:
                said.append("That is on clean examples. The model does fit the noisy ones that it trains on.")
                yield case.proposal("less_noise", said, gain, gap=name, tier=Tier.ALSO)
        elif name == "data_mismatch":
            yield case.proposal("match_dev", said, gain, gap=name)
        elif name != "overfit_to_dev":
            # Without an optimal error, the bias may be no cause at all.
            weight = 1 if "bias" in whole.causes else CLOSED_BY_DATA
            yield from (replace(item, share=weight * item.share) for item in _against_variance(case, said, gain, name))


def curve_alone(case: Case) -> Iterator[Proposal]:
    if case.whole or not (curve := case.curve):
        return
    said = [curve.headline]
    if curve.verdict in ("high_bias", "both", "train_longer"):
        key = "train_longer" if curve.verdict == "train_longer" else "bigger_model"
        yield case.proposal(key, said, curve.train[-1], gap="bias")
    if curve.verdict in ("high_variance", "both", "plateau"):
        yield from _against_variance(case, [], curve.dev[-1] - curve.train[-1], None)


def _bias_under_noise(case: Case, bias: Estimate, said: list[str]) -> Estimate | None:
    """Train is measured without noise. As far as the model fits what it does train on, that is no bias."""
    whole, noise, losses = case.whole, case.evidence.noise, case.evidence.training_loss
    if not (whole and noise and noise.examples_synthesized):
        return bias
    if case.is_rate and losses and 0 <= losses[-1][1] < FITTED * losses[0][1]:
        return None
    if not (noise.seen and noise.error_name == whole.error_name and (whole.train - noise.seen).bounds[0] > 0):
        return bias
    said.append(f"With the noise that it trains on, the error is only {case.show(noise.seen)}.")
    bias = noise.seen - whole.errors.get("optimal", Estimate(0.0))
    return bias if bias.value >= SUBSTANTIAL * case.room.value else None


def _against_bias(case: Case, said: list[str], gain: Estimate, gap: str) -> Iterator[Proposal]:
    """While the loss is falling fast enough to matter, more steps are the cheaper thing to try."""
    losses, fall = case.evidence.training_loss, fall_of(case.evidence.training_loss)
    # Until the model beats the constant answer, its error stands still.
    pace = None if case.is_stuck else pace_of(case.evidence.history)
    trend = describe(fall, pace, is_rate=case.is_rate)
    if fall is not None and fall < -STILL_FALLING and not (pace and pace > 0):
        yield case.proposal("fix_training", [*said, trend], gain, gap=gap)
        return
    is_straight = has_barely_begun(losses, error_falls=pace is not None and pace >= BRISK / 2 * gain.value)
    if losses and (steps := losses[-1][0]) < TOO_FEW_STEPS:
        is_falling, trend = True, f"This is after only {steps} steps."
    elif is_straight and not case.evidence.has_decayed:  # a decay alone lowers the loss
        is_falling, trend = True, "The training loss is still falling as fast as it did at first."
    elif pace is not None:
        is_falling = pace >= BRISK * gain.value and pace * doublings_left(losses) >= WITHIN_REACH * gain.value
    else:
        is_falling = (
            bool(case.curve and case.curve.verdict == "train_longer") if fall is None else fall >= STILL_FALLING
        )
    capacity = "bigger_model"
    if (frozen := case.evidence.frozen_share) > MOSTLY_FROZEN:
        capacity, said = "unfreeze", [*said, f"Only {1 - frozen:.2%} of the parameters are trained."]
    if not is_falling and _has_learned_nothing(case):
        yield case.proposal("start_learning", [*said, *[trend] * bool(trend)], gain, gap=gap)
        yield case.proposal(capacity, said, gain, gap=gap, tier=Tier.ALSO)
        return
    yield case.proposal("train_longer" if is_falling else capacity, [*said, *[trend] * bool(trend)], gain, gap=gap)
    if is_falling:
        said = [*said, "Try it if longer training leaves the train error high."]
        yield case.proposal(capacity, said, gain, gap=gap, tier=Tier.ALSO)
    elif case.curve and case.curve.verdict == "train_longer":
        yield case.proposal("train_longer", [case.curve.headline], gain, gap=gap, tier=Tier.ALSO)


def _has_learned_nothing(case: Case) -> bool:
    """Even a small model beats the constant answer, unless a class is so rare that the error rate can't show it."""
    if not (whole := case.whole) or whole.threshold or (case.is_rate and whole.dev.value < SKEWED):
        return False
    return case.is_stuck and (whole.dev - whole.train).bounds[0] <= 0


def _against_variance(case: Case, said: list[str], gain: Estimate, gap: str | None) -> Iterator[Proposal]:
    """More data, unless the learning curve says that it has stopped helping."""
    curve = case.curve
    if curve and curve.verdict == "plateau":
        yield case.proposal("regularize", [*said, curve.headline], gain, gap=gap)
        return
    forecast = []
    if curve and not curve.no_forecast:
        size = 4 * curve.sizes[-1]
        forecast = [f"With {size:,} examples, the error should be about {phrase(curve.forecast(size), curve.is_rate)}."]
    yield case.proposal("more_data", said + forecast, gain, gap=gap)
    yield case.proposal(
        "regularize", [*said, "It costs less than data, and usually wins less."], gain, gap=gap, tier=Tier.ALSO
    )
