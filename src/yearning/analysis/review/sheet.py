"""The tagging sheet: its rows, and the text that is written for them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from yearning.analysis.review.origin import Origin

FACTS = ("input", "label", "prediction", "confidence", "error", "status", "check")  # ours, in this order
WORK = ("reviewed", "correct_label", "notes")  # filled in by a person, like the tags
RESERVED = ("id", *FACTS, *WORK, "origin")
MISLABELED = "mislabeled"
NEW, STILL_WRONG, FIXED, SET_ASIDE = "new", "still wrong", "fixed", "set aside"

_FORMULA = re.compile(r"'*\s*(?!-[\d.]+(e[+-]?\d+)?$)[=+\-@]")
MOST_OTHER_LABELS = 0.1  # a few may have been mended at the source
_CHECKED_ROWS = 20


@dataclass(frozen=True)
class Row:
    id: int | str
    facts: Mapping[str, str] = field(default_factory=dict)
    tags: frozenset[str] = frozenset()
    is_reviewed: bool = False
    correct_label: str = ""
    notes: str = ""
    number: int = 0  # as a spreadsheet counts them

    @property
    def is_open(self) -> bool:
        """Whether it is a mistake of the model that the sheet was written for."""
        return self.facts.get("status", "").lower() not in (FIXED, SET_ASIDE)

    @property
    def is_corrected(self) -> bool:
        return bool(self.correct_label) and not are_same_label(self.correct_label, self.facts.get("label", ""))


@dataclass(frozen=True)
class Sheet:
    rows: tuple[Row, ...]
    tags: tuple[str, ...]
    origin: Origin | None
    name: str = "The sheet"

    @property
    def facts(self) -> list[str]:
        return [fact for fact in FACTS if not self.rows or any(row.facts.get(fact) for row in self.rows)]

    def to_text(self) -> str:
        """With a BOM, without which Excel misreads UTF-8."""
        text, facts = io.StringIO(), self.facts
        writer = csv.writer(text)
        writer.writerow(map(as_text, ["id", *facts, *WORK, *self.tags, "origin"]))
        for row in self.rows:
            work = [
                "x" * row.is_reviewed,
                row.correct_label,
                row.notes,
                *("x" * (tag in row.tags) for tag in self.tags),
            ]
            writer.writerow(map(as_text, [row.id, *(row.facts.get(fact, "") for fact in facts), *work, self.origin]))
        return "\ufeff" + text.getvalue()

    def has_the_inputs(self, checks_of: Callable[[list[int]], Iterable[str]]) -> bool:
        """Whether the examples at its ids are the very ones that it was written for. A few rows tell."""
        rows = [row for row in self.rows if row.facts.get("check")][:_CHECKED_ROWS]
        found = checks_of([int(row.id) for row in rows]) if rows else ()
        return sum(row.facts["check"].lower() == check for row, check in zip(rows, found, strict=True)) > 0.8 * len(
            rows
        )

    @property
    def labelled_rows(self) -> list[Row]:
        """Those whose label no correction may have changed."""
        return [row for row in self.rows if row.facts.get("label") and not row.correct_label]

    def rows_with_other_labels(self, label_of: Callable[[int], Iterable[str]]) -> list[Row]:
        """`label_of` gives each way to write an example's label."""
        rows = self.labelled_rows
        return [
            row for row in rows if not any(are_same_label(ours, row.facts["label"]) for ours in label_of(int(row.id)))
        ]


def as_text(cell: object) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_number(cell: str) -> float | None:
    """We write no thousands separators, so a comma is a decimal one."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def are_same_label(first: str, second: str) -> bool:
    """Spreadsheets rewrite numbers, and people type in any case."""
    one, other = as_number(first), as_number(second)
    if one is not None and other is not None:
        return one == other
    return first.casefold().split() == second.casefold().split()


def column_key(title: str) -> str:
    return "_".join(title.casefold().replace("_", " ").split())


def checked_tags(tags: Iterable[str]) -> tuple[str, ...]:
    if isinstance(tags, str) or not all(isinstance(tag, str) and tag.strip() for tag in tags):
        raise ValueError(f"`tags` is {tags!r}. Give a list of names, such as ['blurry', 'dog'].")
    if taken := [tag for tag in tags if column_key(tag) in RESERVED or is_for_notes(tag)]:
        raise ValueError(f"`tags` has {taken[0]!r}, which is the name of another column of the sheet. Rename it.")
    return tuple(tag.strip() for tag in tags)


def is_for_notes(title: str) -> bool:
    return bool(re.fullmatch(r"(note|comment|remark)s?(_?\d+)?", column_key(title)))
