"""One split under review: its eyeball part, the sheet that freezes it, and the rows of the next sheet."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from yearning._runtime.data.split import Split
from yearning._runtime.options import Yardstick
from yearning._runtime.tally import Evaluation
from yearning.analysis.arguments import check_count
from yearning.analysis.arrays import Array, codes
from yearning.analysis.estimate import check_level
from yearning.analysis.labels.function import Beliefs, suspects
from yearning.analysis.measures import TaskError
from yearning.analysis.review import carrying
from yearning.analysis.review.confusions import Confusions
from yearning.analysis.review.eyeball import Division, divide, mistakes_among, seeded_order
from yearning.analysis.review.naming import Names
from yearning.analysis.review.origin import Origin
from yearning.analysis.review.result import Review
from yearning.analysis.review.rules import Errors, judge
from yearning.analysis.review.sheet import MISLABELED, Row, Sheet

MOST_ROWS = 1_000


@dataclass(frozen=True)
class Plan:
    """The user's arguments. `seed` and `draw` are None to go on with the sheet's."""

    split: str
    mistakes: int
    seed: int | None
    draw: int | None
    tolerance: float | None
    yardstick: Yardstick

    def __post_init__(self) -> None:
        if self.split not in ("dev", "train"):
            raise ValueError(f"`split` is {self.split!r}. Give 'dev' or 'train'; test is not for looking at.")
        check_count(self.mistakes, "mistakes")
        if self.mistakes > MOST_ROWS:
            raise ValueError(f"`mistakes` is {self.mistakes:,}, but a gallery holds at most {MOST_ROWS:,}.")
        check_count(0 if self.seed is None else self.seed, "seed", least=0)
        check_count(1 if self.draw is None else self.draw, "draw")
        check_level(self.tolerance, "tolerance", is_rate=False)

    def settled(self, frozen: Origin | None) -> tuple[int, int]:
        """The seed and the draw."""
        if frozen is None:
            if self.draw not in (None, 1):
                raise ValueError(
                    f"`draw` is {self.draw}. Give `sheet=` too: it records where the last eyeball part ends."
                )
            return self.seed or 0, 1
        if self.seed not in (None, frozen.seed):
            raise ValueError(
                f"`seed` is {self.seed}, but the sheet's is {frozen.seed}, and another would put examples that were "
                f"looked at in the blackbox. For a new eyeball part, give `draw={frozen.draw + 1}`."
            )
        draw = frozen.draw if self.draw is None else self.draw
        if draw not in (frozen.draw, frozen.draw + 1):
            raise ValueError(f"`draw` is {draw}, but the sheet is of draw {frozen.draw}. Give that, or the next.")
        if draw > frozen.draw and frozen.stop == frozen.examples:
            raise ValueError(f"`draw` is {draw}, but all of {frozen.split} has been looked at. Collect fresh examples.")
        return frozen.seed, draw


class Reviewer:
    """For one evaluation. `frozen` is the origin of the last sheet that a person may have seen."""

    _first_gap: float | None

    def __init__(self, plan: Plan, evaluation: Evaluation, frozen: Origin | None, names: Names) -> None:
        self.evaluation, self._plan, self.names = evaluation, plan, names
        task, outcomes, split = evaluation.task, evaluation.outcomes, evaluation.split
        self.costs = plan.yardstick.costs_of(plan.split, split)
        totals, sizes = (
            np.multiply(part, 1.0 if self.costs is None else self.costs, dtype=float)
            for part in (outcomes.error, outcomes.count)
        )
        is_mistake = mistakes_among(outcomes.error, outcomes.count, is_rate=task.is_rate, tolerance=plan.tolerance) & (
            sizes > 0
        )
        name = TaskError(task, has_costs=self.costs is not None).name
        self.errors = Errors(totals, sizes, is_mistake, evaluation.groups, name, task.is_rate)
        if frozen and frozen.examples != len(split):
            raise ValueError(
                f"{plan.split} has {len(split):,} examples now, but had {frozen.examples:,} for its sheet."
            )
        self._seed, self._draw = plan.settled(frozen)
        order = seeded_order(split.ids, self._seed)
        if frozen and frozen.draw == self._draw:
            self.division, self._first_gap = Division(order, frozen.start, frozen.stop), frozen.first_gap
        else:
            self.division, self._first_gap = (
                divide(order, is_mistake, plan.mistakes, frozen.stop if frozen else 0),
                None,
            )
        self._starts = np.cumsum(outcomes.stored) - outcomes.stored

    def review(self, objection: str | None) -> Review:
        # A model is meant to fit its training examples, whether people have looked at them or not.
        first_gap = self._first_gap if self._plan.split == "dev" else None
        return judge(self.errors, self.division, self._plan.split, self._draw, first_gap, objection)

    def in_detail(self, review: Review) -> Review:
        task, outcomes, split = self.evaluation.task, self.evaluation.outcomes, self.evaluation.split
        review = replace(review, eyeball_ids=tuple(split.ids[self.division.eyeball].tolist()))
        if task.has_classes or task.name == "binary":
            review = replace(review, confusions=Confusions.of(outcomes.label, outcomes.prediction, self.names))
        if task.has_beliefs and self._plan.split == "dev":
            ids = split.ids[outcomes.stored > 0]
            review = replace(
                review, label_errors=suspects(Beliefs.of_outcomes(outcomes, task), is_held_out=True, ids=ids)
            )
        is_frozen = self._first_gap is not None and review.blackbox is not None
        is_spent = is_frozen and review.mistakes["eyeball"] < min(self._plan.mistakes / 3, review.mistakes["blackbox"])
        notes = {
            f"The eyeball part has few mistakes left. For more, give the sheet and `draw={self._draw + 1}`.": is_spent,
            f"The examples are randomly augmented, so the gallery may not show what the model saw. Give clean ones as "
            f"`{self._plan.split}=`.": split.is_random,
            f"The sheet holds the first {MOST_ROWS:,} of the eyeball part's mistakes.": review.mistakes["eyeball"]
            > MOST_ROWS,
            f"These are a sample of {split.population:,} examples. For more mistakes, raise `train_examples`.": (
                len(split) < split.population
                and review.mistakes["all"] < self._plan.mistakes
                and review.verdict != "withheld"
            ),
        }
        return replace(review, notes=(*review.notes, *(note for note, applies in notes.items() if applies)))

    def columns(self) -> dict[str, Array | None]:
        """To store with the outcomes."""
        in_eyeball = np.bincount(self.division.eyeball, minlength=len(self.division.order)) > 0
        return {"group": self.evaluation.groups, "cost": self.costs, "eyeball": in_eyeball}

    @property
    def shown(self) -> Array:
        """The positions of the mistakes on the sheet. Their order is random, so the first few are a fair sample."""
        eyeball = self.division.eyeball
        return np.asarray(eyeball[self.errors.is_mistake[eyeball]][:MOST_ROWS])

    def check_labels(self, sheet: Sheet, *, is_vouched_for: bool) -> None:
        split, outcomes, position_of = self.evaluation.split, self.evaluation.outcomes, self._finder()

        def spellings(example: int) -> list[str]:
            return [self._answer(outcomes.label, position_of(example), names) for names in (self.names, Names())]

        labels, ids = outcomes.label, [int(row.id) for row in sheet.rows]
        if len(labels) == len(split):
            kinds = codes(labels)
            shares = np.bincount(kinds)[kinds[list(map(position_of, ids))]] / len(labels)
            labels = labels[np.argsort(split.ids)]
        else:  # several values each, which the sheet's own rows must stand in for
            texts = Counter(row.facts.get("label") for row in sheet.rows)
            shares = np.array([texts[row.facts.get("label")] / len(ids) for row in sheet.rows])
        carrying.check_labels(
            sheet, spellings, labels, dict(zip(ids, shares, strict=True)), is_vouched_for=is_vouched_for
        )

    def sheet(
        self, review: Review, inputs: Iterable[dict[str, str]], earlier: Sheet | None, tags: tuple[str, ...]
    ) -> Sheet:
        """`inputs`: the facts of the input of each of `shown`."""
        split, outcomes, errors = self.evaluation.split, self.evaluation.outcomes, self.errors
        is_plain = errors.is_rate and bool((errors.totals[self.shown] == 1).all())
        rows = []
        for position, known in zip(self.shown, inputs, strict=True):
            answer, confidence = (
                partial(self._answer, position=position, names=self.names),
                outcomes.confidence[position],
            )
            facts = {**known, "label": answer(outcomes.label), "prediction": answer(outcomes.prediction)}
            facts["confidence"] = "" if np.isnan(confidence) else f"{confidence:.3f}"
            facts["error"] = "" if is_plain else f"{errors.totals[position]:.4g}"
            rows.append(Row(int(split.ids[position]), facts))
        # A row that was added by hand must not tell how the model does on a blackbox example.
        seen = self.division.order[: self.division.stop]
        merged = carrying.carried(rows, earlier, set(split.ids[seen[~errors.is_mistake[seen]]].tolist()))
        return Sheet(
            merged, carrying.joined_tags(earlier.tags if earlier else (), tags, [MISLABELED]), self._origin(review)
        )

    def _origin(self, review: Review) -> Origin:
        split, division, errors = self.evaluation.split, self.division, self.errors
        totals, first_gap = errors.totals[division.eyeball], self._first_gap
        return replace(
            Origin(self._plan.split, len(split), len(split.dataset) if split.has_index_ids else 0, data_of(split)),
            seed=self._seed,
            draw=self._draw,
            start=division.start,
            stop=division.stop,
            first_gap=(review.gap.value if review.gap else 0.0) if first_gap is None else first_gap,
            error=review.error,
            covers=float(totals[errors.is_mistake[division.eyeball]].sum() / totals.sum()) if totals.any() else 1.0,
            is_rate=errors.is_rate,
            classes=self.evaluation.task.class_count,
        )

    def _finder(self) -> Callable[[int], int]:
        ids = self.evaluation.split.ids
        order = np.argsort(ids)
        in_order = ids[order]
        return lambda example: int(order[np.searchsorted(in_order, example)])

    def _answer(self, flat: Array, position: int, names: Names) -> str:
        task, start = self.evaluation.task, self._starts[position]
        values = flat[start : start + self.evaluation.outcomes.stored[position]]
        if not len(values):
            return ""
        return (
            names.one(values[0]) if len(values) == 1 and task.name != "multilabel" else names.several(values, task.name)
        )


def data_of(split: Split) -> str:
    return split.fingerprint[:12]
