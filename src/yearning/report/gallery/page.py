"""A sheet and its examples as one offline HTML page."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from yearning.analysis.review.sheet import RESERVED, WORK, Sheet
from yearning.report import files
from yearning.report.gallery.exhibits import Exhibit


@dataclass(frozen=True)
class Gallery:
    """`exhibits` go with the first rows of the sheet. The other rows are not shown, but are saved with them."""

    title: str
    about: str
    sheet: Sheet
    exhibits: Sequence[Sequence[Exhibit]]
    class_names: Sequence[str]

    def write(self, folder: Path, stem: str) -> Path:
        """The page, and beside it the sheet, under a name that no sheet has yet: a person may have filled that in."""
        stem = files.free_stem(folder, stem, ".csv", ".html")
        page, sheet = folder / f"{stem}.html", folder / f"{stem}.csv"
        files.write_text(sheet, self.sheet.to_text())
        files.write_text(page, self._markup(sheet.name))
        return page

    def _markup(self, file_name: str) -> str:
        from jinja2 import Environment, PackageLoader

        sheet, origin = self.sheet, self.sheet.origin
        rows = [
            {
                "id": row.id,
                "facts": dict(row.facts),
                "work": {
                    "tags": sorted(row.tags),
                    "reviewed": row.is_reviewed,
                    "correct": row.correct_label,
                    "notes": row.notes,
                },
            }
            for row in sheet.rows
        ]
        data = {
            "key": f"yearning-{secrets.token_hex(8)}",  # local pages share one storage
            "fileName": file_name,
            "rows": rows,
            "exhibits": self.exhibits,
            "tags": sheet.tags,
            "facts": sheet.facts,
            "work": WORK,
            "reserved": RESERVED,
            "origin": str(origin),
            "covers": origin.covers if origin else 1,
            "error": origin.error.value if origin and origin.error else None,
            "classes": self.class_names or [str(number) for number in range(origin.classes if origin else 0)][:5_000],
            "isRate": origin is None or origin.is_rate,
        }
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        return pages.get_template("gallery.html").render(gallery=self, data=data, nonce=secrets.token_hex(16))
