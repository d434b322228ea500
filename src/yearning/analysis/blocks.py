"""The parts of a result's summary. The terminal and the report's page each lay them out in their own way."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from yearning.analysis.text import printable, wrap


@dataclass(frozen=True)
class Table:
    """A cell may have several lines. An empty column is dropped."""

    rows: Sequence[Sequence[str]]
    has_header: bool = True

    @property
    def filled_rows(self) -> list[tuple[str, ...]]:
        columns = filter(any, zip(*self.rows, strict=True))
        return list(zip(*columns, strict=True))

    def __str__(self) -> str:
        lines = (
            line
            for row in self.filled_rows
            for line in itertools.zip_longest(*(cell.split("\n") for cell in row), fillvalue="")
        )
        columns: list[list[str]] = []
        for column in zip(*lines, strict=True):
            is_figures = bool(columns) and any(cell.lstrip("+-")[:1].isdigit() for cell in column)
            align, width = (str.rjust if is_figures else str.ljust), max(map(len, column))
            columns.append([align(cell, width) for cell in column])
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


@dataclass(frozen=True)
class Notes:
    items: Sequence[str]

    def __str__(self) -> str:
        return "\n".join(wrap(printable(note), "- ") for note in self.items)


@dataclass(frozen=True)
class Remedies:
    """What one diagnostic suggests by itself. The page leaves them out: its ranked advice has weighed them all."""

    helps: str
    wont_help: str | None
    title: str = ""

    def __str__(self) -> str:
        lines = [self.title, wrap(self.helps, "  Helps:       "), wrap(self.wont_help or "", "  Won't help:  ")]
        return "\n".join(filter(None, lines))


Block = str | Table | Notes | Remedies  # a string is a paragraph


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, (wrap(block) if isinstance(block, str) else str(block) for block in blocks)))
