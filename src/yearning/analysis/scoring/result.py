"""A model's scorecard, beside the best of its fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from yearning.analysis import stored
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.scoring.criteria import Criteria, Limit
from yearning.analysis.text import printable

Verdict = Literal["met", "not_met", "withheld", "diverged"]


@dataclass(frozen=True, repr=False)
class Card(Result):
    """The figures of one set of weights.

    Attributes:
        verdict: whether these weights meet every limit.
        values: by metric. Logged ones are bare numbers.
        score: what is logged for `ModelCheckpoint`.
        best: on a callback's `.result`, the card of the fit's best score. If none meets the limits, the nearest.
    """

    verdict: Verdict
    criteria: Criteria
    values: Mapping[str, Estimate]
    score: float
    notes: tuple[str, ...] = ()
    epoch: int | None = None
    step: int | None = None
    best: Card | None = None

    @property
    def unmet(self) -> list[Limit]:
        return self.criteria.unmet({name: item.value for name, item in self.values.items()})

    def among(self, cards: list[Card]) -> Card:
        """With the best of the cards; of equals, the first, as `ModelCheckpoint` has it."""
        return replace(self, best=min(cards, key=lambda card: -card.score if self.criteria.maximize else card.score))

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Card:
        read = {"criteria": Criteria.from_dict(data["criteria"]), "values": stored.estimates(data["values"])}
        return Card(
            **{**data, **read, "notes": tuple(data["notes"]), "best": data["best"] and Card.from_dict(data["best"])}
        )

    @property
    def headline(self) -> str:
        best = self.best or self
        when = "" if best.step is None else f" that of epoch {best.epoch}, step {best.step:,}"
        if best.verdict in ("withheld", "diverged"):
            return "No verdict." if best.verdict == "withheld" else "No verdict: the model has diverged."
        if best.verdict == "met":
            meeting = " that meets every limit" if self.criteria.limits else f" by {printable(self.criteria.metric)}"
            return f"The best model{meeting} is{when}." if when else "The model meets every limit."
        misses = "; ".join(
            f"{printable(limit.metric)} is {best.values[limit.metric].value:.4g}, not {limit}" for limit in best.unmet
        )
        if not when:
            return f"The model does not meet every limit: {misses}."
        return f"No model meets every limit. The nearest, which a checkpoint on this score keeps, is{when}: {misses}."

    def blocks(self) -> Iterator[Block]:
        best, criteria = self.best or self, self.criteria
        cards = {"best": best, "last": self} if best.step != self.step else {"value": self}
        rows = [["metric", "goal", *(cell for title in cards for cell in (title, ""))]]
        for name in self.values:
            goals = [("maximize" if criteria.maximize else "minimize")] * (name == criteria.metric)
            goals += [str(limit) for limit in criteria.limits if limit.metric == name]
            marks = {
                title: "missed" * any(limit.metric == name for limit in card.unmet) for title, card in cards.items()
            }
            shown = (cell for title, card in cards.items() for cell in (_shown(card.values[name]), marks[title]))
            rows.append([printable(name), ", ".join(goals), *shown])
        late = ["The last model has diverged."] * (self.verdict == "diverged" != best.verdict)
        yield "Scorecard"
        yield Table(rows)
        yield from (self.headline, *late, *self.notes)


def _shown(estimate: Estimate) -> str:
    return format(estimate, ",.0f" if abs(estimate.value) >= 1_000 else ".4g")
