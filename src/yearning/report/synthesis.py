"""How noise is logged, and shown before and after."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
from torch import Tensor

from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.text import printable
from yearning.report.tensorboard import Board

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLIPS, _ROWS = 3, 8
_LEAST_PIXELS = 96


def scalars(result: Synthesis, section: str) -> dict[str, float]:
    values = {
        **{f"{name}/error": error.value for name, error in result.errors.items()},
        "gap": result.gap.value if result.gap else None,
        "hours_of_noise": result.hours_of_noise,
        "hours_synthesized": result.hours_synthesized,
    }
    return {f"{section}/{name}": value for name, value in values.items() if value is not None}


def add_picture_and_text(board: Board, result: Synthesis, section: str) -> None:
    board.add_text(f"{section}/verdict", str(result))
    if result.errors:
        board.add_figure(f"{section}/check", cast("Figure", result.plot().figure))


def add_samples(board: Board, section: str, before: Any, after: Any, sample_rate: int | None) -> None:
    if not isinstance(before, Tensor) or (before.ndim <= 2 and not before.is_floating_point() and not sample_rate):
        rows = ([row.tolist() if isinstance(row, Tensor) else row for row in side[:_ROWS]] for side in (before, after))
        pairs = (f"before  {printable(old)}\nafter   {printable(new)}" for old, new in zip(*rows, strict=True))
        board.add_text(f"{section}/samples", "\n\n".join(pairs))
        return
    sides = {"before": to_numpy(before[:_ROWS]).astype(np.float32), "after": to_numpy(after[:_ROWS]).astype(np.float32)}
    if sample_rate is None:
        for name, picture in _pictures(sides).items():
            board.add_image(f"{section}/{name}", picture)
        return
    for row in range(min(len(before), _CLIPS)):
        clips = {name: side[row].reshape(-1, side.shape[-1]).mean(0) for name, side in sides.items()}
        peak = max(max(np.abs(clip).max() for clip in clips.values()), 1e-9)
        for name, clip in clips.items():
            board.add_audio(f"{section}/{row}/{name}", clip / peak, sample_rate)


def _pictures(sides: dict[str, Array]) -> dict[str, Array]:
    """A strip of examples for each side, on one scale of brightness."""
    low, high = min(np.nanmin(side) for side in sides.values()), max(np.nanmax(side) for side in sides.values())
    pictures = {}
    for name, side in sides.items():
        images = (side - low) / max(high - low, 1e-12)
        if images.ndim < 3:  # features, with a row for each example
            images = images.reshape(1, len(images), -1)[..., :512]
        images = images.reshape(len(images), -1, *images.shape[-2:])
        images = images if images.shape[1] == 3 else images[:, :1].repeat(3, 1)
        zoom = -(-_LEAST_PIXELS // max(images.shape[-2:]))
        framed = np.pad(images.repeat(zoom, 2).repeat(zoom, 3), ((0, 0), (0, 0), (2, 2), (2, 2)), constant_values=1)
        pictures[name] = np.concatenate(framed, -1).transpose(1, 2, 0)
    return pictures
