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

import numpy as np

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.remedies import CHECKS, MEASUREMENTS, REMEDIES
from yearning.analysis.advice.result import Advice, Item, Question, Verdict
from yearning.analysis.curves import summary as curves
from yearning.analysis.decomposition import summary as decompositions
from yearning.analysis.decomposition.gaps import GAPS
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.decomposition.rules import NO_BETTER
from yearning.analysis.estimate import Estimate
from yearning.analysis.review.sheet import MISLABELED, column_key
from yearning.analysis.text import figure, phrase, printable

SUBSTANTIAL = 0.25  # of the error that could be avoided
EXPLAINS = 0.4  # of a gap, for a particular cause to take its place
BRISK = 0.2  # of the bias, lost with each doubling of the steps
STILL_FALLING = 0.15  # of the training loss over the second half of the fit, where the errors show no pace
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
        proposals += [proposal for rule in (*rules, case.tags, case.threshold) for proposal in rule()]
    ranked = _ranked(proposals)
    keys = {proposal.key for proposal in ranked}
    verdict: Verdict = "act" if ranked else "meets_target" if case.meets_target else "cant_tell"
    return Advice(
        verdict,
        case.headline(),
        tuple(map(_item, ranked)),
        {} if case.has_diverged or case.is_good_enough else dict(case.dead_ends(keys)),
        tuple(Question(key, *MEASUREMENTS[key][:2]) for key in case.open_questions(keys)),
        tuple(CHECKS[key] for key in case.checks(keys)),
        ("The fit did not finish; this is its last saved state.",) * (not evidence.is_finished),
    )


def _ranked(proposals: list[Proposal]) -> list[Proposal]:
    explained = {gap for proposal in proposals for gap in proposal.explains}
    kept = []
    for proposal in proposals:
        replaced = [other.share for other in proposals if other.gap in proposal.explains]
        if proposal.gap not in explained:
            kept.append(replace(proposal, share=max([proposal.share, *replaced])))
    ranked = sorted(kept, key=lambda proposal: (proposal.tier, -proposal.share))
    return list({(item.key, item.what): item for item in reversed(ranked)}.values())[::-1] if ranked else []


def _item(proposal: Proposal) -> Item:
    action, code, risk = (text.replace("{what}", proposal.what) for text in REMEDIES[proposal.key])
    gain = proposal.gain
    if gain is not None and gain.low is not None:
        gain = Estimate(gain.value, max(gain.low, 0.0), gain.high)
    return Item(proposal.key, action, proposal.evidence, gain, proposal.is_rate, code, risk)


