"""A learning curve, and its stored form."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from yearning.analysis.blocks import Block
from yearning.analysis.curves.forecast import FEWEST_SIZES, HORIZON, Forecast
from yearning.analysis.curves.plan import Budget
from yearning.analysis.curves.runs import Run, by_size
from yearning.analysis.curves.summary import headline, summarize
from yearning.analysis.estimate import Estimate, check_level
from yearning.analysis.result import Result
from yearning.analysis.stored import estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal[
    "meets_target", "high_bias", "high_variance", "both", "train_longer", "plateau", "cant_tell", "withheld", "diverged"
]


@dataclass(frozen=True, repr=False)
class Curve(Result):
    """How the errors change with the number of training examples. Print it for the table and the verdict.

    Attributes:
        sizes: the numbers of training examples, ascending.
        train, dev: the mean error at each size, with its interval; NaN where no fit gave one.
        runs: every fit, including those that failed.
        notes: what else the reader must know, including why anything is withheld.
        no_forecast: why there is no forecast, if there is none.
        run_dir: where its fits are saved. Give it as `resume_dir` to add to them.
    """

    sizes: tuple[int, ...]
    train: tuple[Estimate, ...]
    dev: tuple[Estimate, ...]
    runs: tuple[Run, ...]
    verdict: Verdict
    notes: tuple[str, ...]
    no_forecast: str | None
    target_error: float | None
    error_name: str
    is_rate: bool
    budget: Budget
    run_dir: Path | None = field(default=None, compare=False)

    @property
    def train_errors(self) -> tuple[tuple[float, ...], ...]:
        """For each size, a value for each repeat: NaN if that fit failed or diverged."""
        return tuple(tuple(run.train.value for run in row) for row in by_size(self.runs))

    @property
    def dev_errors(self) -> tuple[tuple[float, ...], ...]:
        """Like `train_errors`."""
        return tuple(tuple(run.dev.value for run in row) for row in by_size(self.runs))

    @property
    def favours_rare(self) -> bool:
        """Whether the largest fits give rare classes far too often, as class weights or a balancing sampler make it."""
        return any(run.favours_rare for run in by_size(self.runs)[-1])

    @property
    def beats_constant(self) -> bool:
        """False if the largest fits are not clearly better on dev than a model that ignores its input."""
        constant = next((run.constant_answer_error for run in self.runs[::-1] if run.has_errors), None)
        return constant is None or self.dev[-1].bounds[1] < constant

    def forecast(self, n: float) -> Estimate:
        """The dev error to expect from training the same way on `n` examples."""
        return self.forecaster.at(n)

    def examples_needed(self, error: float | None = None) -> Estimate:
        """How many training examples bring the dev error down to `error`, or else to the target.

        A bound is infinite if it is more than can be told from here: over 16 times the largest size, or never.
        """
        error = self.target_error if error is None else error
        if error is None:
            raise ValueError("Give `examples_needed` the error to reach: this curve has no target.")
        check_level(error, "error", is_rate=self.is_rate)
        needed = self.forecaster.size_for(error)
        # More examples only raise the train error, and the dev error stays above that.
        if self.verdict in ("high_bias", "both") and error < min(self.train[-1].bounds[0], self.dev[-1].bounds[0]):
            return Estimate(math.inf, float(HORIZON * self.sizes[-1]), math.inf)
        short = [size for size, dev in zip(self.sizes, self.dev, strict=True) if dev.bounds[0] > error]
        return Estimate(*(max(count, *short, 0.0) for count in (needed.value, *needed.bounds)))

    @cached_property
    def forecaster(self) -> Forecast:
        if self.no_forecast is not None:
            raise ValueError(f"This curve has no forecast. {self.no_forecast}")
        rows = [[run for run in row if run.has_errors] for row in by_size(self.runs)]
        kept = [place for place, row in enumerate(rows) if row]
        assert len(kept) >= FEWEST_SIZES
        dev = [np.array([run.dev.value for run in rows[place]]) for place in kept]
        train = [np.array([run.train.value for run in rows[place]]) for place in kept]
        is_clean = not any(run.augmented for run in self.runs)
        sizes, measured = np.array(self.sizes, float)[kept], [self.dev[place] for place in kept]
        return Forecast(sizes, dev, train if is_clean else None, measured, is_rate=self.is_rate)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the errors, the forecast and the target. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis.curves.plot import plot

        return plot(self, ax)

    @property
    def headline(self) -> str:
        return headline(self)

    def blocks(self) -> Iterator[Block]:
        return summarize(self)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Curve:
        revived = {
            "sizes": tuple(data["sizes"]),
            "train": tuple(map(estimate, data["train"])),
            "dev": tuple(map(estimate, data["dev"])),
            "runs": tuple(map(Run.from_dict, data["runs"])),
            "notes": tuple(data["notes"]),
        }
        return Curve(**{**data, **revived})
