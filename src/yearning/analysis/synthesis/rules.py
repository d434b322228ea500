"""From errors under several kinds of noise to a verdict.

More error under unseen noise proves nothing, as that noise may be harder. So the model must be shown to favour its own
noise over some that is as hard. There are two such controls: its own noise retuned, up and down alike, and the
same two noises as a model that heard neither finds them. Both are read as factors, because training with noise
divides the odds of a mistake under easy and hard noise by about the same number.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from yearning.analysis import paired
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.synthesis.result import Synthesis, Verdict

# Every model favours what it trained on a little. Against another model, recordings differ more by chance.
_LEAST_EXCESS = {"retuned": 2.0, "control": 3.0}
_SUBSTANTIAL_SHARE = 0.25
_NEGLIGIBLE_SHARE = 0.025  # of the error of a constant answer
_NEAR_GUESSING = 0.85  # likewise
_ENOUGH_RECORDINGS = 4  # to stand for others like them; fewer are taken as they are


class Trials(NamedTuple):
    """One condition. Both are (rounds, examples): each round gives every example another draw of noise."""

    errors: Array
    recordings: Array

    @property
    def distinct(self) -> int:
        return len(np.unique(self.recordings))


@dataclass(frozen=True)
class Experiment:
    """`sizes`: how many values each example scores. Conditions that share `recordings` share the very draws."""

    trials: Mapping[str, Trials]
    sizes: Array
    groups: Array | None
    is_rate: bool

    def error(self, name: str) -> Estimate:
        """Training noise is all there is of its kind, but unseen recordings are a sample."""
        trials = self.trials[name]
        error = mean_estimate(trials.errors.mean(0), self.sizes, groups=self.groups, is_rate=self.is_rate)
        is_sample = name.endswith("unseen") and trials.distinct > 1
        return paired.widened(error, self._over_recordings({name: 1}), is_rate=self.is_rate) if is_sample else error

    def contrast(self, terms: Mapping[str, float], sampled: Sequence[str] = ()) -> Estimate:
        """A weighted sum of errors. The conditions in `sampled`, which share recordings, stand for others too."""
        totals = np.sum([factor * self.trials[name].errors.mean(0) for name, factor in terms.items()], 0)
        mistake = max(map(abs, terms.values())) / len(self.trials["seen"].errors) ** 0.5 * self.is_rate
        spreads = [paired.over_units(totals, self.sizes, self.groups, one_mistake=mistake)]
        spreads += [self._over_recordings({name: terms[name] for name in sampled})] if sampled else []
        return paired.estimate(totals.sum() / self.sizes.sum(), spreads)

    def factor(self, powers: Mapping[str, int], sampled: Sequence[str], ceiling: float = math.inf) -> Estimate:
        """A product of errors, each to the power 1 or -1; or of their odds against a `ceiling` that they can't pass."""
        floor = 0.5 / self.sizes.sum() if self.is_rate else np.finfo(np.float32).tiny  # half a mistake
        errors = {name: self.trials[name].errors.mean(0).sum() / self.sizes.sum() + floor for name in powers}
        room = {name: 1 - error / ceiling for name, error in errors.items()}
        is_sample = self.trials[sampled[0]].distinct >= _ENOUGH_RECORDINGS
        slopes = {name: powers[name] / errors[name] / room[name] for name in powers}
        linear = self.contrast(slopes, sampled if is_sample else ())
        log = sum(powers[name] * math.log(errors[name] / room[name]) for name in powers)
        margin = linear.bounds[1] - linear.value
        with np.errstate(over="ignore"):
            return Estimate(*np.exp([log, log - margin, log + margin]).tolist())

    def _over_recordings(self, terms: Mapping[str, float]) -> paired.Spread:
        totals = np.sum([factor * self.trials[name].errors for name, factor in terms.items()], 0)
        recordings = self.trials[next(iter(terms))].recordings
        return paired.over_units(totals.ravel(), np.resize(self.sizes, totals.size), recordings.ravel())


