"""Figures and paragraphs, as every result prints them."""

import math
import textwrap

from yearning.analysis.estimate import Estimate

_WIDTH = 79


def figure(value: float, *, is_rate: bool, sign: str = "") -> str:
    if not math.isfinite(value):
        return str(value)
    if not is_rate:
        return f"{value:{sign}.3g}" if abs(value) < 1000 else f"{value:{sign},.0f}"
    decimals = 1 if abs(value) < 5e-7 else min(max(1, -math.floor(math.log10(abs(value) * 100)) + 1), 4)
    return f"{value + 0.0:{sign}.{decimals}%}"


def cells(estimate: Estimate | None, is_rate: bool, sign: str = "") -> list[str]:
    if estimate is None:
        return ["?", ""]
    low, high = (figure(bound, is_rate=is_rate).rstrip("%") for bound in estimate.bounds)
    interval = "" if estimate.low is None else f"[{low}, {high}]"
    return [figure(estimate.value, is_rate=is_rate, sign=sign), interval]


def phrase(estimate: Estimate, is_rate: bool, sign: str = "") -> str:
    return " ".join(cells(estimate, is_rate, sign)).rstrip()


def wrap(text: str, label: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False)


def printable(name: object) -> str:
    """A user's name, with whatever a terminal would obey spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))
