"""From the dev errors of fits at several weights to a verdict on the extra data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from yearning.analysis import paired
from yearning.analysis.arrays import Array, codes, to_numpy
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.text import figure
from yearning.analysis.weighting.tuned import Tuned

_LEAST_CONFLICT = 0.05  # of an error rate


def choose_betas(given: Any, target_examples: float, extra_examples: float) -> list[float]:
    """0 is always among them. By default so are 1 and, if it is clearly less, the weight that balances the two."""
    if given is None:
        balanced = target_examples / extra_examples
        if balanced < 0.25:
            return [0.0, *(float(f"{beta:.3g}") for beta in (balanced / 4, *np.geomspace(balanced, 1, 4)))]
        return [0.0, 0.03, 0.1, 0.3, 1.0]
    betas = np.ravel(to_numpy(given)).tolist()
    if not all(isinstance(beta, int | float) and 0 <= beta < math.inf for beta in betas) or not any(betas):
        raise ValueError(f"`betas` is {given!r:.60}. Give weights for the extra data: none negative, one above 0.")
    return sorted({0.0, *map(float, betas)})


@dataclass(frozen=True)
class Fits:
    """`errors[beta]` is (repeats, dev examples). A repeat has the same seed at every beta."""

    errors: Mapping[float, Array]
    sizes: Array
    groups: Array | None
    is_rate: bool

    def error(self, beta: float) -> Estimate:
        error = mean_estimate(self.errors[beta].mean(0), self.sizes, groups=self.groups, is_rate=self.is_rate)
        return paired.widened(error, self._over_seeds(self.errors[beta], self.errors), is_rate=self.is_rate)

    def difference(self, beta: float, other: float, *, among: int = 1) -> Estimate:
        differences = self.errors[beta] - self.errors[other]
        alike = {key: errors - self.errors[other] for key, errors in self.errors.items() if key != other}
        spreads = [
            paired.over_units(differences.mean(0), self.sizes, self.groups, one_mistake=self.is_rate),
            self._over_seeds(differences, alike),
        ]
        return paired.estimate(differences.mean(0).sum() / self.sizes.sum(), spreads, among=among)

    def halves(self, seed: int) -> tuple[Fits, Fits]:
        unit = np.arange(len(self.sizes)) if self.groups is None else codes(self.groups)
        is_first = (np.random.default_rng(seed).permutation(unit.max() + 1) % 2 == 0)[unit]
        return self._part(is_first), self._part(~is_first)

    def _part(self, rows: Array) -> Fits:
        errors = {beta: values[:, rows] for beta, values in self.errors.items()}
        return Fits(errors, self.sizes[rows], None if self.groups is None else self.groups[rows], self.is_rate)

    def _over_seeds(self, errors: Array, alike: Mapping[float, Array]) -> paired.Spread:
        """A few seeds say little of their spread, so that at the other weights counts too."""
        repeats = len(errors)
        own, *others = ((values.sum(1) / self.sizes.sum()).var(ddof=1) for values in (errors, *alike.values()))
        # The others share their seeds, and one side of each difference, so each counts for half.
        return paired.Spread(max(own, float(np.mean(others))) / repeats, (repeats - 1) * (len(others) + 1) / 2)


def judge(fits: Fits, so_far: Tuned, seed: int, like_dev: Callable[[], Estimate | str]) -> Tuned:
    """`like_dev` gives the error at beta 0 on the extra examples that look like dev's, or why that is unknown."""
    betas = sorted(fits.errors)
    differences = {beta: fits.difference(beta, 0, among=len(betas) - 1) for beta in betas[1:]}
    choosing, scoring = fits.halves(seed)
    best = min(betas, key=lambda beta: choosing.errors[beta].sum())
    result = replace(
        so_far,
        betas=tuple(betas),
        errors=tuple(map(fits.error, betas)),
        differences=(Estimate(0.0), *differences.values()),
        beta=best,
        error=scoring.error(best),
        gain_over_unweighted=scoring.difference(1, best) if best != 1 and 1 in betas else None,
    )
    worse = [beta for beta, difference in differences.items() if difference.bounds[0] > 0]
    if any(difference.bounds[1] < 0 for difference in differences.values()):
        too_much = [f"At a weight of {worse[-1]:g} it hurts."] if worse else []
        return replace(result, verdict="helps", notes=(*too_much, *result.notes))
    if not worse:
        most = figure(-min(item.bounds[0] for item in differences.values()), is_rate=fits.is_rate)
        note = f"The extra data lowers the error by at most {most}. More `repeats` and dev examples narrow that."
        return replace(result, verdict="cant_tell", notes=(note, *result.notes))
    return _hurts(result, differences, like_dev())


def _hurts(result: Tuned, differences: Mapping[float, Estimate], on_extra: Estimate | str) -> Tuned:
    """Sources conflict if a model of the target is wrong about the extra examples whose inputs are like its own."""
    notes: Sequence[str] = [f"Whether the sources conflict can't be told. {on_extra}"]
    is_conflict = False
    if isinstance(on_extra, Estimate):
        dev = result.errors[0]
        is_conflict = (on_extra - dev).bounds[0] > max(dev.value / 2, _LEAST_CONFLICT * result.is_rate)
        shown = [figure(error.value, is_rate=result.is_rate) for error in (on_extra, dev)]
        notes = [
            f"Trained without the extra data, the model has an error of {shown[0]} on those of its examples that "
            f"look like dev's, and {shown[1]} on dev."
        ]
    if (gain := -min(item.bounds[0] for item in differences.values())) > 0:
        notes = [*notes, f"A small weight may yet gain up to {figure(gain, is_rate=result.is_rate)}."]
    return replace(result, verdict="conflicts" if is_conflict else "hurts", notes=(*notes, *result.notes))
