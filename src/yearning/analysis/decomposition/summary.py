"""A decomposition in words: a short table, the verdict, and what to do."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from yearning.analysis.blocks import Block, Notes, Remedies, Table
from yearning.analysis.decomposition.gaps import GAPS, SPLIT_TITLES, measurable
from yearning.analysis.text import cells, figure
from yearning.analysis.weighting.result import source_table

if TYPE_CHECKING:
    from yearning.analysis.decomposition.result import Decomposition

_MOST_METRIC_ROWS = 12


def summarize(result: "Decomposition") -> Iterator[Block]:
    yield _heading(result)
    yield from _source_table(result) if result.dev_sets else _sections(result)
    for name, other in result.dev_sets.items():
        yield from (f"Dev set: {name}", *_sections(other))
    yield from threshold_sections(result)


def errors_table(result: "Decomposition") -> Iterator[Block]:
    """For each dev set."""
    yield _heading(result)
    if not result.dev_sets:
        yield Table(_error_rows(result))
    for name, other in result.dev_sets.items():
        yield from (f"Dev set: {name}", Table(_error_rows(other)))


def _heading(result: "Decomposition") -> str:
    when = "" if result.step is None else f" at step {result.step:,}"
    intervals = ", with 95% intervals" if any(e.low is not None for e in result.errors.values()) else ""
    return f"{result.error_name[0].upper()}{result.error_name[1:]}{when}{intervals}"


def threshold_sections(result: "Decomposition") -> list[Block]:
    if (found := result.threshold) is None:
        return []
    share = figure(found.positives / found.examples, is_rate=True)
    about = f"Class {result.rare_class} is only {share} of dev, so judge by precision and recall."
    return [f"{about} F1 is best if it is chosen at a probability of {found.threshold!r} or more:", *found.body()]


def headline(result: "Decomposition") -> str:
    """The verdict in one sentence."""
    causes = ", then ".join(GAPS[name].title for name in result.causes)
    target = "" if result.target_error is None else figure(result.target_error, is_rate=result.is_rate)
    if result.verdict == "diverged":
        return "No verdict: the model has diverged. Its outputs are not finite."
    if result.verdict == "withheld":
        return "Verdict withheld; the first note says why." + (
            f" Of what can be measured, {causes} stands out." if causes else ""
        )
    if result.verdict == "meets_target":
        return f"Dev error meets the target of {target}."
    if result.verdict == "gaps_found":
        least = min(result.gaps[name].value for name in result.causes)
        are_largest = all(gap.value <= least for name, gap in result.gaps.items() if name not in result.causes)
        gaps = f"{'Largest' if are_largest else 'Clear'} gap{'s' if len(result.causes) > 1 else ''}: {causes}."
        if result.target_error is None:
            return gaps
        final = result.errors["test" if "overfit_to_dev" in result.causes else "dev"]
        if final.bounds[0] <= result.target_error:
            return f"Can't tell if the {target} target is met. {gaps}"
        return f"Short of the {target} target because of {causes}."
    if result.target_error is not None and result.dev.value <= result.target_error:
        return f"Can't tell: the error looks within the {target} target, but it takes more examples to be sure."
    return "Can't tell: no gap is both clearly above zero and a substantial part of the error."


def _sections(result: "Decomposition") -> Iterator[Block]:
    yield from (Table(_error_rows(result)), *_source_table(result))
    if "optimal_dev" in result.errors or "trained_dev" in result.errors:
        yield Table(_distribution_rows(result))
    if result.metrics:
        yield Table(_metric_rows(result), has_header=False)
    yield headline(result)
    for name in result.causes:
        gap = GAPS[name]
        yield Remedies(gap.helps, gap.wont_help, gap.title.capitalize())
    yield Notes(result.notes)


def _source_table(result: "Decomposition") -> list[Table]:
    return [source_table(result.sources, result.is_rate)] if len(result.sources) > 1 else []


def _error_rows(result: "Decomposition") -> list[list[str]]:
    gap_up_to = {GAPS[name].upper: name for name in measurable(result.errors)}
    are_finite = all(math.isfinite(error.value) for error in result.errors.values())
    rows = [["split", "examples" if result.examples else "", "error", "", "gap" if result.gaps else "", "", ""]]
    for split, title in SPLIT_TITLES.items():
        if split not in result.errors:
            continue
        count = f"{result.examples[split]:,}" if split in result.examples else ""
        row = [title, count, *cells(result.errors[split], result.is_rate), "", "", ""]
        if (name := gap_up_to.get(split)) and are_finite:
            gap = cells(result.gaps[name], result.is_rate, "+") if name in result.gaps else ["withheld", ""]
            row[4:] = [GAPS[name].title, *gap]
        rows.append(row)
    return rows


def _distribution_rows(result: "Decomposition") -> list[list[str]]:
    layout = {
        "human level": ("optimal", "optimal_dev"),
        "trained on": ("train", "trained_dev"),
        "not trained on": ("train_dev", "dev"),
    }
    rows = [["", "like train", "", "like dev", ""]]
    for title, splits in layout.items():
        rows.append([title, *(cell for s in splits for cell in cells(result.errors.get(s), result.is_rate))])
    return rows


def _metric_rows(result: "Decomposition") -> list[list[str]]:
    names = list(dict.fromkeys(name for values in result.metrics.values() for name in values))
    rows = [
        [name if index == 0 else "", SPLIT_TITLES.get(split, split), *cells(values.get(name), False)]
        for name in names[:_MOST_METRIC_ROWS]
        for index, (split, values) in enumerate(result.metrics.items())
    ]
    more = [[f"and {len(names) - _MOST_METRIC_ROWS} more", "", "", ""]] if names[_MOST_METRIC_ROWS:] else []
    return rows + more