class _Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.curve, self.review = evidence, evidence.learning_curve, evidence.error_analysis
        self.whole = whole = evidence.decomposition
        results = (whole, self.curve, self.review, evidence.verification, evidence.scorecard)
        self.has_diverged = any(result is not None and result.verdict == "diverged" for result in results)
        if self.review and (self.review.split != "dev" or self.review.verdict == "withheld"):
            self.review = None
        judge = whole if whole and whole.target_error is not None else self.curve or whole
        dev = None if judge is None else judge.dev if isinstance(judge, Decomposition) else judge.dev[-1]
        self.meets_target = judge is not None and judge.verdict == "meets_target"
        # Within the target, though perhaps not surely, there is nothing to fix; a withheld verdict is another matter.
        self.is_good_enough = bool(
            judge and dev and judge.verdict != "withheld" and dev.value <= (judge.target_error or -math.inf)
        )
        self.has_target = judge is not None and judge.target_error is not None
        # A withheld decomposition names causes only where they stand; nothing else may be read from it.
        self.trusted = whole if whole and (whole.verdict in ("gaps_found", "cant_tell") or whole.causes) else None
        self.is_rate = whole.is_rate if whole else True
        optimal = (
            whole.errors.get("optimal_dev", whole.errors.get("optimal", Estimate(0.0))) if whole else Estimate(0.0)
        )
        self.room = (whole.dev if whole else Estimate(math.nan)) - optimal

    # What makes the measurements doubtful, or the model unusable.

    def doubts(self) -> Iterator[Proposal]:
        whole, card = self.whole, self.evidence.scorecard
        if self.has_diverged:
            yield Proposal("fix_training", ("The model's outputs are not finite.",), tier=Tier.FIRST)
            return
        if card and (best := card.best or card).verdict == "not_met":
            unmet = ", ".join(f"{printable(limit.metric)} {limit}" for limit in best.unmet)
            yield Proposal("meet_limits", (card.headline(),), tier=Tier.FIRST, what=unmet)
        if whole and "overfit_to_dev" in whole.causes:
            yield Proposal("fresh_dev", (self._gap_sentence("overfit_to_dev"),), tier=Tier.FIRST)
        if self.review and self.review.verdict == "eyeball_overfit":
            yield Proposal("new_eyeball", (self.review.headline(),), tier=Tier.FIRST, what=str(self.review.draw + 1))

    # Particular causes.

    def wrong_labels(self) -> Iterator[Proposal]:
        """Where the model is surest, it "fails" far more on data like train than on dev. Only labels do that."""
        if not (whole := self.trusted) or not {"train", "dev"} <= set(whole.sure_errors):
            return
        split = "train_dev" if whole.train_dev else "train"
        excess = whole.sure_errors[split] - whole.sure_errors["dev"]
        is_dev_cleaner = (whole.errors[split] - whole.dev).bounds[0] > 0 and excess.value > whole.sure_errors[
            "dev"
        ].value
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
        errors = {name: source.error for name, source in whole.sources.items() if source.share and source.error}
        if len(errors) < 2:
            return
        (name, own), *others = errors.items()
        other, best = min(others, key=lambda item: item[1].value)
        if (excess := own - best).bounds[0] > 0 and excess.value >= SUBSTANTIAL * self.room.value > 0:
            said = (
                f"On examples that it trains on, the model's error is {self._show(own)} for source {printable(name)}, "
                f"which is taken to be the one like dev, but {self._show(best)} for source {printable(other)}."
            )
            yield self._proposal("separate_sources", [said], excess, explains=self._explained(excess, (*BIAS, *TO_DEV)))

    def reused_noise(self) -> Iterator[Proposal]:
        """Whether unseen noise is harder or the model has learned its own, more kinds of noise are the remedy."""
        if not (noise := self.evidence.noise):
            return
        gap = noise.gap if noise.gap and noise.gap.value > 0 else None
        share = gap.value / noise.unseen.value if gap and noise.unseen else 0.0
        if noise.verdict == "overfit" or (gap and gap.bounds[0] > 0 and share >= SUBSTANTIAL):
            said = [f"Unseen noise raises the error by {phrase(gap, noise.is_rate)}."] if gap else []
            # Dev has other noise than training, so whatever is lost to that shows as mismatch.
            yield Proposal("more_noise", (*said, noise.headline()), gap, share, is_rate=noise.is_rate, explains=TO_DEV)

    def slices(self) -> Iterator[Proposal]:
        """A slice is a cause if the mismatch sits in it. Under high bias, it is only where that shows."""
        if not (self.review and (found := self.review.slices)):
            return
        for item in found.slices[:2]:
            share = item.gain.value / found.error.value
            if share < SUBSTANTIAL or item.size > NARROW_SLICE * found.examples:
                continue
            said = (
                f"On these {item.size:,} of {found.examples:,} dev examples the error is "
                f"{phrase(item.error, found.is_rate)}, against {phrase(found.error, found.is_rate)} on all."
            )
            is_comparable = self.whole is not None and self.whole.error_name == self.review.error_name
            # A model that knows nothing of dev falls back on the common classes, and a class with a range of an input
            # only draws the side of the boundary that is wrong. Neither is a kind of data.
            categories = [part for part in item.description.split(" and ") if " = " in part]
            is_a_class = len(categories) == 1 and categories[0].startswith("label = ")
            explains = self._explained(item.gain, ("data_mismatch",)) if is_comparable and not is_a_class else ()
            causes = self.trusted.causes if self.trusted else ()
            is_a_symptom = bool(causes) and (is_a_class or any(name in BIAS for name in causes))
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

    def threshold(self) -> Iterator[Proposal]:
        whole = self.trusted
        if whole and whole.error_name == "error rate" and (figures := whole.threshold and whole.threshold.held_out):
            gain = whole.dev - figures.error
            if gain.bounds[0] > 0:
                said = f"At the best threshold for F1, the held-out error is {self._show(figures.error)}."
                yield self._proposal("move_threshold", [said], gain, tier=Tier.ALSO)

    # The gaps.

    def gaps(self) -> Iterator[Proposal]:
        """Bias goes before variance: more data can't bring the dev error below the train error, and raises that."""
        if not (whole := self.trusted):
            return
        most = math.inf
        for name in (name for name in whole.gaps if name in whole.causes):
            said, gain = [self._gap_sentence(name)], whole.gaps[name]
            if name in BIAS:
                # Train is measured without noise. If the model does better with its own, that bounds the bias.
                noise = self.evidence.noise
                if (
                    noise
                    and noise.seen
                    and noise.error_name == whole.error_name
                    and (whole.train - noise.seen).bounds[0] > 0
                ):
                    gain = noise.seen - whole.errors.get("optimal", Estimate(0.0))
                    said.append(f"With the noise that it trains on, the error is only {self._show(noise.seen)}.")
                    if gain.value < SUBSTANTIAL * self.room.value:
                        continue
                proposals = list(self._against_bias(said, gain, name))
                most = proposals[0].share if name == "avoidable_bias" else most
                yield from proposals
            elif name == "data_mismatch":
                yield self._proposal("match_dev", said, gain, gap=name)
            elif name != "overfit_to_dev":
                yield from (
                    replace(item, share=min(item.share, most)) for item in self._against_variance(said, gain, name)
                )

    def curve_alone(self) -> Iterator[Proposal]:
        if self.whole or not (curve := self.curve):
            return
        self.is_rate, self.room = curve.is_rate, curve.dev[-1]
        said = [curves.headline(curve)]
        if curve.verdict in ("high_bias", "both", "train_longer"):
            yield self._proposal(
                "train_longer" if curve.verdict == "train_longer" else "bigger_model", said, curve.train[-1]
            )
        if curve.verdict in ("high_variance", "both", "plateau"):
            yield from self._against_variance([], curve.dev[-1] - curve.train[-1], None)

    def _against_bias(self, said: list[str], gain: Estimate, gap: str) -> Iterator[Proposal]:
        """While the loss is falling fast enough to matter, more steps are the cheaper thing to try."""
        losses, fall = self.evidence.training_loss, self._fall_of_the_loss()
        # Until a model beats the constant answer, its error stands still however fast it learns.
        is_stuck = self.whole is not None and any(NO_BETTER in note for note in self.whole.notes)
        pace = None if is_stuck else self._pace()
        if losses and (steps := losses[-1][0]) < TOO_FEW_STEPS:
            is_falling, trend = True, f"The fit took only {steps} steps."
        elif fall is None:
            is_falling, trend = bool(self.curve and self.curve.verdict == "train_longer"), ""
        else:
            is_falling = fall >= STILL_FALLING if pace is None else fall > 0 and pace >= BRISK * gain.value
            trend = f"Over the second half of the fit, the training loss fell by {max(fall, 0):.0%}"
            if pace is not None:
                trend += f", and the error by {figure(max(pace, 0), is_rate=self.is_rate)} a doubling of the steps"
            trend += ": it is still learning." if is_falling else ": too slowly for more steps to close the gap."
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
            forecast = [f"With {size:,} examples, expect {phrase(curve.forecast(size), curve.is_rate)}."]
        if self.whole and len(self.whole.sources) > 1 and not self.evidence.tuned_weights:
            forecast.append("Sources that conflict look like this too, once they are memorised: rule that out first.")
        yield self._proposal("more_data", said + forecast, gain, gap=gap)
        yield self._proposal(
            "regularize", [*said, "It costs less than data, and usually wins less."], gain, gap=gap, tier=Tier.ALSO
        )

    def _pace(self) -> float | None:
        """How far the error falls for each doubling of the steps, over the second half of the fit.

        It is the lesser of train's and held-out data's: where only train's falls, the model is memorising.
        """
        history = self.evidence.history
        late = [
            old for old in history if old.step and 2 * old.step >= (history[-1].step or 0) and old.verdict != "diverged"
        ]
        if len({old.step for old in late}) < 2:
            return None
        errors = [(old.train.value, (old.train_dev or old.dev).value) for old in late]
        slopes = np.polyfit(np.log2([float(old.step or 0) for old in late]), np.nan_to_num(errors), 1)[0]
        return -float(slopes.max())

    def _fall_of_the_loss(self) -> float | None:
        """From the tenth of the fit that ends halfway to the last tenth, as a share."""
        if len(self.evidence.training_loss) < 2:
            return None
        steps, losses = np.array(self.evidence.training_loss, float).T
        middles = (np.append(0, steps[:-1]) + steps) / 2
        half, last = (
            np.interp(np.linspace(end - 0.1, end, 50) * steps[-1], middles, losses).mean() for end in (0.55, 1)
        )
        return float(1 - last / half) if np.isfinite(half + last) and half > 0 and last >= 0 else None

    # Around the items.

    def headline(self) -> str:
        evidence = self.evidence
        if whole := self.whole:
            dev = f"Dev {whole.error_name} is {self._show(whole.dev)}. " * math.isfinite(whole.dev.value)
            if whole.verdict == "withheld":
                return f"{dev}The verdict is withheld. {' '.join(whole.notes[:1])}".rstrip()
            return dev + decompositions.headline(whole)
        if self.curve:
            return curves.headline(self.curve)
        if review := evidence.error_analysis:
            return f"The {review.error_name} on {review.split} is {phrase(review.error, review.is_rate)}."
        others = (evidence.verification, evidence.noise, evidence.tuned_weights, evidence.scorecard)
        return next((result.headline() for result in others if result), "Nothing that was measured says what to do.")

    def dead_ends(self, advised: set[str]) -> Iterator[tuple[str, str]]:
        whole, found = self.trusted, self.evidence.verification
        if whole and whole.causes:
            small = {name for name, gap in whole.gaps.items() if gap.bounds[1] < SUBSTANTIAL * self.room.value}
            for names, key, action in (
                (("variance", "variance_or_mismatch"), "more_data", "more of the same training data"),
                (BIAS, "bigger_model", "a bigger model or longer training"),
                (("data_mismatch",), "match_dev", "data more like dev"),
            ):
                for name in sorted(small.intersection(names)) if key not in advised else ():
                    most = figure(max(whole.gaps[name].bounds[1], 0), is_rate=self.is_rate)
                    yield action, f"{GAPS[name].title} is at most {most}."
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
            "target_error": whole is not None and not self.has_target,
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
