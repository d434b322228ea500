"""What `ErrorAnalysis` finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from yearning.analysis import stored
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.result import Result
from yearning.analysis.review.confusions import Confusions
from yearning.analysis.review.tally import Tally
from yearning.analysis.slices.result import Slices
from yearning.analysis.text import cells, phrase

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["mistakes_found", "eyeball_overfit", "no_mistakes", "withheld", "diverged"]

_PARTS: dict[str, Any] = {
    "confusions": Confusions,
    "slices": Slices,
    "label_errors": LabelErrors,
    "train_label_errors": LabelErrors,
    "tally": Tally,
}


@dataclass(frozen=True, repr=False)
class Review(Result):
    """The fields from `eyeball_ids` on are filled in when the fit ends; `history` is without them.

    Attributes:
        split: "dev" or "train".
        errors, examples, mistakes: each for "all", "eyeball" and, if there is one, "blackbox".
        gap: blackbox minus eyeball error.
        draw: which eyeball part this is.
        eyeball_ids: its examples, in the seeded order.
        slices, label_errors: of the whole split. Their `indices` are example ids, and include the blackbox's.
        train_label_errors: from the dynamics of the fit.
        tally: of the tags carried over from `sheet`.
    """

    verdict: Verdict
    split: str
    errors: Mapping[str, Estimate]
    examples: Mapping[str, int]
    mistakes: Mapping[str, int]
    gap: Estimate | None
    draw: int
    error_name: str
    is_rate: bool
    notes: tuple[str, ...] = ()
    epoch: int | None = None
    step: int | None = None
    eyeball_ids: tuple[int, ...] = ()
    confusions: Confusions | None = None
    slices: Slices | None = None
    label_errors: LabelErrors | None = None
    train_label_errors: LabelErrors | None = None
    tally: Tally | None = None

    @property
    def error(self) -> Estimate:
        return self.errors["all"]

    @property
    def eyeball(self) -> Estimate:
        return self.errors["eyeball"]

    @property
    def blackbox(self) -> Estimate | None:
        return self.errors.get("blackbox")

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Review:
        read = {key: data[key] and kind.from_dict(data[key]) for key, kind in _PARTS.items()}
        read |= {key: tuple(data[key]) for key in ("notes", "eyeball_ids")}
        return Review(
            **{**data, **read, "errors": stored.estimates(data["errors"]), "gap": stored.optional_estimate(data["gap"])}
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the parts' errors. `confusions`, `slices`, `label_errors` and `tally` have pictures of their own."""
        from yearning.analysis import pictures

        return pictures.bars(ax, self._by_title(self.errors), self.headline, self.error_name, is_rate=self.is_rate)

    def _by_title(self, errors: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {f"all of {self.split}" if part == "all" else part: error for part, error in errors.items()}

    @property
    def headline(self) -> str:
        if self.verdict == "eyeball_overfit" and self.gap:
            return (
                f"The eyeball part is overfit: its error has fallen {phrase(self.gap, self.is_rate)} below the "
                f"blackbox's. Trust the blackbox, and draw a new part with `draw={self.draw + 1}`."
            )
        found = f"{self.mistakes['eyeball']:,} mistakes to look at."
        return {
            "no_mistakes": f"The model makes no mistake on {self.split}.",
            "withheld": "No verdict.",
            "diverged": "The model's outputs are not finite.",
        }.get(self.verdict, found if self.blackbox else f"{found} That is too few to keep a blackbox part.")

    def blocks(self) -> Iterator[Block]:
        rows = [["part", "examples", "mistakes", "error", ""]]
        for (title, error), part in zip(self._by_title(self.errors).items(), self.errors, strict=True):
            if part == "all" or self.examples[part] < self.examples["all"]:
                rows.append(
                    [title, f"{self.examples[part]:,}", f"{self.mistakes[part]:,}", *cells(error, self.is_rate)]
                )
        when = "" if self.step is None else f" at step {self.step:,}"
        yield f"Mistakes on {self.split}{when}: {self.error_name}, with 95% intervals"
        yield from (Table(rows), self.headline)
        if self.confusions and self.confusions.top:
            yield self.confusions.listing()
        if self.slices and (self.slices.columns or self.slices.named) and self.mistakes["all"]:
            yield from self.slices.body()
        if self.label_errors and self.mistakes["all"]:
            doubt = " Many may be the model's own confident mistakes: tag `mislabeled` to find out."
            yield self.label_errors.headline_about("dev labels") + doubt * bool(len(self.label_errors.indices))
        if self.train_label_errors:
            yield self.train_label_errors.headline_about("training labels")
        if self.tally:
            yield from self.tally.blocks()
        yield from self.notes
