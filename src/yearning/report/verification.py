"""How a verification is logged and saved."""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from yearning.analysis.estimate import Estimate
from yearning.analysis.verification.case import Case
from yearning.analysis.verification.result import Verification
from yearning.report import files
from yearning.report.tensorboard import Board

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_OF_EACH = 10
_TAGS = {"error": "error", "search": "search_share", "scoring": "scoring_share", "unreachable": "unreachable_share"}


def shares(result: Verification, section: str) -> dict[str, Estimate]:
    return {f"{section}/{_TAGS[name]}": share for name, share in result.shares.items()}


def scalars(result: Verification, section: str) -> dict[str, float]:
    """Every tag, so that a monitor never sees the value of earlier weights."""
    unknown = {f"{section}/{tag}": float("nan") for tag in _TAGS.values()}
    return unknown | {tag: share.value for tag, share in shares(result, section).items()}


def add_text(board: Board, result: Verification, section: str) -> None:
    board.add_text(f"{section}/verdict", str(result))
    kinds = ("search", "scoring", "unreachable")
    cases = [case for kind in kinds for case in [c for c in result.cases if c.verdict == kind][:_SHOWN_OF_EACH]]
    if cases:
        head = "<tr><th>input</th><th></th><th>score</th><th>tokens and their scores; bold where they part</th></tr>"
        board.add_html(f"{section}/mistakes", f"<table>{head}{''.join(map(_table_rows, cases))}</table>")


def add_picture(board: Board, result: Verification, section: str) -> None:
    if result.search:
        board.add_figure(f"{section}/picture", cast("Figure", result.plot().figure))


def save(folder: Path, stem: str, document: dict[str, Any], result: Verification) -> None:
    files.write_document(folder / f"{stem}.json", document)
    if result.mistakes:
        files.write_rows(folder / f"{stem}.mistakes.parquet", list(map(_row, result.mistakes)))
    else:
        (folder / f"{stem}.mistakes.parquet").unlink(missing_ok=True)


def _row(case: Case) -> dict[str, Any]:
    plain = ("id", "input", "verdict", "reason", "is_truncated", "output_score", "reference_score", "parts_at", "exact")
    row = {name: getattr(case, name) for name in plain} | {"output": str(case.output), "reference": str(case.reference)}
    for side, scored in (("output", case.output_tokens), ("reference", case.reference_tokens)):
        row |= {
            f"{side}_tokens": scored and list(scored.tokens),
            f"{side}_token_scores": scored and list(scored.scores),
        }
    return row


def _table_rows(case: Case) -> str:
    title = f"<strong>{case.id}: {html.escape(case.title)}</strong>"
    heading = f"<tr><td>{title}</td><td></td><td></td><td>{_text(case.input)}</td></tr>"
    rows = []
    for (name, score, text, _), scored in zip(
        case.rows(), (case.output_tokens, case.reference_tokens, None), strict=False
    ):
        tokens = [_text(token) for token in scored.pieces()] if scored else []
        marked = [f"<strong>{token}</strong>" if at == case.parts_at else token for at, token in enumerate(tokens)]
        rows.append(f"<tr><td></td><td>{name}</td><td>{score}</td><td>{_text(text)}<br>{' · '.join(marked)}</td></tr>")
    return heading + "".join(rows)


def _text(text: str) -> str:
    """Neither HTML nor Markdown can read anything into it."""
    return "".join(letter if letter.isalnum() or letter == " " else f"&#{ord(letter)};" for letter in text)