def judge(experiment: Experiment, so_far: Synthesis, constant_answer_error: float) -> Synthesis:
    trials = experiment.trials
    if not all(np.isfinite(condition.errors).all() for condition in trials.values()):
        return replace(so_far, notes=("Some of the outputs are not finite.", *so_far.notes))
    errors = {name: experiment.error(name) for name in trials}
    ceiling = constant_answer_error if experiment.is_rate and constant_answer_error > 0 else math.inf
    excess = {}
    if "retuned" in trials:
        has_room = max(errors["retuned"].value, errors["seen"].value) < _NEAR_GUESSING * ceiling
        excess["retuned"] = experiment.factor(
            {"retuned": 1, "seen": -1}, ["seen", "retuned"], ceiling if has_room else math.inf
        )
    gap = on_these = None
    if "unseen" in trials:
        on_these = experiment.contrast({"unseen": 1, "seen": -1})
        gap = experiment.contrast({"unseen": 1, "seen": -1}, ["unseen"] * (trials["unseen"].distinct > 1))
        if experiment.is_rate:
            gap = Estimate(gap.value, max(gap.bounds[0], -1.0), min(gap.bounds[1], 1.0))
        # Error has a floor, so against easier noise the factor would be high for any model.
        powers = {"unseen": 1, "seen": -1, "control_unseen": -1, "control_seen": 1}
        is_worse = _is_clearly_worse(on_these, errors, constant_answer_error)
        if "control_unseen" in trials and is_worse and all(errors[n].value < _NEAR_GUESSING * ceiling for n in powers):
            excess["control"] = experiment.factor(powers, ["unseen", "control_unseen"], ceiling)

    verdict, notes = _verdict(errors, on_these, excess, constant_answer_error)
    if "unseen" in trials and len(so_far.unseen_recordings) == 1:
        notes.append("There is one unseen recording, so its interval says nothing of others.")
    return replace(so_far, verdict=verdict, errors=errors, gap=gap, excess=excess, notes=(*notes, *so_far.notes))


def _is_clearly_worse(gap: Estimate, errors: Mapping[str, Estimate], constant_answer_error: float) -> bool:
    """By a substantial part of the error; or, where that is large, of a substantial part of guessing's."""
    scale = np.fmin(errors["unseen"].value, _SUBSTANTIAL_SHARE * constant_answer_error)
    return bool(gap.bounds[0] > 0 and gap.value >= _SUBSTANTIAL_SHARE * scale)


def _verdict(
    errors: Mapping[str, Estimate], gap: Estimate | None, excess: Mapping[str, Estimate], constant_answer_error: float
) -> tuple[Verdict, list[str]]:
    """`gap` is that on the unseen recordings as they are."""
    if errors["seen"].bounds[1] >= constant_answer_error:
        return "cant_tell", ["Under its training noise the model is not clearly better than one constant answer."]
    favours_its_own = any(item.bounds[0] > 1 and item.value >= _LEAST_EXCESS[name] for name, item in excess.items())
    if gap is None:
        fix = "Give `unseen=`, some recordings that are not trained with, to see what other noise costs."
        return "overfit" if favours_its_own else "cant_tell", [fix]
    is_worse = _is_clearly_worse(gap, errors, constant_answer_error)
    if favours_its_own:
        easier = "The model favours its own noise, but does about as well under the unseen, which may be easier."
        return ("overfit", []) if is_worse else ("cant_tell", [easier])
    if not is_worse:
        if gap.bounds[1] > max(errors["seen"].value, _NEGLIGIBLE_SHARE * constant_answer_error):
            return "cant_tell", ["The intervals are too wide. More held-out examples narrow them."]
        return "no_sign", []
    if "control" not in excess and "control_seen" in errors:
        return "cant_tell", [
            "The unseen noise costs more, but may only be harder. The control can't tell, as a model is close to "
            "guessing. Give one that was trained with a third noise."
        ]
    if "control" not in excess:
        return "cant_tell", [
            "The unseen noise costs more, but may only be harder. To tell, give `control=` a model that heard "
            "neither, such as one trained without noise. Either way, training with noise like it should help."
        ]
    if excess["control"].bounds[0] <= 1 and excess["control"].bounds[1] < _LEAST_EXCESS["control"]:
        return "unseen_is_harder", []
    return "cant_tell", [
        "The unseen noise costs more. It is not clear that it is only harder: more recordings would tell."
    ]
