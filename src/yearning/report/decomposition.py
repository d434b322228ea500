"""How a decomposition is logged and charted."""

import math
from typing import TYPE_CHECKING, cast

from yearning.analysis.decomposition.dev_sets import test_name
from yearning.analysis.decomposition.gaps import GAPS, measurable
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.estimate import Estimate
from yearning.report.tensorboard import Board, Charts, band, lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def errors_and_gaps(result: Decomposition, prefix: str) -> dict[str, Estimate]:
    """By tag. Further dev sets, and a first that has a name, also appear under that name."""
    tags = {f"{prefix}/{split}/error": result.errors[split] for split in result.examples}
    tags |= {f"{prefix}/{name}": gap for name, gap in result.gaps.items()}
    for place, (dev_set, other) in enumerate(result.dev_sets.items()):
        names = {"dev": dev_set, "test": test_name(place)}
        tags |= {f"{prefix}/{name}/error": other.errors[role] for role, name in names.items() if role in other.errors}
        tags |= {f"{prefix}/{name}/{dev_set}": gap for name, gap in other.gaps.items() if GAPS[name].upper in names}
    return tags


def scalars(result: Decomposition, prefix: str) -> dict[str, float]:
    tags = errors_and_gaps(result, prefix)
    for split, metrics in result.metrics.items():
        tags |= {f"{prefix}/{split}/{name}": value for name, value in metrics.items()}
    for dev_set, other in result.dev_sets.items():
        tags |= {f"{prefix}/{dev_set}/{name}": value for name, value in other.metrics.get("dev", {}).items()}
    if found := result.threshold:
        figures = found.held_out or found.chosen
        tags |= {f"{prefix}/threshold/{name}": getattr(figures, name) for name in ("precision", "recall", "f1")}
    values = {tag: estimate.value for tag, estimate in tags.items()}
    if not all(math.isfinite(error.value) for error in result.errors.values()):
        # A monitor must not see the last finite gap, nor fail for want of one.
        values |= {f"{prefix}/{name}": math.nan for name in measurable(result.errors)}
    return values


def charts(result: Decomposition, prefix: str) -> Charts:
    splits = dict.fromkeys(
        name for split in result.examples for name in (result.dev_sets or [split] if split == "dev" else [split])
    )
    errors = [f"{prefix}/{split}/error" for split in splits]
    gaps = [f"{prefix}/{name}" for name in result.gaps]

    bands = {tag.removeprefix(f"{prefix}/"): ["Margin", band(tag)] for tag in (*errors, *gaps)}
    return {prefix: {"errors": lines(errors), "gaps": lines(gaps)}, f"{prefix}: 95% intervals": bands}


def add_pictures(board: Board, result: Decomposition, prefix: str) -> None:
    pictures = {f"/{name}": other for name, other in result.dev_sets.items()} or {"": result}
    for suffix, other in pictures.items():
        board.add_figure(f"{prefix}/decomposition{suffix}", cast("Figure", other.plot().figure))
    if result.threshold:
        board.add_figure(f"{prefix}/precision_recall", cast("Figure", result.threshold.plot().figure))
