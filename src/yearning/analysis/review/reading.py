"""Reading a sheet as people save it."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from yearning.analysis.review.origin import Origin
from yearning.analysis.review.sheet import FACTS, NEW, RESERVED, Row, Sheet, column_key, from_text, is_for_notes
from yearning.analysis.text import printable

_MOST_BYTES = 50 * 2**20
_MOST_TITLE_ROWS = 50
_ID_TITLES = ("id", "example", "image")
_YES = {
    "x",
    "1",
    "1.0",
    "1,0",
    "y",
    "yes",
    "true",
    "✓",
    "✔",
    "☑",
    "✅",
    "×",
    "ja",
    "oui",
    "sí",
    "wahr",
    "vrai",
    "verdadero",
}
_NO = {"0", "0.0", "0,0", "n", "no", "false", "-", "☐", "nein", "non", "falsch", "faux", "falso"}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|count|share)( .*|:)?|%.*|#+ .*")


class SheetError(ValueError):
    pass


def read_sheet(source: Any) -> Sheet:
    """From a CSV file, or from a DataFrame or dict of its columns."""
    if isinstance(source, str | os.PathLike):
        name = printable(source)
        return _Reader(name).sheet(_records(Path(source), name))
    if not hasattr(source, "keys"):
        raise TypeError(f"`sheet` is a {type(source).__name__}. Give the path of a CSV file, or a DataFrame.")
    titles = list(source.keys())
    if len({len(source[title]) for title in titles}) > 1:
        raise SheetError("The sheet's columns differ in length. Give each a value for every row.")
    rows = [titles, *zip(*(source[title] for title in titles), strict=True)]
    texts = [["" if str(cell) in ("None", "nan", "<NA>") else str(cell) for cell in row] for row in rows]
    return _Reader("The sheet").sheet(texts)


def _records(path: Path, name: str) -> list[list[str]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no sheet at {name}. Give the CSV file that the gallery or a run saved.")
    if path.stat().st_size > _MOST_BYTES:
        raise SheetError(f"{name} is over {_MOST_BYTES >> 20} MB, which is too large for a tagging sheet.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SheetError(f"{name} is not UTF-8 text. In the spreadsheet, save it as 'CSV UTF-8'.") from None

    def split(delimiter: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)

    def has_header(delimiter: str) -> bool:
        return any(map(_is_header, itertools.islice(split(delimiter), _MOST_TITLE_ROWS)))

    try:
        return list(split(next(filter(has_header, ",;\t|"), ",")))
    except csv.Error as error:
        raise SheetError(f"{name} can't be read as CSV: {error}. Look for a quote that is not closed.") from None


def _is_header(cells: list[str]) -> bool:
    titles = [column_key(cell) for cell in cells if cell.strip()]
    return len(titles) > 1 and any(title in _ID_TITLES for title in titles)


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._origins: dict[Origin, int] = {}  # the first row that has each
        self._said_no: set[int] = set()  # the rows on which a tag is denied

    def sheet(self, records: list[list[str]]) -> Sheet:
        header = next((place for place, cells in enumerate(records) if _is_header(cells)), None)
        if header is None:
            raise SheetError(f"{self._name} has no row of column names with an `id`. Put one above the examples.")
        titles = [from_text(cell.strip()) for cell in records[header]]
        keys = list(map(column_key, titles))
        keys[keys.index(next(title for title in _ID_TITLES if title in keys))] = "id"
        if twice := next((key for key in RESERVED if keys.count(key) > 1 and not is_for_notes(key)), None):
            raise SheetError(f"{self._name} has two columns named `{twice}`. Rename or delete one.")
        self._tags: dict[str, str] = {}  # by key; a tag in two spellings is one
        for key, title in zip(keys, titles, strict=True):
            if key and key not in RESERVED and not is_for_notes(key):
                self._tags.setdefault(key, title)
        rows = [
            row
            for number, cells in enumerate(records[header + 1 :], header + 2)
            if cells != records[header] and (row := self._row(number, keys, cells))
        ]
        # Unless the person uses `reviewed`, a 0 or a "no" is the sign of a look. On carried rows, we have filled it in.
        if not any(row.is_reviewed for row in rows if row.facts.get("status", "").lower() in ("", NEW)):
            rows = [replace(row, is_reviewed=row.is_reviewed or row.number in self._said_no) for row in rows]
        rows = [replace(row, is_reviewed=True) if row.tags or row.notes or row.correct_label else row for row in rows]
        origin = self._origin()
        return Sheet(self._identified(rows, origin), tuple(self._tags.values()), origin, self._name)

    def _row(self, number: int, keys: list[str], texts: list[str]) -> Row | None:
        cells = [(key, from_text(text.strip())) for key, text in itertools.zip_longest(keys, texts, fillvalue="")]
        named, filled = dict(cells), [text for _, text in cells if text]
        if not named.get("origin") and (not filled or _SUMMARY.fullmatch(filled[0].lower())):
            return None
        if not named["id"]:
            if named.get("origin") or any(text.lower() in _YES - {"1"} for text in filled):
                raise SheetError(f"{self._name}, row {number}, has no `id`. Put it back, or delete the row.")
            return None  # sums under the table
        # The first may be the index that pandas saves.
        if stray := next((place for place, (key, text) in enumerate(cells, 1) if text and not key and place > 1), None):
            raise SheetError(f"{self._name}, row {number}, has a value in column {stray}, which has no name. Name it.")
        if named.get("origin"):
            try:
                self._origins.setdefault(Origin.parse(named["origin"]), number)
            except ValueError as reason:
                raise SheetError(f"{self._name}, row {number}: `origin` {reason}.") from None
        marks = [
            (self._tags[key], self._mark(number, self._tags[key], text)) for key, text in cells if key in self._tags
        ]
        is_reviewed = self._mark(number, "reviewed", named.get("reviewed", ""))
        if is_reviewed is None and any(mark is False for _, mark in marks):
            self._said_no.add(number)
        return Row(
            id=named["id"],
            facts={fact: named[fact] for fact in FACTS if fact in named},
            tags=frozenset(tag for tag, mark in marks if mark),
            is_reviewed=bool(is_reviewed),
            correct_label=named.get("correct_label", ""),
            notes="; ".join(text for key, text in cells if text and is_for_notes(key)),
            number=number,
        )

    def _mark(self, number: int, column: str, text: str) -> bool | None:
        mark = text.casefold().removesuffix("\ufe0f")
        if mark and mark not in _YES | _NO:
            raise SheetError(
                f"{self._name}, row {number}, column {column!r}: {text[:40]!r} is not a mark. Write x, 1, yes or TRUE, "
                "or leave the cell empty. Free text goes in a column named `notes`."
            )
        return mark in _YES if mark else None

    def _origin(self) -> Origin | None:
        if len(self._origins) > 1:
            first, second = list(self._origins.values())[:2]
            raise SheetError(
                f"{self._name}: rows {first} and {second} differ in `origin`, so they come from different runs. Keep "
                "one run's rows in a sheet; `ErrorAnalysis(sheet=...)` carries tags from one run to the next."
            )
        return next(iter(self._origins), None)

    def _identified(self, rows: list[Row], origin: Origin | None) -> tuple[Row, ...]:
        by_id: dict[int | str, Row] = {}
        for row in rows:
            digits = re.fullmatch(r"(\d{1,3}(?:[,. '\u00a0\u202f]\d{3})+|\d+)(?:[.,]0{1,2})?", str(row.id))
            if origin and not digits:
                raise SheetError(f"{self._name}, row {row.number}: `id` is {row.id!r}, not an example's number.")
            key = int(re.sub(r"\D", "", digits[1])) if digits else row.id
            if key in by_id:
                raise SheetError(
                    f"{self._name}: rows {by_id[key].number} and {row.number} both have `id` {key!r}. Keep one."
                )
            by_id[key] = replace(row, id=key)
        return tuple(by_id.values())
