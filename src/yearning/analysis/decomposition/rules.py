"""From errors to a verdict. Every rule about what may be said is in this file."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from yearning.analysis.decomposition.gaps import GAPS, SPLIT_TITLES, measurable
from yearning.analysis.decomposition.result import Decomposition, Verdict
from yearning.analysis.estimate import Estimate, check_level
from yearning.analysis.misleading import FAVOURS_RARE, counts_mistakes, no_better_note
from yearning.analysis.text import figure

NEEDS_OPTIMAL = "The train error may all be unavoidable. Give `optimal_error=` to tell."
NEEDS_TRAIN_DEV = "To tell variance from mismatch, give `train_dev=`: see `hold_out`."

_SUBSTANTIAL_SHARE = 0.25
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Goals:
    """The reference errors that the user gave."""

    optimal_error: float | None = None
    optimal_dev_error: float | None = None
    target_error: float | None = None

    def check(self, *, is_rate: bool) -> None:
        for name, value in vars(self).items():
            check_level(value, name, is_rate=is_rate)


@dataclass(frozen=True)
class Measured:
    """The error on one split, and what is known about how it came about."""

    error: Estimate
    examples: int | None = None
    metrics: Mapping[str, Estimate] = field(default_factory=dict)
    constant_answer_error: float = math.nan
    is_augmented: bool = False  # its examples change at random
    has_bad_examples: bool = False  # a few outputs are not finite, which is the inputs' doing
    favours_rare: bool = False
    objection: str | None = None  # why no verdict may rest on it
    notes: Sequence[str] = ()


def judge(splits: Mapping[str, Measured], goals: Goals, error_name: str, *, is_rate: bool) -> Decomposition:
    given = {"optimal": goals.optimal_error, "optimal_dev": goals.optimal_dev_error}
    errors = {name: Estimate(float(value)) for name, value in given.items() if value is not None}
    errors |= {name: split.error for name, split in splits.items()}
    augmented = [name for name, split in splits.items() if split.is_augmented]
    target = None if goals.target_error is None else float(goals.target_error)
    favours_rare = splits["train"].favours_rare and splits["dev"].favours_rare

    def result(
        verdict: Verdict, gaps: Mapping[str, Estimate], causes: Sequence[str], notes: Sequence[str]
    ) -> Decomposition:
        return Decomposition(
            errors=errors,
            gaps=gaps,
            causes=tuple(causes),
            verdict=verdict,
            notes=(*notes, *(note for split in splits.values() for note in split.notes)),
            target_error=target,
            error_name=error_name,
            is_rate=is_rate,
            examples={name: split.examples for name, split in splits.items() if split.examples},
            metrics={name: split.metrics for name, split in splits.items() if split.metrics},
            beats_constant=not _is_no_better_than_constant(splits["dev"]),
            favours_rare=favours_rare,
        )

    if broken := [split for split in splits.values() if not math.isfinite(split.error.value)]:
        is_explained = all(split.has_bad_examples for split in broken)
        return result("withheld" if is_explained else "diverged", {}, (), ())

    names = measurable(errors)
    distorted = [name for name in names if _is_distorted(name, augmented)]
    gaps = {name: _gap(name, errors) for name in names if name not in distorted}
    if objections := list(dict.fromkeys(split.objection for split in splits.values() if split.objection)):
        return result("withheld", gaps, (), objections)

    causes = _causes(errors, gaps)
    notes = [
        *_augmentation_notes(augmented, distorted),
        *_notes(splits["dev"], errors, gaps, target, is_rate),
    ]
    # Once test has shown dev to be flattering, it is test that must meet the target.
    final = errors["test" if "overfit_to_dev" in causes else "dev"]
    if target is not None and final.value <= target + _ROUNDING:
        if "dev" in augmented or _is_no_better_than_constant(splits["dev"]):
            return result("withheld", gaps, (), notes)
        return result("meets_target" if final.bounds[1] <= target + _ROUNDING else "cant_tell", gaps, (), notes)
    if target is not None and errors["dev"].value <= target + _ROUNDING:
        causes = ["overfit_to_dev"]
    notes += _rival_notes(gaps, causes, is_rate)
    others = [name for name in causes if GAPS[name].upper != "train"]
    if favours_rare and counts_mistakes(error_name) and others != causes:
        return result("withheld", gaps, others, [FAVOURS_RARE, *notes])
    return result("withheld" if distorted else "gaps_found" if causes else "cant_tell", gaps, causes, notes)


def _gap(name: str, errors: Mapping[str, Estimate]) -> Estimate:
    gap = GAPS[name]
    return errors[gap.upper] - errors[gap.lower] if gap.lower else errors[gap.upper]


def _is_distorted(name: str, augmented: Collection[str]) -> bool:
    """Variance alone survives augmentation, and only if both of its sides have it."""
    sides = [GAPS[name].lower in augmented, GAPS[name].upper in augmented]
    return any(sides) and not (name == "variance" and all(sides))


def _causes(errors: Mapping[str, Estimate], gaps: Mapping[str, Estimate]) -> list[str]:
    optimal = errors.get("optimal_dev", errors.get("optimal", Estimate(0.0))).value
    sizes = {}
    for name, gap in gaps.items():
        if GAPS[name].upper == "dev":
            gap -= Estimate(max(_harder_for_anyone(errors), 0.0))
        room = errors["test" if name == "overfit_to_dev" else "dev"].value - optimal
        if min(room, gap.bounds[0]) > _ROUNDING and gap.value >= _SUBSTANTIAL_SHARE * room - _ROUNDING:
            sizes[name] = round(gap.value, 12)
    return sorted(sizes, key=lambda name: -sizes[name])


def _harder_for_anyone(errors: Mapping[str, Estimate]) -> float:
    known = "optimal" in errors and "optimal_dev" in errors
    return errors["optimal_dev"].value - errors["optimal"].value if known else 0.0


def _is_no_better_than_constant(dev: Measured) -> bool:
    return dev.error.bounds[1] >= dev.constant_answer_error - _ROUNDING


def _augmentation_notes(augmented: Collection[str], distorted: Sequence[str]) -> list[str]:
    if not distorted:
        return []
    splits = [split for split in SPLIT_TITLES if split in augmented]
    return [
        f"No figure for {' or '.join(GAPS[name].title for name in distorted)}: the examples of "
        f"{' and '.join(SPLIT_TITLES[split] for split in splits)} change from one read to the next, as "
        "random augmentation makes them, which distorts these gaps. Pass clean copies, without the random "
        f"transform, as {' and '.join(f'`{split}=`' for split in splits if split != 'test') or 'test data'}; "
        "as DataLoaders, if it is the collate function that is random."
    ]


def _rival_notes(gaps: Mapping[str, Estimate], causes: Sequence[str], is_rate: bool) -> list[str]:
    """A gap that is too uncertain to name may still be the one that matters."""
    return [
        f"{GAPS[name].title.capitalize()} is uncertain, and may be the largest gap: up to "
        f"{figure(gap.bounds[1], is_rate=is_rate)}. Evaluating more examples would tell."
        for name, gap in gaps.items()
        if causes and gap.bounds[0] <= 0 and gap.bounds[1] > gaps[causes[0]].value
    ]


def _notes(
    measured: Measured,
    errors: Mapping[str, Estimate],
    gaps: Mapping[str, Estimate],
    target: float | None,
    is_rate: bool,
) -> list[str]:
    def show(value: float) -> str:
        return figure(value, is_rate=is_rate)

    train, dev, optimal = errors["train"], errors["dev"], errors.get("optimal")
    notes = []
    if _is_no_better_than_constant(measured):
        notes.append(no_better_note(dev, measured.constant_answer_error, is_rate=is_rate))
    if "bias" in gaps:
        notes.append(NEEDS_OPTIMAL)
    if "variance_or_mismatch" in gaps:
        notes.append(NEEDS_TRAIN_DEV)
    if optimal and train.value < optimal.value - _ROUNDING:
        chance = "" if train.bounds[1] < optimal.value else ", unless by chance"
        notes.append(
            f"Train error is below the optimal error: the model has memorised noise, or the optimum is "
            f"set too high{chance}. At most {show(max(dev.value - optimal.value, 0))} of dev error is avoidable."
        )
    for name in ("data_mismatch", "variance_or_mismatch"):
        if name in gaps and gaps[name].bounds[1] < -_ROUNDING:
            notes.append(f"Dev is easier than the training data, so {GAPS[name].title} is negative.")
    if _harder_for_anyone(errors) > 0:
        notes.append(
            f"Dev is harder for anyone, by {show(_harder_for_anyone(errors))}. "
            "That much of the gap to dev is not counted as a cause."
        )
    if target is not None and optimal and target < errors.get("optimal_dev", optimal).value:
        notes.append("The target is below the optimal error, so no model can meet it.")
    if target is not None and is_rate and dev.bounds[1] < target and target > 0.5:
        notes.append(f"The target allows {show(target)} of answers to be wrong. If it is an accuracy, give 1 minus it.")
    return notes
