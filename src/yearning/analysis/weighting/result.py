"""What a `LossWeighting` did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from yearning.analysis.blocks import Block, Notes, Table
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.stored import estimate
from yearning.analysis.text import cells, figure
from yearning.analysis.weighting.scheme import Sources, Weights

MOST_SHOWN = 20
_FITTED = 0.005


@dataclass(frozen=True)
class Source:
    """One source of training data.

    Attributes:
        weight: that of its examples, or their mean. Over the training set the mean is 1.
        share: of the total weight.
        error: on its examples, unweighted and in eval mode. None if it was not measured.
    """

    examples: int
    weight: float
    share: float
    error: Estimate | None = None

    @staticmethod
    def each(sources: Sources, weights: Weights, errors: Mapping[str, Estimate]) -> dict[str, Source]:
        total = sources.draws.sum()
        return {
            name: Source(int(examples), float(share * total / draws), float(share), errors.get(name))
            for name, examples, draws, share in zip(
                sources.names, sources.examples, sources.draws, weights.shares, strict=True
            )
            if examples
        }

    @staticmethod
    def from_dicts(data: Mapping[str, Any]) -> dict[str, Source]:
        return {
            name: Source(**{**item, "error": item["error"] and estimate(item["error"])}) for name, item in data.items()
        }


@dataclass(frozen=True, repr=False)
class Weighting(Result):
    """The weights of one epoch, and the train error on each source.

    Attributes:
        effective_sample_size: (Σw)² / Σw², the number of equally weighted examples that would give as steady a loss.
    """

    sources: Mapping[str, Source]
    effective_sample_size: float
    epoch: int
    is_rate: bool = True
    notes: tuple[str, ...] = ()

    @property
    def examples(self) -> int:
        return sum(source.examples for source in self.sources.values())

    @property
    def headline(self) -> str:
        return f"The {self.examples:,} examples count as {self.effective_sample_size:,.0f} equally weighted ones."

    def blocks(self) -> Iterator[Block]:
        errors = [source.error for source in self.sources.values() if source.share]
        notes = list(self.notes)
        if self.is_rate and len(errors) > 1 and all(error is not None and error.value < _FITTED for error in errors):
            notes.append("The model fits every source, so weights may change little. `tune_weights` measures that.")
        yield f"Loss weights in epoch {self.epoch}"
        yield from (source_table(self.sources, self.is_rate), self.headline, Notes(notes))

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Weighting:
        return Weighting(**{**data, "sources": Source.from_dicts(data["sources"]), "notes": tuple(data["notes"])})


def heaviest(sources: Mapping[str, Source]) -> dict[str, Source]:
    """As many as a table or a dashboard has room for, in their own order."""
    kept = sorted(sources, key=lambda name: -sources[name].share)[:MOST_SHOWN]
    return {name: source for name, source in sources.items() if name in kept}


def source_table(sources: Mapping[str, Source], is_rate: bool) -> Table:
    has_errors = any(source.error for source in sources.values())
    rows = [["source", "examples", "weight", "share", "train error" * has_errors, ""]]
    for name, source in heaviest(sources).items():
        error = cells(source.error, is_rate) if has_errors else ["", ""]
        rows.append([name, f"{source.examples:,}", f"{source.weight:.3g}", figure(source.share, is_rate=True), *error])
    if len(sources) > MOST_SHOWN:
        rows.append([f"and {len(sources) - MOST_SHOWN:,} more", *[""] * 5])
    return Table(rows)
