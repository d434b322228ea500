"""A verification as a picture."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from yearning.analysis.pictures import BLUE, INK, ORANGE, against, finish, new_axes

if TYPE_CHECKING:
    from yearning.analysis.verification.result import Verification


def plot_scores(result: "Verification", ax: Axes | None, title: str) -> Axes:
    ax = new_axes(4.4) if ax is None else ax
    for verdict, colour, marker in (("scoring", BLUE, "o"), ("search", ORANGE, "^")):
        cases = [case for case in result.cases if case.verdict == verdict]
        outputs, references = [case.output_score for case in cases], [case.reference_score or 0.0 for case in cases]
        ax.scatter(
            outputs, references, 14, colour, marker=marker, alpha=0.7, linewidths=0, label=f"{verdict} ({len(cases):,})"
        )
    limits = ax.get_xlim(), ax.get_ylim()
    ax.axline((0, 0), slope=1, color=INK, linewidth=0.8, label="equal scores")
    ax.set(xlabel="score of the wrong output", ylabel="score of the reference", xlim=limits[0])
    ax.set_ylim(limits[1][0], max(limits[1][1], limits[0][1]))
    ax.legend(frameon=False, loc="lower left")
    finish(ax, title)
    return ax


def plot_widths(result: "Verification", ax: Axes | None, title: str) -> Axes:
    ax = new_axes(4) if ax is None else ax
    own = next(width.quality.value for width in result.widths if width.beams == result.beams)
    ticks = [f"{width.beams} ({width.seconds:.2g} s)" for width in result.widths]
    against(ax, own, f"your beam of {result.beams}", (width.gain for width in result.widths), ticks)
    ax.set(xlabel="beam width, and the time to decode", ylabel="quality")
    finish(ax, title)
    return ax
