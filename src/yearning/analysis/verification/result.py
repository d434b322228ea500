"""The result of verifying a search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.stored import estimate
from yearning.analysis.text import cells
from yearning.analysis.verification.case import Case
from yearning.analysis.verification.widths import Wider, Width

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["search", "scoring", "both", "unreachable", "no_mistakes", "cant_tell", "withheld", "diverged"]

_HEADLINES = {
    "search": "The search is at fault: in most mistakes the model prefers the reference.",
    "scoring": "The model is at fault: in most mistakes it prefers its wrong output.",
    "both": "Both the search and the model are at fault, each in over a quarter of the mistakes.",
    "unreachable": "Most of the references that it missed, the decoder can't produce at all.",
    "no_mistakes": "Every output is correct.",
    "cant_tell": "Can't tell whether the search or the model is more at fault. It takes more mistakes.",
    "withheld": "Verdict withheld; the first note says why.",
    "diverged": "No verdict: the model has diverged. Its scores are not finite.",
}
_ADVICE = {
    "search": ("a wider beam, or another search; `widths=` measures what that buys", "more training or data"),
    "scoring": (
        "the model, its training data or the length penalty",
        "any search, to reach these references",
    ),
    "unreachable": ("the length limit, the bans or the vocabulary, as the note says", "a wider beam, or more training"),
}
_WIDER = {
    "helps": "A wider beam helps.",
    "hurts": "A wider beam hurts: the model's best sequences are worse than those that this search finds.",
    "no_gain": "A wider beam buys next to nothing.",
    "cant_tell": "Can't tell whether a wider beam helps. More inputs would narrow the intervals.",
}


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """Which half of a sequence model is at fault. Print it, and any of its `cases`.

    Attributes:
        error: the share of the inputs whose output is wrong.
        search, scoring: their shares of the mistakes whose reference is reachable. `search` is a lower bound on search
            errors, since some third sequence may beat both.
        unreachable: its share of all the mistakes.
        beams: the width that the cases were decoded with.
        widths, wider: the decoder at each width that was tried, and whether a wider one would help.
        epoch, step: the Trainer's, at the measurement.
    """

    verdict: Verdict
    cases: tuple[Case, ...] = ()
    error: Estimate | None = None
    search: Estimate | None = None
    scoring: Estimate | None = None
    unreachable: Estimate | None = None
    beams: int | None = None
    widths: tuple[Width, ...] = ()
    wider: Wider | None = None
    notes: tuple[str, ...] = ()
    epoch: int | None = None
    step: int | None = None

    @property
    def mistakes(self) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.verdict != "correct")

    @property
    def shares(self) -> dict[str, Estimate]:
        """Those that are known."""
        names = ("error", "search", "scoring", "unreachable")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def headline(self) -> str:
        return " ".join(filter(None, [_HEADLINES[self.verdict], _WIDER.get(self.wider or "")]))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the score of each mistake's reference against its output's; or, with `widths`, quality against time."""
        from yearning.analysis.verification.plot import plot_scores, plot_widths

        if self.wider:
            return plot_widths(self, ax, _WIDER[self.wider])
        return plot_scores(self, ax, _HEADLINES[self.verdict])

    def blocks(self) -> Iterator[Block]:
        if self.cases:
            yield from self._counts()
        yield _HEADLINES[self.verdict]
        if self.verdict in _ADVICE:
            yield Remedies(*_ADVICE[self.verdict])
        if self.widths:
            yield from (self._width_table(), _WIDER.get(self.wider or "", ""))
        yield Notes(self.notes)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Verification:
        shares = {name: data[name] and estimate(data[name]) for name in ("error", "search", "scoring", "unreachable")}
        lists = {
            "cases": map(Case.from_dict, data["cases"]),
            "widths": map(Width.from_dict, data["widths"]),
            "notes": data["notes"],
        }
        return Verification(**{**data, **shares, **{name: tuple(items) for name, items in lists.items()}})

    def _counts(self) -> Iterator[Block]:
        when, width = (
            "" if self.step is None else f" at step {self.step:,}",
            f", beam {self.beams}" if self.beams else "",
        )
        bases = {"error": "the inputs", "unreachable": "the mistakes"}
        rows = [["", "cases", "share", "", "of"]]
        for name, share in self.shares.items():
            count = sum(name in ("error", case.verdict) for case in self.mistakes)
            title = "wrong" if name == "error" else f"  {name}"
            rows.append([title, f"{count:,}", *cells(share, is_rate=True), bases.get(name, "the reachable mistakes")])
        yield from (f"{len(self.cases):,} outputs{when}{width}, with 95% intervals", Table(rows))

    def _width_table(self) -> Table:
        rows = [["beam", "wrong", "search", "quality", "gain", "", "seconds"]]
        for width in self.widths:
            low, high = width.gain.bounds
            gain = ["", ""] if width.beams == self.beams else [f"{width.gain.value:+.3f}", f"[{low:.3f}, {high:.3f}]"]
            shares = (cells(share, is_rate=True)[0] for share in (width.error, width.search))
            rows.append([str(width.beams), *shares, f"{width.quality.value:.3f}", *gain, f"{width.seconds:.2f}"])
        return Table(rows)
