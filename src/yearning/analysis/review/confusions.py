"""Which classes are taken for which."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.blocks import Block, Table
from yearning.analysis.intervals import rate_estimate
from yearning.analysis.result import Result
from yearning.analysis.review.naming import Names, shortened
from yearning.analysis.text import cells, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES, _MOST_PAIRS, _SHOWN = 24, 10, 5


@dataclass(frozen=True, repr=False)
class Confusions(Result):
    """Counts of answers, which for tokens are more than the examples.

    Attributes:
        classes: their names. Of very many, those with the most mistakes.
        matrix: a row for each label and a column for each prediction.
        top: the commonest mistakes, as (label, prediction, count).
        wrong: all the wrong answers.
    """

    classes: tuple[str, ...]
    matrix: tuple[tuple[int, ...], ...]
    top: tuple[tuple[str, str, int], ...]
    wrong: int

    @staticmethod
    def of(labels: Array, predictions: Array, names: Names) -> Confusions:
        least = min(int(labels.min()), int(predictions.min()))
        width = max(int(labels.max()), int(predictions.max())) - least + 1
        pairs, counts = np.unique((labels.astype(np.int64) - least) * width + predictions - least, return_counts=True)
        rows, columns = np.array(np.divmod(pairs, width)) + least
        mistakes = np.flatnonzero(rows != columns)
        mistakes = mistakes[np.argsort(-counts[mistakes], kind="stable")]
        involved = [*np.column_stack([rows[mistakes], columns[mistakes]]).ravel()[:10_000], *rows[:10_000]]
        kept = np.sort(list(dict.fromkeys(involved))[:_MOST_CLASSES])
        is_kept, matrix = np.isin(rows, kept) & np.isin(columns, kept), np.zeros((len(kept),) * 2, int)
        matrix[np.searchsorted(kept, rows[is_kept]), np.searchsorted(kept, columns[is_kept])] = counts[is_kept]
        top = tuple((names.one(rows[at]), names.one(columns[at]), int(counts[at])) for at in mistakes[:_MOST_PAIRS])
        return Confusions(
            tuple(map(names.one, kept)), tuple(map(tuple, matrix.tolist())), top, int(counts[mistakes].sum())
        )

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Confusions:
        matrix, top = (tuple(map(tuple, data[key])) for key in ("matrix", "top"))
        return Confusions(tuple(data["classes"]), matrix, top, data["wrong"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the matrix, shaded by mistakes alone. Without `ax`, on a new figure: `.plot().figure`."""
        from yearning.analysis import pictures

        matrix, count = np.array(self.matrix), len(self.classes)
        if ax is None:
            ax = pictures.new_axes(min(3.5 + 0.25 * count, 8), left=0.2, bottom=1.3)
        wrong = matrix * (1 - np.eye(count))
        ax.imshow(wrong, cmap="Oranges", vmin=0, vmax=max(wrong.max(), 1), aspect="auto")
        for row, column in zip(*matrix.nonzero(), strict=True):
            colour = "white" if wrong[row, column] > 0.6 * wrong.max() else "#777777" if row == column else pictures.INK
            ax.text(
                column,
                row,
                str(matrix[row, column]),
                ha="center",
                va="center",
                color=colour,
                fontsize=min(130 / count, 10),
            )
        names = [shortened(printable(name), 16) for name in self.classes]
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if count * max(map(len, names)) > 60 else {}
        ax.set_xticks(range(count), names, parse_math=False, **slant)
        ax.set_yticks(range(count), names, parse_math=False)
        ax.set(xlabel="prediction", ylabel="label")
        pictures.finish(
            ax, "Confusions" + (f" among the {count} most confused classes" if count == _MOST_CLASSES else "")
        )
        return ax

    def listing(self, most: int = _SHOWN) -> Table:
        rows = [["label", "taken for", "count", "of mistakes", ""]]
        for label, prediction, count in self.top[:most]:
            names = (shortened(printable(name), 20) for name in (label, prediction))
            rows.append([*names, f"{count:,}", *cells(rate_estimate(count / self.wrong, self.wrong), True)])
        return Table(rows)

    def blocks(self) -> Iterator[Block]:
        yield self.listing(_MOST_PAIRS)
