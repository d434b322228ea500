"""`load`: a run's saved results."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from yearning.analysis.advice.evidence import Evidence
from yearning.analysis.advice.result import Advice
from yearning.analysis.advice.rules import advise
from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.review.reading import read_sheet
from yearning.analysis.review.result import Review
from yearning.analysis.review.tally import tally_of
from yearning.analysis.text import printable
from yearning.report.findings import brief
from yearning.report.kinds import KINDS
from yearning.report.runs import Location, RunError, find_folder, read_columns, read_document

ADVICE = "advice.json"
_STEM = re.compile(rf"({'|'.join(KINDS)})(?:-([\w-]+))?(?:\.(validate|test)(?:-(\d+))?)?")
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True, repr=False)
class Run(Evidence):
    """A run's results. Each kind's attribute is None if the run lacks it, and else the latest of the first callback.

    Attributes:
        results: every result by the stem of its file, such as `decomposition` and `decomposition.test`.
        latest: those stems, from the latest stage back, and within a stage in the order of the callbacks.
        pages: the names of its galleries.
    """

    results: Mapping[str, Any] = field(default_factory=dict)
    latest: tuple[str, ...] = ()
    pages: tuple[str, ...] = ()
    run_dir: Path | None = None

    @cached_property
    def advice(self) -> Advice:
        return advise(self)

    def __repr__(self) -> str:
        return brief(self, self.advice)

    def _repr_html_(self) -> str:
        from yearning.report.page.page import markup

        return (
            f'<iframe sandbox srcdoc="{html.escape(markup(self))}" style="width:100%;height:40rem;border:0"></iframe>'
        )


def load(run: Location, *, sheet: Location | None = None) -> Run:
    """Read a run's saved results. Only JSON, Parquet and CSV are read, so nothing in the folder is executed.

    Args:
        run: a callback's `run_dir`, or a folder above just one run, such as `lightning_logs/version_0`.
        sheet: a tagged sheet of its mistakes, to count in the advice. Default: the run's own, if it was filled in.
    """
    folder = find_folder(run)
    documents = documents_in(folder)
    is_finished, latest = course_of(folder)
    is_a_fit = any(stem.startswith(("decomposition", "error_analysis", "scorecard")) for stem in documents)
    return run_of(
        documents, folder, latest, is_finished=not is_a_fit if is_finished is None else is_finished, sheet=sheet
    )


def course_of(folder: Path) -> tuple[bool | None, list[str]]:
    """Whether the fit finished, and its results from the latest back. A report is rebuilt without them if need be."""
    try:
        document = read_document(folder / ADVICE)
        return bool(document["is_finished"]), list(map(str, document.get("latest", ())))
    except RunError, LookupError, TypeError:
        return None, []


def documents_in(folder: Path) -> dict[str, dict[str, Any]]:
    return {path.stem: read_document(path) for path in sorted(folder.glob("*.json")) if _STEM.fullmatch(path.stem)}


def run_of(
    documents: Mapping[str, Mapping[str, Any]],
    folder: Path | None,
    latest: Sequence[str],
    *,
    is_finished: bool,
    sheet: Location | None = None,
) -> Run:
    stems = sorted((stem for stem in documents if documents[stem].get("result", True) is not None), key=_place)
    results = {}
    for stem in stems:
        with _naming(folder, stem):
            results[stem] = KINDS[kind_of(stem)].result.from_dict(documents[stem]["result"])
            repr(results[stem])  # a damaged field shows here, rather than later and without its file's name
    latest = [stem for stem in dict.fromkeys([*latest, *stems]) if stem in results]
    # A scorecard's best is that of the fit, and mistakes on dev say more than those on train.
    latest.sort(key=lambda stem: stem.startswith("scorecard.") or getattr(results[stem], "split", "dev") != "dev")
    main = {kind_of(stem): stem for stem in reversed(latest)}
    reviews = [stem for stem in latest if folder and isinstance(results[stem], Review)]
    for stem in reviews:
        assert folder
        with _naming(folder, stem):
            results[stem] = _in_full(results[stem], documents[stem], folder, sheet if stem == reviews[0] else None)
    if reviews and not (first := results[reviews[0]]).tally:  # testing must not cost the tags on the fit's mistakes
        alike = (
            results[stem] for stem in reviews if documents[stem].get("splits") == documents[reviews[0]].get("splits")
        )
        results[reviews[0]] = replace(first, tally=next((other.tally for other in alike if other.tally), None))
    if sheet is not None and not reviews:
        raise RunError("A sheet goes with a run that had `ErrorAnalysis`. To count its tags alone, use `tally`.")

    fit = documents[main["decomposition"]] if "decomposition" in main else {}
    with _naming(folder, main.get("decomposition", "")):
        history = tuple(map(Decomposition.from_dict, fit.get("history", ())))
        losses = tuple((int(point["step"]), float(point["loss"])) for point in fit.get("training_loss", ()))
        rates = [float(point.get("learning_rate", 0)) for point in fit.get("training_loss", ())] or [0]
        frozen_share = float(fit.get("frozen_share", 0))
    review = documents[main["error_analysis"]] if "error_analysis" in main else {}
    with _naming(folder, main.get("error_analysis", "")):
        reviewed, decomposed = (
            {split["fingerprint"] for split in item.get("splits", {}).values()} for item in (review, fit)
        )
    return Run(
        **{kind: results[stem] for kind, stem in main.items()},
        history=history,
        training_loss=losses,
        has_decayed=rates[-1] < max(rates) / 2,
        frozen_share=frozen_share,
        is_in_label_order=bool(fit.get("is_in_label_order")),
        is_one_dev=not (reviewed and decomposed) or bool(reviewed & decomposed),
        is_finished=is_finished,
        results=results,
        latest=tuple(latest),
        pages=tuple(Path(name).name for name in review.get("pages", {}).values()),
        run_dir=folder,
    )


def kind_of(stem: str) -> str:
    return stem.partition(".")[0].partition("-")[0]


def _place(stem: str) -> tuple[int, str, int, int]:
    """By kind, then by callback, then in the order of fitting, validating and testing."""
    found = _STEM.fullmatch(stem)
    assert found
    kind, label, stage, number = found.groups()
    return list(KINDS).index(kind), label or "", [None, "validate", "test"].index(stage), int(number or 1)


def _in_full(review: Review, document: Mapping[str, Any], folder: Path, sheet: Location | None) -> Review:
    """With the scores from its Parquet files, and the tags from its sheet."""

    def scored(suspects: LabelErrors | None, name: str | None) -> LabelErrors | None:
        columns = read_columns(folder, name, ("id", "suspicion")) if suspects and name else {}
        if suspects is None or "suspicion" not in columns:
            return suspects
        scores = np.full(int(columns["id"].max()) + 1, np.nan)
        scores[columns["id"]] = columns["suspicion"]
        return replace(suspects, scores=scores)

    review = replace(
        review,
        label_errors=scored(review.label_errors, document.get("outcomes", {}).get(review.split)),
        train_label_errors=scored(review.train_label_errors, document.get("train_labels")),
    )
    own = folder / Path(document.get("pages", {}).get("mistakes", "none")).with_suffix(".csv").name
    if sheet is None and not own.exists():
        return review
    try:
        read = read_sheet(own if sheet is None else sheet)
    except (OSError, ValueError) as error:
        if sheet is not None:
            raise RunError(str(error)) from error
        return replace(review, notes=(*review.notes, f"Its tags are left out. {error}"))
    data = document.get("splits", {}).get(review.split, {}).get("fingerprint", "")
    if read.origin and not data.startswith(read.origin.data):
        raise RunError(f"{read.name} is not of this run's examples. Give the sheet that this run's gallery saved.")
    return replace(review, tally=tally_of(read) or review.tally)


@contextmanager
def _naming(folder: Path | None, stem: str) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except _DAMAGE as error:
        raise RunError(f"{printable(Path(folder or '', stem))}.json is damaged: {error!r}.") from error
