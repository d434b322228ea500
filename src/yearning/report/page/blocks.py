"""A result's printed summary as paragraphs, lists and tables, so that the page says just what the terminal does."""

import itertools
import re
from typing import Any

Block = tuple[str, Any]  # "text" and a string, "list" and strings, or "table" and rows of strings


def blocks(summary: str) -> list[Block]:
    found: list[Block] = []
    for part in summary.split("\n\n"):
        lines = part.splitlines()
        if any(line.startswith("  Helps:") for line in lines):  # the ranked advice has weighed that with the rest
            continue
        if part.startswith("- "):
            found.append(("list", [" ".join(item.split()) for item in re.split(r"(?m)^- ", part)[1:]]))
        elif len(lines) > 1 and len(spans := _columns(lines)) > 1:
            found.append(("table", _rows(lines, spans)))
        else:
            found.append(("text", " ".join(part.split())))
    return found


def _rows(lines: list[str], spans: list[tuple[int, int]]) -> list[list[str]]:
    """The header comes first, and is empty if the table has none."""
    rows: list[list[str]] = []
    for line in lines:
        if line.startswith("  and ") and rows:  # a slice's further condition
            rows[-1][0] += f" {line.strip()}"
        else:
            rows.append([line[start:stop].strip() for start, stop in spans])
    return [[], *rows] if any(re.fullmatch(r"[-+]?[\d.,]+%?|\[.*\]", cell) for cell in rows[0]) else rows


def _columns(lines: list[str]) -> list[tuple[int, int]]:
    """Columns are parted by two spaces in every line, which prose never is."""
    used = "".join("x" if "".join(letters).strip() else " " for letters in itertools.zip_longest(*lines, fillvalue=" "))
    return [found.span() for found in re.finditer(r"x+(?: x+)*", used)]
