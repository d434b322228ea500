"""Which fits make up a curve."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np

from yearning.analysis.arguments import check_count
from yearning.analysis.arrays import to_numpy
from yearning.analysis.curves.forecast import FEWEST_SIZES
from yearning.analysis.curves.subsets import Pool

Budget = Literal["epochs", "steps"]

MOST_FITS = 10_000
_HALVINGS = 4  # the smaller fits then train on less than the largest does, all together


@dataclass(frozen=True)
class Plan:
    """What the user asked for. Creating it checks all that doesn't depend on the data."""

    sizes: Any = None
    repeats: int | None = None
    budget: Budget = "epochs"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.repeats is not None:
            check_count(self.repeats, "repeats")
        check_count(self.seed, "seed", least=0)
        if self.budget not in get_args(Budget):
            raise ValueError(f"`budget` is {self.budget!r}. Give 'epochs' or 'steps': what every fit gets as many of.")
        if self.sizes is not None:
            object.__setattr__(self, "sizes", _checked_sizes(self.sizes))
        if (fits := len(self.sizes or range(_HALVINGS + 1)) * self.runs) > MOST_FITS:
            raise ValueError(f"`sizes` and `repeats` make {fits:,} fits. The most is {MOST_FITS:,}.")

    @property
    def runs(self) -> int:
        return int(self.repeats or 1)

    def counts(self, pool: Pool, *, full_batch: int, with_all: bool) -> list[int]:
        """The sizes, ascending. `full_batch`: the fewest examples of which the loader makes a step."""
        floors = {
            "a fit needs": 1,
            "it takes to have one of each class": pool.classes,
            "fill a batch, and the loader has `drop_last=True`": full_batch if self.budget == "epochs" else 1,
        }
        reason, floor = max(floors.items(), key=lambda item: item[1])
        if self.sizes is None:
            counts = [count for halvings in range(_HALVINGS + 1) if (count := len(pool) >> halvings) >= floor]
        else:
            counts = [_count(size, len(pool), floor, reason) for size in self.sizes] + [len(pool)] * with_all
        counts = self._distinct(sorted(set(counts)), pool)
        if self.sizes is None and len(counts) < FEWEST_SIZES:
            problem, fix = f"a quarter of them is less than the {floor:,} that {reason}", "Give more examples"
            if pool.groups is not None and len(pool) >= 4 * floor:
                problem = f"they come in only {len(np.unique(pool.groups))} groups, which subsets keep whole"
                fix = "Give more groups, split them with `groups={'train': range(len(dataset))}`"
            raise ValueError(
                f"{len(pool):,} training examples are too few for a learning curve: {problem}. "
                f"{fix}, or choose `sizes=`."
            )
        return counts

    def _distinct(self, counts: list[int], pool: Pool) -> list[int]:
        """Sizes that come to the same whole groups count once."""
        if pool.groups is None:
            return counts
        repeats = range(self.runs)
        actual = {round(np.mean([len(pool.subset(n, self.seed, r)) for r in repeats])): n for n in counts}
        return list(actual.values())


def _checked_sizes(given: Any) -> tuple[int | float, ...]:
    sizes = list(given) if isinstance(given, list | tuple) else to_numpy(given).tolist()
    if not (isinstance(sizes, list) and sizes):
        raise ValueError(f"`sizes` is {given!r}. Give a list of counts or fractions, such as [0.25, 0.5, 1.0].")
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, Real) or not (0 < float(size) <= 1 or _is_count(size)):
            raise ValueError(f"`sizes` holds {size!r}. Give whole counts of examples, or fractions up to 1.0.")
    has_fractions = any(size < 1 for size in sizes)  # then a 1 among them is the whole
    is_fraction = [size <= 1 and (has_fractions or not isinstance(size, Integral)) for size in sizes]
    return tuple(float(size) if fraction else int(size) for size, fraction in zip(sizes, is_fraction, strict=True))


def _is_count(size: Real) -> bool:
    return float(size) >= 1 and float(size).is_integer()


def _count(size: int | float, total: int, floor: int, reason: str) -> int:
    count = round(size * total) if isinstance(size, float) else size
    asked = f"`sizes` holds {size:,}" + (f", or {count:,} examples" if isinstance(size, float) else "")
    if count > total:
        raise ValueError(
            f"{asked}, but the training loader draws on {total:,} examples. Give sizes up to that; "
            "`.forecast(n)` looks further."
        )
    if count < floor:
        raise ValueError(f"{asked}, fewer than the {floor:,} that {reason}. Give sizes of {floor:,} or more.")
    return count
