"""What a `NoiseAugmentation` did, and what its check found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.stored import estimate, estimates
from yearning.analysis.text import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["overfit", "no_sign", "unseen_is_harder", "cant_tell", "not_checked"]

TITLES = {
    "clean": "no noise",
    "seen": "training noise",
    "retuned": "the same, retuned",
    "unseen": "unseen noise",
    "control_seen": "control: training noise",
    "control_unseen": "control: unseen noise",
}
_HEADLINES = {
    "overfit": "The model has overfit to its training noise.",
    "no_sign": "No sign of overfitting to the noise.",
    "unseen_is_harder": "The unseen noise is harder, for a model that heard neither too. That is not overfitting.",
    "cant_tell": "Can't tell whether the model has overfit to its noise.",
    "not_checked": "Not checked for overfitting to the noise.",
}
_EXCESSES = {
    "retuned": "Retuning the training noise multiplies {what} by {factor}.",
    "control": "Unseen noise raises {what} {factor} times as much as for the control model.",
}


@dataclass(frozen=True, repr=False)
class Synthesis(Result):
    """How much noise training had, and whether the model learned that very noise.

    Attributes:
        examples_synthesized: how many times an example was given noise, on all ranks.
        hours_of_noise, hours_synthesized: the distinct recorded noise that was trained with, and the audio made of it.
        seen_recordings, unseen_recordings: their names.
        errors: on the same held-out `examples`, under each of the conditions that were tried.
        gap: unseen minus seen error. Its interval, like unseen error's, is over recordings as well as examples.
        excess: for each control, the factor by which the model favours its own noise. 1 is not at all.
    """

    verdict: Verdict
    examples_synthesized: int
    hours_of_noise: float | None = None
    hours_synthesized: float | None = None
    seen_recordings: tuple[str, ...] = ()
    unseen_recordings: tuple[str, ...] = ()
    errors: Mapping[str, Estimate] = field(default_factory=dict)
    gap: Estimate | None = None
    excess: Mapping[str, Estimate] = field(default_factory=dict)
    examples: int = 0
    error_name: str = "error"
    is_rate: bool = True
    notes: tuple[str, ...] = ()

    @property
    def seen(self) -> Estimate | None:
        return self.errors.get("seen")

    @property
    def unseen(self) -> Estimate | None:
        return self.errors.get("unseen")

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the error under each condition. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis.pictures import bars

        if not self.errors:
            raise ValueError("There is nothing to draw: the check for overfitting did not run.")
        errors = {TITLES[name]: error for name, error in self.errors.items()}
        return bars(ax, errors, _HEADLINES[self.verdict], self.error_name, is_rate=self.is_rate)

    def blocks(self) -> Iterator[Block]:
        made = f"Noise was added to {self.examples_synthesized:,} training examples"
        if self.hours_of_noise and self.hours_synthesized:
            made += f": {_duration(self.hours_synthesized)} of audio from {_duration(self.hours_of_noise)} of noise"
            if (reuse := self.hours_synthesized / self.hours_of_noise) >= 2:
                made += f", which was heard {_times(reuse)} times over"
        yield f"{made}."
        if self.errors:
            yield from (f"On {self.examples:,} held-out examples, with 95% intervals", Table(self._rows()))
        if self.errors or self.notes:
            what = "the odds of a mistake" if self.is_rate else "the error"
            factors = [
                _EXCESSES[name].format(what=what, factor=f"{factor:.1f}") for name, factor in self.excess.items()
            ]
            yield " ".join([self.headline, *factors])
        if self.verdict == "overfit":
            yield Remedies("more recordings, of more kinds and places", "synthesizing more from the same noise")
        yield Notes(self.notes)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Synthesis:
        revived = {name: tuple(data[name]) for name in ("seen_recordings", "unseen_recordings", "notes")}
        numbers = {"errors": estimates(data["errors"]), "excess": estimates(data["excess"])}
        return Synthesis(**{**data, **revived, **numbers, "gap": data["gap"] and estimate(data["gap"])})

    def _rows(self) -> list[list[str]]:
        counts = {"seen": len(self.seen_recordings), "unseen": len(self.unseen_recordings)}
        rows = [["under", "recordings" * any(counts.values()), self.error_name, ""]]
        for name, error in self.errors.items():
            rows.append([TITLES[name], f"{counts[name]:,}" if counts.get(name) else "", *cells(error, self.is_rate)])
        return rows + ([["unseen minus training", "", *cells(self.gap, self.is_rate, "+")]] if self.gap else [])


def _duration(hours: float) -> str:
    amount, unit = (
        (hours, "hours") if hours >= 1 else (hours * 60, "minutes") if hours >= 1 / 30 else (hours * 3600, "s")
    )
    return f"{_times(amount)} {unit}"


def _times(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
