"""The result of `tune_weights`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.stored import estimate
from yearning.analysis.text import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["helps", "hurts", "conflicts", "cant_tell", "withheld"]

_HEADLINES = {
    "helps": "The extra data helps.",
    "hurts": "The extra data hurts, and helps clearly at no weight.",
    "conflicts": "The extra data conflicts with the target data: it gives other answers for the same inputs.",
    "cant_tell": "Can't tell: at no weight is the error clearly other than without the extra data.",
    "withheld": "Verdict withheld; the first note says why.",
}
_ADVICE = {
    "hurts": ("leaving it out, with as many training steps; a bigger model", "more of it"),
    "conflicts": ("an input that tells the model the source; separate models; checking its labels", "more of it"),
}


@dataclass(frozen=True, repr=False)
class Tuned(Result):
    """What the extra data is worth at each weight. Intervals allow for both the dev examples and the seeds.

    Attributes:
        sources, target: the names of all the sources, and of the one whose weight is 1.
        betas: the weights of the others that were tried. At 0 their examples are left out.
        errors: the error on all of dev at each.
        differences: each error minus that at 0, pair by pair. The intervals hold all at once.
        beta: the best on one half of dev.
        error: its error on the other half.
        gain_over_unweighted: the error at 1 minus that, on the same half.
        run_dir: where the result and the fits are saved.
    """

    verdict: Verdict
    sources: tuple[str, ...]
    target: str
    repeats: int
    error_name: str
    is_rate: bool
    betas: tuple[float, ...] = ()
    errors: tuple[Estimate, ...] = ()
    differences: tuple[Estimate, ...] = ()
    beta: float | None = None
    error: Estimate | None = None
    gain_over_unweighted: Estimate | None = None
    notes: tuple[str, ...] = ()
    run_dir: Path | None = field(default=None, compare=False)

    @property
    def weights(self) -> dict[str, float]:
        """For `LossWeighting`."""
        if self.beta is None:
            raise ValueError(f"No weight was chosen. {self.notes[0]}")
        return {name: 1.0 if name == self.target else self.beta for name in self.sources}

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the dev error at each weight. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis.pictures import against, finish, new_axes, show_errors

        if not self.betas:
            raise ValueError(f"There is nothing to draw. {self.notes[0]}")
        ax = new_axes(4) if ax is None else ax
        against(
            ax, self.errors[0].value, "without the extra data", self.differences, [f"{beta:g}" for beta in self.betas]
        )
        ax.set_xlabel("weight of an extra example (not to scale)")
        show_errors(ax.yaxis, f"dev {self.error_name}", is_rate=self.is_rate)
        finish(ax, _HEADLINES[self.verdict])
        return ax

    def blocks(self) -> Iterator[Block]:
        rows = [["weight", self.error_name, "", "against 0", ""]]
        for beta, error, difference in zip(self.betas, self.errors, self.differences, strict=True):
            rows.append(
                [
                    f"{beta:g}",
                    *cells(error, self.is_rate),
                    *(cells(difference, self.is_rate, "+") if beta else ["", ""]),
                ]
            )
        yield f"Dev error by the weight of the extra data, over {self.repeats} seeds, with 95% intervals"
        if self.betas:
            yield Table(rows)
        yield _HEADLINES[self.verdict]
        if self.verdict in _ADVICE:
            yield Remedies(*_ADVICE[self.verdict])
        if self.error is not None:
            gain = self.gain_over_unweighted
            beside = f", which is {self._shown(gain)} less than at a weight of 1" if gain else ""
            chosen = f"The best weight on half of dev is {self.beta:g}."
            yield f"{chosen} On the other half its error is {self._shown(self.error)}{beside}."
        yield Notes(self.notes)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Tuned:
        revived: dict[str, Any] = {name: tuple(data[name]) for name in ("sources", "betas", "notes")}
        revived |= {name: tuple(map(estimate, data[name])) for name in ("errors", "differences")}
        revived |= {name: data[name] and estimate(data[name]) for name in ("error", "gain_over_unweighted")}
        return Tuned(**{**data, **revived})

    def _shown(self, value: Estimate) -> str:
        return " ".join(cells(value, self.is_rate))
