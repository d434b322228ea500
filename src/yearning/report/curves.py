"""How a learning curve is saved and charted."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from yearning.analysis.curves.result import Curve
from yearning.report import files
from yearning.report.tensorboard import Board

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEM = "learning_curve"


def save(folder: Path, stem: str, curve: Curve) -> None:
    files.write_document(folder / f"{stem}.json", {"result": curve.to_dict()})


def add_picture_and_text(board: Board, curve: Curve, prefix: str) -> None:
    board.add_figure(f"{prefix}/{STEM}", cast("Figure", curve.plot().figure))
    board.add_text(f"{prefix}/{STEM}_verdict", str(curve))
