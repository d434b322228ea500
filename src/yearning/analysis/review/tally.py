"""`tally`: each tag's share of the mistakes, and the most that fixing it could win."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis import stored
from yearning.analysis.blocks import Block, Table
from yearning.analysis.estimate import Estimate, check_level
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.result import Result
from yearning.analysis.review.reading import SheetError, read_sheet
from yearning.analysis.review.sheet import MISLABELED, STILL_WRONG, Row, Sheet, as_number, column_key
from yearning.analysis.text import cells, figure, phrase, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Tally(Result):
    """Each mapping is by tag, the largest share first. Tags overlap, so shares may add up to more than 1.

    Attributes:
        counts: the rows that have the tag.
        shares: of the error, the part that is on such examples.
        ceilings: the most that the error could fall if they were all fixed. Empty if `error` is unknown.
        reviewed, mistakes: how many rows were looked at, and of how many.
        untagged: the rows that were looked at and got no tag.
    """

    counts: Mapping[str, int]
    shares: Mapping[str, Estimate]
    ceilings: Mapping[str, Estimate]
    error: Estimate | None
    reviewed: int
    mistakes: int
    untagged: int
    is_rate: bool = True
    notes: tuple[str, ...] = ()

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Tally:
        figures: dict[str, Any] = {key: stored.estimates(data[key]) for key in ("shares", "ceilings")}
        return Tally(
            **{**data, **figures, "error": stored.optional_estimate(data["error"]), "notes": tuple(data["notes"])}
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each tag's ceiling, or its share. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        name = "the most that the error could fall" if self.ceilings else "share of the mistakes"
        shown = {printable(tag): estimate for tag, estimate in (self.ceilings or self.shares).items()}
        title = f"Tags on {self.reviewed:,} mistakes"
        return pictures.bars(
            ax, shown or {"no tags": Estimate(0)}, title, name, is_rate=self.is_rate or not self.ceilings
        )

    def blocks(self) -> Iterator[Block]:
        yield f"Tags on {self.reviewed:,} of {self.mistakes:,} mistakes, with 95% intervals"
        rows = [["tag", "rows", "share", "", "wins at most" if self.ceilings else "", ""]]
        for tag, share in self.shares.items():
            ceiling = cells(self.ceilings[tag], self.is_rate) if self.ceilings else ["", ""]
            rows.append([printable(tag), f"{self.counts[tag]:,}", *cells(share, True), *ceiling])
        rows += [["(no tag)", f"{self.untagged:,}", "", "", "", ""]] * bool(self.untagged)
        notes = list(self.notes)
        if self.error and self.ceilings and (best := next(iter(self.ceilings))) and self.counts[best]:
            after = figure(self.error.value - self.ceilings[best].value, is_rate=self.is_rate)
            before = phrase(self.error, self.is_rate)
            notes.insert(
                0, f"The error is {before}. Fixing every {printable(best)!r} mistake would leave about {after}."
            )
        yield Table(rows)
        yield from notes


def tally(sheet: Any, *, error: float | Estimate | None = None) -> Tally:
    """Count the tags on a sheet. Rows that nobody has looked at are left out.

    ceiling = error × the tag's share of the mistakes.

    Args:
        sheet: a CSV file from `ErrorAnalysis` or its gallery; or a file, DataFrame or dict of your own, with a column
            `id` and one for each tag.
        error: the model's error, for a sheet that does not record it.

    >>> print(tally({"id": range(100), "dog": ["x"] * 5 + ["no"] * 95}, error=0.1).ceilings["dog"])
    0.005 [0.001643, 0.01128]
    """
    read = read_sheet(sheet)
    if not isinstance(error, Estimate):
        check_level(error, "error", is_rate=read.origin is None or read.origin.is_rate)
    if (
        result := tally_of(read, Estimate(float(error)) if isinstance(error, int | float | np.number) else error)
    ) is None:
        if not any(row.is_open for row in read.rows):
            raise SheetError(f"{read.name} holds no mistakes, so there is nothing to count.")
        raise SheetError(
            f"No row of {read.name} has a tag, a note or a mark under `reviewed`. If you tagged in the gallery, press "
            "'Save sheet' there, and give the file that the browser downloads."
        )
    return result


def tally_of(sheet: Sheet, error: Estimate | None = None) -> Tally | None:
    """None if nobody has looked at any of its mistakes."""
    origin, rows = sheet.origin, [row for row in sheet.rows if row.is_open]
    if not (reviewed := [row for row in rows if row.is_reviewed]):
        return None
    error, covers = error or (origin.error if origin else None), origin.covers if origin else 1.0
    mislabeled = next((tag for tag in sheet.tags if column_key(tag) in (MISLABELED, "mislabelled")), MISLABELED)
    tags = [row.tags | {mislabeled} if row.is_corrected else row.tags for row in reviewed]
    if origin and not origin.is_rate and "error" not in rows[0].facts:
        raise SheetError(f"{sheet.name} has lost its `error` column, which says how much each mistake counts.")
    weights = {row.id: _weight(row, sheet.name) for row in rows}

    # Mistakes that outlasted a change of model are unlike the new ones, so each kind is a sample of its own.
    is_old = np.array([row.facts.get("status", "").lower() == STILL_WRONG for row in rows])
    was_seen, sizes = np.array([row.is_reviewed for row in rows]), np.array(list(weights.values()))
    unseen_kind = sum(sizes[kind].sum() for kind in (is_old, ~is_old) if not was_seen[kind].any()) / sizes.sum()
    stands_for = np.array([(is_old == old).sum() / (was_seen & (is_old == old)).sum() for old in is_old[was_seen]])
    sizes = sizes[was_seen] * stands_for

    counts, shares = {}, {}
    for tag in dict.fromkeys([*sheet.tags, *([mislabeled] if any(mislabeled in found for found in tags) else [])]):
        has_tag = np.array([tag in found for found in tags])
        share = mean_estimate(sizes * has_tag, sizes, is_rate=True)
        low, high = (bound * (1 - unseen_kind) for bound in share.bounds)
        counts[tag] = int(has_tag.sum())
        shares[tag] = Estimate(share.value * covers, float(low * covers), float((high + unseen_kind) * covers))
    order = sorted(shares, key=lambda tag: -shares[tag].value)
    return Tally(
        counts={tag: counts[tag] for tag in order},
        shares={tag: shares[tag] for tag in order},
        ceilings={tag: error * shares[tag] for tag in order} if error else {},
        error=error,
        reviewed=len(reviewed),
        mistakes=len(rows),
        untagged=sum(not found for found in tags),
        is_rate=origin is None or origin.is_rate,
        notes=_notes(
            len(rows) - len(reviewed),
            ("new" if was_seen[is_old].any() else "carried-over") * bool(unseen_kind),
            covers,
            error is None and origin is None,
        ),
    )


def _weight(row: Row, name: str) -> float:
    weight = as_number(row.facts.get("error") or "1")
    if weight is None or not 0 < weight < math.inf:
        raise SheetError(f"{name}, row {row.number}: `error` is {row.facts['error']!r}, not the size of a mistake.")
    return weight


def _notes(unmarked: int, missed_kind: str, covers: float, lacks_error: bool) -> tuple[str, ...]:
    notes = {
        f"Rows left out as not looked at: {unmarked:,}. Mark `reviewed` on any that you saw and found no tag for, or "
        "the shares will be too high.": unmarked > 0,
        f"None of the {missed_kind} mistakes has been looked at, so the intervals allow them any tag.": missed_kind,
        f"These mistakes carry {covers:.0%} of the error; the rest is spread over smaller ones.": covers < 0.995,
        "To turn shares into ceilings, give the model's error as `error=`, or `--error`.": lacks_error,
    }
    return tuple(note for note, applies in notes.items() if applies)
