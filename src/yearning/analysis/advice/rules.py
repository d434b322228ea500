"""From evidence to ranked advice. Every rule is in this file; the words are in `remedies.py`.

1. Each diagnostic proposes remedies, with the most that each could take off the error.
2. A particular cause (wrong labels, a conflicting source, reused noise, a slice) takes the place of the gaps that it
   explains, since their general remedies would treat its symptoms.
3. What makes the measurements themselves doubtful comes first. The causes follow by their share of the error, and
   then what is merely worth a try.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.remedies import CHECKS, MEASUREMENTS, REMEDIES
from yearning.analysis.advice.result import Advice, Item, Question, Verdict
from yearning.analysis.advice.trends import fall_of, pace_of
from yearning.analysis.curves import summary as curves
from yearning.analysis.decomposition import summary as decompositions
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.decomposition.rules import NO_BETTER
from yearning.analysis.estimate import Estimate
from yearning.analysis.gains.estimation import is_clear
from yearning.analysis.result import OTHER_WEIGHTS, STALE
from yearning.analysis.review.sheet import MISLABELED, column_key
from yearning.analysis.text import figure, phrase, printable

SUBSTANTIAL = 0.25  # of the error that could be avoided
EXPLAINS = 0.4  # of a gap, for a particular cause to take its place
BRISK = 0.2  # of the bias, lost with each doubling of the steps
STILL_FALLING = 0.15  # of the training loss over the second half of the fit, where the errors show no pace
FITTED = 0.1  # of the first training loss
TOO_FEW_STEPS = 100  # for a flat loss to mean anything: it is flat at first, too
NARROW_SLICE = 0.4  # of the examples

BIAS, TO_DEV = ("avoidable_bias", "bias"), ("data_mismatch", "variance_or_mismatch")


class Tier(IntEnum):
    FIRST = 0
    CAUSE = 1
    ALSO = 2


@dataclass(frozen=True)
class Proposal:
    """`share`: of the error that `gain` is a part of. `explains`: the gaps whose place it takes; `gap`: its own."""

    key: str
    evidence: tuple[str, ...]
    gain: Estimate | None = None
    share: float = 0.0
    tier: Tier = Tier.CAUSE
    is_rate: bool = True
    what: str = ""
    gap: str | None = None
    explains: tuple[str, ...] = ()


def advise(evidence: Evidence) -> Advice:
    """The same evidence always gives the same advice."""
    case = _Case(evidence)
    proposals = list(case.doubts())
    if not case.has_diverged:
        proposals += case.search()
    if not (case.has_diverged or case.is_good_enough):
        rules = (case.wrong_labels, case.conflict, case.reused_noise, case.slices, case.gaps, case.curve_alone)
        proposals += [proposal for rule in (*rules, case.tags, case.quick_wins) for proposal in rule()]
    ranked = _ranked(proposals)
    keys = {proposal.key for proposal in ranked}
    verdict: Verdict = "act" if ranked else "meets_target" if case.meets_target else "cant_tell"
    return Advice(
        verdict,
        case.headline(),
        tuple(map(_item, ranked)),
        {} if case.has_diverged or case.is_good_enough else dict(case.dead_ends(keys)),
        tuple(Question(key, *MEASUREMENTS[key]) for key in case.open_questions(keys)),
        tuple(CHECKS[key] for key in case.checks(keys)),
        tuple(case.caveats()),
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


def _worst_dev_set(whole: Decomposition | None) -> tuple[str | None, Decomposition | None]:
    if whole is None or not whole.dev_sets:
        return None, whole
    name = max(whole.dev_sets, key=lambda name: whole.dev_sets[name].dev.value)
    return name, whole if name == next(iter(whole.dev_sets)) else whole.dev_sets[name]


class _Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.curve = evidence, evidence.learning_curve
        self.dev_set, self.whole = _worst_dev_set(evidence.decomposition)
        whole, curve, review = self.whole, self.curve, evidence.error_analysis
        is_of_this_dev = review and review.split == "dev" and whole is evidence.decomposition
        self.review = review if review and is_of_this_dev and review.verdict != "withheld" else None
        results = (whole or curve, review, evidence.verification, evidence.scorecard)
        self.has_diverged = any(result is not None and result.verdict == "diverged" for result in results)
        # A withheld decomposition names causes only where they stand; nothing else may be read from it.
        self.trusted = whole if whole and (whole.verdict in ("gaps_found", "cant_tell") or whole.causes) else None
        self.is_stuck = whole is not None and any(NO_BETTER in note for note in whole.notes)

        main, nothing = whole or curve, Estimate(0.0)
        dev = whole.dev if whole else curve.dev[-1] if curve else Estimate(math.nan)
        targets = (item.target_error for item in (whole, curve) if item and main and item.error_name == main.error_name)
        self.target = next((target for target in targets if target is not None), None)
        # Within the target, though perhaps not surely, there is nothing to fix.
        is_judged = main is not None and main.verdict != "withheld" and not self.is_stuck
        self.is_good_enough = is_judged and self.target is not None and dev.value <= self.target
        self.meets_target = self.is_good_enough and dev.bounds[1] <= (self.target or 0) + 1e-12
        self.is_rate = main.is_rate if main else True
        self.room = dev - (whole.errors.get("optimal_dev", whole.errors.get("optimal", nothing)) if whole else nothing)

    # What makes the measurements doubtful, or the model unusable.

    def doubts(self) -> Iterator[Proposal]:
        whole, card = self.whole, self.evidence.scorecard
        if self.has_diverged:
            yield Proposal("fix_training", ("The model's outputs are not finite.",), tier=Tier.FIRST)
            return
        if card and (best := card.best or card).verdict == "not_met":
            unmet = ", ".join(f"{printable(limit.metric)} {limit}" for limit in best.unmet)
            yield Proposal("meet_limits", (card.headline(),), tier=Tier.FIRST, what=unmet)
        if whole and self.is_stuck and whole.threshold and whole.error_name == "error rate":
            said = (f"Class {whole.rare_class} is so rare that never predicting it has about as little error.",)
            yield Proposal("better_metric", said, tier=Tier.ALSO if whole.causes else Tier.FIRST)
        if whole and "overfit_to_dev" in whole.causes:
            yield Proposal("fresh_dev", (self._gap_sentence("overfit_to_dev"),), tier=Tier.FIRST)
        if self.review and self.review.verdict == "eyeball_overfit":
            yield Proposal("new_eyeball", (self.review.headline(),), tier=Tier.FIRST, what=str(self.review.draw + 1))

    # Particular causes.

    def wrong_labels(self) -> Iterator[Proposal]:
        """Where the model is surest, it "fails" far more on data like train than on dev, as wrong labels make it."""
        if not (whole := self.trusted) or not {"train", "dev"} <= set(whole.sure_errors):
            return
        split = "train_dev" if whole.train_dev else "train"
        excess = whole.sure_errors[split] - whole.sure_errors["dev"]
        is_dev_cleaner = (whole.errors[split] - whole.dev).bounds[0] > 0
        if is_dev_cleaner and excess.bounds[0] > 0 and excess.value >= SUBSTANTIAL * whole.errors[split].value:
            said = [
                f"Where the model is surest, it disagrees with {phrase(whole.sure_errors[split], True)} of the labels "
                f"of {split.replace('_', '-')}, but {phrase(whole.sure_errors['dev'], True)} of dev's."
            ]
            if self.review and self.review.train_label_errors:
                said.append(self.review.train_label_errors.headline("training labels"))
            yield self._proposal("fix_train_labels", said, self.room, explains=(*BIAS, "variance"))

    def conflict(self) -> Iterator[Proposal]:
        """The model fails the first source's examples although it trains on them, and fits the others'."""
        if (tuned := self.evidence.tuned_weights) and tuned.verdict in ("hurts", "conflicts"):
            gain = tuned.differences[tuned.betas.index(1)] if 1 in tuned.betas else None
            yield Proposal("separate_sources", (tuned.headline(),), gain, 1.0, is_rate=tuned.is_rate, explains=TO_DEV)
        if not (whole := self.trusted):
            return
        # A model may memorise both sides of a conflict in the end, so it is looked for all through the fit.
        looks = [look for old in (*self.evidence.history, whole) if (look := _first_and_best_source(old))]
        if not looks:
            return
        step, (name, own), (other, best) = max(looks, key=lambda look: (look[1][1] - look[2][1]).bounds[0])
        excess = own - best
        if is_clear(excess, among=len(looks)) and excess.value >= SUBSTANTIAL * self.room.value > 0:
            said = (
                f"On examples that it trains on, the model's error{f' at step {step:,} was' if step else ' is'} "
                f"{self._show(own)} for source {printable(name)}, which is taken to be the one like dev, but "
                f"{self._show(best)} for source {printable(other)}."
            )
            explains = self._explained(excess, (*BIAS, "variance", *TO_DEV))
            yield self._proposal("separate_sources", [said], excess, explains=explains)

    def reused_noise(self) -> Iterator[Proposal]:
        """Whether unseen noise is harder or the model has learned its own, more kinds of noise are the remedy."""
        if not (noise := self.evidence.noise):
            return
        gap = noise.gap if noise.gap and noise.gap.value > 0 else None
        share = gap.value / noise.unseen.value if gap and noise.unseen else 0.0
        is_backed = bool(gap and gap.bounds[0] > 0) or bool(self.trusted and "data_mismatch" in self.trusted.causes)
        if noise.verdict == "overfit" or (share >= SUBSTANTIAL and is_backed):
            said = [f"Unseen noise raises the error by {phrase(gap, noise.is_rate)}."] if gap else []
            # Dev has other noise than training, so whatever is lost to that shows as mismatch.
            yield Proposal("more_noise", (*said, noise.headline()), gap, share, is_rate=noise.is_rate, explains=TO_DEV)

    def slices(self) -> Iterator[Proposal]:
        """A slice is a cause if the mismatch sits in it. Under high bias, it is only where that shows."""
        if not (self.review and (found := self.review.slices)) or (self.whole and not self.trusted):
            return
        for item in found.slices[:2]:
            share = item.gain.value / found.error.value
            if share < SUBSTANTIAL or item.size > NARROW_SLICE * found.examples:
                continue
            said = (
                f"On these {item.size:,} of {found.examples:,} dev examples the {self.review.error_name} is "
                f"{phrase(item.error, found.is_rate)}, against {phrase(found.error, found.is_rate)} on all."
            )
            is_comparable = self.whole is not None and self.whole.error_name == self.review.error_name
            # A model that knows nothing of dev falls back on the common classes, and a class with a range of an input
            # only draws the side of the boundary that is wrong. Neither is a kind of data.
            categories = [part for part in item.description.split(" and ") if " = " in part]
            is_a_class = len(categories) == 1 and categories[0].startswith("label = ")
            explains = self._explained(item.gain, ("data_mismatch",)) if is_comparable and not is_a_class else ()
            causes = self.trusted.causes if self.trusted else ()
            is_a_symptom = is_a_class or any(name in BIAS for name in causes)
            tier = Tier.ALSO if is_a_symptom and not explains else Tier.CAUSE
            yield Proposal(
                "fix_slice", (said,), item.gain, share, tier, found.is_rate, item.description, None, explains
            )

    def search(self) -> Iterator[Proposal]:
        found = self.evidence.verification
        if not (found and found.error and found.unreachable):
            return
        said = (f"{phrase(found.error, True)} of the decoded outputs are wrong.", found.headline())
        if found.verdict == "unreachable":
            yield Proposal(
                "lift_limits", (*said, *found.notes[:1]), found.error * found.unreachable, found.unreachable.value
            )
        elif found.search and found.wider not in ("hurts", "no_gain") and found.verdict in ("search", "both"):
            yield Proposal("widen_search", said, found.error * found.search, found.search.value)
        elif found.search and found.wider == "helps" and not self.is_good_enough:
            helps = ("A wider beam was measured to help.",)
            yield Proposal("widen_search", helps, found.error * found.search, found.search.value, Tier.ALSO)
        if found.scoring and found.verdict in ("scoring", "both") and not (self.whole or self.curve):
            yield Proposal("improve_scoring", said, found.error * found.scoring, found.scoring.value)

    def tags(self) -> Iterator[Proposal]:
        if not (self.review and (tally := self.review.tally)):
            return
        for tag in list(tally.ceilings)[:3]:
            if (share := tally.shares[tag]).value >= SUBSTANTIAL / 2:
                said = (f"{tally.counts[tag]} of the {tally.reviewed} mistakes that were looked at have this tag.",)
                key = "fix_dev_labels" if column_key(tag) == MISLABELED else "fix_tag"
                yield Proposal(key, said, tally.ceilings[tag], share.value, is_rate=tally.is_rate, what=repr(tag))

    def quick_wins(self) -> Iterator[Proposal]:
        """They need no training."""
        whole, history = self.trusted, self.evidence.history
        if self.whole and (found := self.whole.threshold) and (figures := found.held_out):
            gain = self.whole.dev - figures.error
            said = f"At the best threshold, F1 on held-out examples is {phrase(figures.f1, True)}."
            if whole and whole.error_name == "error rate" and gain.bounds[0] > 0:
                yield self._proposal("move_threshold", [said], gain, tier=Tier.ALSO)
            elif self.is_stuck and figures.f1.bounds[0] > found.majority.f1.value:
                yield Proposal("move_threshold", (said,), tier=Tier.ALSO)
        if whole and history and whole == history[-1]:
            best = min((old for old in history if math.isfinite(old.dev.value)), key=lambda old: old.dev.value)
            if (gain := whole.dev - best.dev).bounds[0] > 0:
                said = f"At step {best.step:,} the dev error was only {self._show(best.dev)}."
                yield self._proposal("keep_best", [said], gain, tier=Tier.ALSO)

    # The gaps.

    def gaps(self) -> Iterator[Proposal]:
        """Bias goes before a variance of up to twice its size: more data can't bring dev error below train's."""
        if not (whole := self.trusted):
            return
        most = math.inf
        for name in (name for name in whole.gaps if name in whole.causes):
            said, gain = [self._gap_sentence(name)], whole.gaps[name]
            if name in BIAS:
                if (bias := self._bias_under_noise(gain, said)) is None:
                    continue
                proposals = list(self._against_bias(said, bias, name))
                most = proposals[0].share if name == "avoidable_bias" else most
                yield from proposals
            elif name == "data_mismatch":
                yield self._proposal("match_dev", said, gain, gap=name)
            elif name != "overfit_to_dev":
                for item in self._against_variance(said, gain, name):
                    yield replace(item, share=most) if most < item.share <= 2 * most else item

    def curve_alone(self) -> Iterator[Proposal]:
        if self.whole or not (curve := self.curve):
            return
        said = [curves.headline(curve)]
        if curve.verdict in ("high_bias", "both", "train_longer"):
            yield self._proposal(
                "train_longer" if curve.verdict == "train_longer" else "bigger_model", said, curve.train[-1]
            )
        if curve.verdict in ("high_variance", "both", "plateau"):
            yield from self._against_variance([], curve.dev[-1] - curve.train[-1], None)

    def _bias_under_noise(self, bias: Estimate, said: list[str]) -> Estimate | None:
        """Train is measured without noise. As far as the model fits what it does train on, that is no bias."""
        whole, noise, losses = self.whole, self.evidence.noise, self.evidence.training_loss
        if not (whole and noise and noise.examples_synthesized):
            return bias
        if losses and 0 <= losses[-1][1] < FITTED * losses[0][1]:
            return None
        if not (noise.seen and noise.error_name == whole.error_name and (whole.train - noise.seen).bounds[0] > 0):
            return bias
        said.append(f"With the noise that it trains on, the error is only {self._show(noise.seen)}.")
        bias = noise.seen - whole.errors.get("optimal", Estimate(0.0))
        return bias if bias.value >= SUBSTANTIAL * self.room.value else None

    def _against_bias(self, said: list[str], gain: Estimate, gap: str) -> Iterator[Proposal]:
        """While the loss is falling fast enough to matter, more steps are the cheaper thing to try."""
        losses, fall = self.evidence.training_loss, fall_of(self.evidence.training_loss)
        pace = (
            None if self.is_stuck else pace_of(self.evidence.history)
        )  # until it beats the constant answer, the error stands still
        trends = [] if fall is None else [f"the training loss {'fell' if fall >= 0 else 'rose'} by {abs(fall):.0%}"]
        if pace is not None:
            change = figure(pace, is_rate=self.is_rate)
            trends.append(
                f"the error fell by {change} for each doubling of the steps" if pace > 0 else "the error did not fall"
            )
        trend = f"Over the second half of the fit, {' and '.join(trends)}." if trends else ""
        if fall is not None and fall < -STILL_FALLING and not (pace and pace > 0):
            yield self._proposal("fix_training", [*said, trend], gain, gap=gap)
            return
        if losses and (steps := losses[-1][0]) < TOO_FEW_STEPS:
            is_falling, trend = True, f"This is after only {steps} steps."
        elif pace is not None:
            is_falling = pace >= BRISK * gain.value
        else:
            is_falling = (
                bool(self.curve and self.curve.verdict == "train_longer") if fall is None else fall >= STILL_FALLING
            )
        first, second = ("train_longer", "bigger_model") if is_falling else ("bigger_model", None)
        yield self._proposal(first, [*said, *[trend] * bool(trend)], gain, gap=gap)
        if second:
            yield self._proposal(
                second, [*said, "Try it if longer training leaves the train error high."], gain, gap=gap, tier=Tier.ALSO
            )

    def _against_variance(self, said: list[str], gain: Estimate, gap: str | None) -> Iterator[Proposal]:
        """More data, unless the learning curve says that it has stopped helping."""
        curve = self.curve
        if curve and curve.verdict == "plateau":
            yield self._proposal("regularize", [*said, curves.headline(curve)], gain, gap=gap)
            return
        forecast = []
        if curve and not curve.no_forecast:
            size = 4 * curve.sizes[-1]
            forecast = [
                f"With {size:,} examples, the error should be about {phrase(curve.forecast(size), curve.is_rate)}."
            ]
        yield self._proposal("more_data", said + forecast, gain, gap=gap)
        yield self._proposal(
            "regularize", [*said, "It costs less than data, and usually wins less."], gain, gap=gap, tier=Tier.ALSO
        )

    # Around the items.

    def headline(self) -> str:
        evidence = self.evidence
        if whole := self.whole:
            test = f", and on test {self._show(whole.test)}" if whole.test else ""
            dev = f"The {whole.error_name} on dev is {self._show(whole.dev)}{test}. " * math.isfinite(whole.dev.value)
            if whole.verdict == "withheld":
                return f"{dev}The verdict is withheld. {' '.join(whole.notes[:1])}".rstrip()
            return dev + decompositions.headline(whole)
        if self.curve:
            return curves.headline(self.curve)
        if review := evidence.error_analysis:
            return f"The {review.error_name} on {review.split} is {phrase(review.error, review.is_rate)}."
        others = (evidence.verification, evidence.noise, evidence.tuned_weights, evidence.scorecard)
        return next((result.headline() for result in others if result), "Nothing that was measured says what to do.")

    def caveats(self) -> Iterator[str]:
        if not self.evidence.is_finished:
            step = self.evidence.history[-1].step if self.evidence.history else None
            yield f"The fit did not finish; this is its last saved state{f', at step {step:,}' if step else ''}."
        if self.dev_set:
            yield f"Of the dev sets, this is about the worst, {self.dev_set}."
        result = self.evidence.decomposition or self.evidence.error_analysis or self.evidence.verification
        notes = (*(result.notes if result else ()), *(self.whole.notes if self.whole else ()))
        grave = (note for note in notes if note == STALE or note.startswith(OTHER_WEIGHTS) or NO_BETTER in note)
        yield from (note for note in dict.fromkeys(grave) if note not in self.headline())

    def dead_ends(self, advised: set[str]) -> Iterator[tuple[str, str]]:
        whole, found = self.trusted, self.evidence.verification
        if whole and whole.causes:
            small = {name for name, gap in whole.gaps.items() if gap.bounds[1] < SUBSTANTIAL * self.room.value}
            if self.target is not None and whole.train.value > self.target:  # its turn will come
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
                        f"{title} is at most {figure(most, is_rate=self.is_rate)}."
                        if most > 0
                        else f"there is no {title}.",
                    )
        if self.curve and self.curve.verdict in ("plateau", "high_bias") and "more_data" not in advised:
            yield "more of the same training data", "the learning curve says that it would help little."
        if (
            found
            and "widen_search" not in advised
            and (found.verdict == "scoring" or found.wider in ("hurts", "no_gain"))
        ):
            yield (
                "a wider beam",
                "the model prefers its wrong outputs."
                if found.verdict == "scoring"
                else "it was measured not to help.",
            )
        if self.evidence.noise and self.evidence.noise.verdict == "overfit":
            yield "more synthesis from the same noise", "the model has learned those recordings."

    def open_questions(self, advised: set[str]) -> list[str]:
        whole, review = self.whole, self.review
        causes = whole.causes if whole else ()
        is_open = {
            "decomposition": whole is None,
            "train_dev": "variance_or_mismatch" in causes,
            "optimal_error": "bias" in causes,
            "more_examples": whole is not None and whole.verdict == "cant_tell",
            "sources": whole is not None
            and len(whole.sources) > 1
            and not ("separate_sources" in advised or self.evidence.tuned_weights),
            "learning_curve": "more_data" in advised and self.curve is None,
            "target_error": whole is not None and self.target is None,
            "error_analysis": self.evidence.error_analysis is None,
            "tags": review is not None and review.tally is None and review.mistakes["eyeball"] > 0,
        }
        return [] if self.has_diverged or self.meets_target else [key for key, applies in is_open.items() if applies]

    def checks(self, advised: set[str]) -> list[str]:
        whole = self.trusted
        sure = whole.sure_errors.get("dev") if whole else None
        applies = {
            "metric": not self.has_diverged,
            "expert": bool(advised & {"more_data", "bigger_model"}),
            "optimal": whole is not None and "avoidable_bias" in whole.causes,
            "realism": bool(advised & {"match_dev", "more_noise", "fix_slice"}),
            "labels": bool(
                whole and sure and sure.bounds[0] > EXPLAINS * whole.dev.value and "data_mismatch" not in whole.causes
            ),
        }
        return [key for key, needed in applies.items() if needed]

    def _proposal(
        self,
        key: str,
        said: list[str],
        gain: Estimate,
        *,
        tier: Tier = Tier.CAUSE,
        gap: str | None = None,
        explains: tuple[str, ...] = (),
    ) -> Proposal:
        """A gap can be larger than all that dev has to lose, as where dev is easier than train."""
        share = gain.value / self.room.value if self.room.value > 0 else 0.0
        gain = self.room if gain.value > self.room.value > 0 else gain
        return Proposal(key, tuple(said), gain, share, tier, self.is_rate, gap=gap, explains=explains)

    def _explained(self, gain: Estimate, gaps: tuple[str, ...]) -> tuple[str, ...]:
        whole = self.trusted
        return tuple(
            name for name in gaps if whole and name in whole.causes and gain.value >= EXPLAINS * whole.gaps[name].value
        )

    def _gap_sentence(self, name: str) -> str:
        assert self.whole
        gap, errors = GAPS[name], self.whole.errors
        ends = [
            f"{split.replace('_', '-')} error {figure(errors[split].value, is_rate=self.is_rate)}"
            for split in (gap.upper, gap.lower)
            if split
        ]
        return f"{gap.title.capitalize()} is {self._show(self.whole.gaps[name])}: {' against '.join(ends)}."

    def _show(self, estimate: Estimate) -> str:
        return phrase(estimate, self.is_rate)
