"""Whether a wider beam would buy anything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from yearning.analysis import paired
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.intervals import rate_estimate
from yearning.analysis.stored import estimate
from yearning.analysis.verification.case import Case

Quality = Callable[[Any, Sequence[Any]], float]
Wider = Literal["helps", "hurts", "no_gain", "cant_tell"]

_NEGLIGIBLE = 0.05  # of the quality that is missing; for a user's measure, of the quality itself


class Decoded(NamedTuple):
    width: int | None
    cases: tuple[Case, ...]
    seconds: float


@dataclass(frozen=True)
class Width:
    """The decoder at one beam width.

    Attributes:
        search: as in `Verification`.
        gain: its quality minus that at your own width, pair by pair. The intervals of all the widths hold at once.
        seconds: spent decoding.
    """

    beams: int
    error: Estimate
    search: Estimate | None
    quality: Estimate
    gain: Estimate
    seconds: float

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Width:
        return Width(
            **{**data, **{name: data[name] and estimate(data[name]) for name in ("error", "search", "quality", "gain")}}
        )


def share(cases: Sequence[Case], of: Sequence[str], among: Sequence[str] = ()) -> Estimate | None:
    """Of the cases with a verdict in `among`, or of all, the share that has one in `of`."""
    verdicts = [case.verdict for case in cases if not among or case.verdict in among]
    return (
        rate_estimate(sum(verdict in of for verdict in verdicts) / len(verdicts), len(verdicts)) if verdicts else None
    )


def similarity(output: Any, references: Sequence[Any]) -> float:
    """1 - edit distance / length, in words or tokens, to the nearest reference."""
    from rapidfuzz.distance import Levenshtein

    def items(sequence: Any) -> list[str]:
        return sequence.split() if isinstance(sequence, str) else list(map(repr, np.ravel(np.array(sequence, object))))

    return max(Levenshtein.normalized_similarity(items(output), items(reference)) for reference in references)


def compare(runs: Sequence[Decoded], quality: Quality | None) -> tuple[tuple[Width, ...], Wider | None]:
    """The first run is at the user's own width."""
    values = [np.array([_quality(case, quality) for case in run.cases], float) for run in runs]
    if not all(np.isfinite(row).all() for row in values):
        raise ValueError("`quality` gave a value that is not finite. Return a number for every output.")
    widths, is_rate = [], quality is None
    for run, own in zip(runs, values, strict=True):
        error = share(run.cases, ("search", "scoring", "unreachable"))
        assert error
        assert run.width
        gain = Estimate(0.0) if run is runs[0] else _mean(own - values[0], len(runs) - 1)
        search = share(run.cases, ("search",), ("search", "scoring"))
        widths.append(Width(run.width, error, search, _mean(own, 1), gain, run.seconds))
    level = widths[0].quality.value
    gains = [width.gain for width in widths if width.beams > widths[0].beams]
    return tuple(sorted(widths, key=lambda width: width.beams)), _verdict(gains, 1 - level if is_rate else abs(level))


def _quality(case: Case, quality: Quality | None) -> float:
    if quality is None:
        return 1.0 if case.verdict == "correct" else similarity(case.output, case.references)
    return quality(case.output, list(case.references))


def _mean(values: Array, among: int) -> Estimate:
    """If few outputs change, one more change as large as the largest is allowed for."""
    largest = float(np.abs(values - np.median(values)).max()) or 0.5
    return paired.estimate(
        values.mean(), [paired.over_units(values, np.ones(len(values)), one_mistake=largest)], among=among
    )


def _verdict(gains: Sequence[Estimate], scale: float) -> Wider | None:
    if not gains:
        return None
    if any(gain.bounds[0] > 0 for gain in gains):
        return "helps"
    if any(gain.bounds[1] < 0 for gain in gains):
        return "hurts"
    return "no_gain" if max(gain.bounds[1] for gain in gains) <= _NEGLIGIBLE * scale else "cant_tell"
