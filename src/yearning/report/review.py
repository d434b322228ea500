"""How an error analysis is logged, saved and put before a person."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.labels.result import LabelErrors
from yearning.analysis.measures import Measurements
from yearning.analysis.review.naming import Names
from yearning.analysis.review.origin import Origin
from yearning.analysis.review.result import Review
from yearning.analysis.review.sheet import FIXED, MISLABELED, Row, Sheet
from yearning.analysis.text import phrase
from yearning.report import files
from yearning.report.gallery.exhibits import Exhibit
from yearning.report.gallery.page import Gallery
from yearning.report.tensorboard import Board, Charts, lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Exhibits = Sequence[list[Exhibit]]


def errors(result: Review, prefix: str) -> dict[str, Estimate]:
    before = "" if result.split == "dev" else f"{result.split}_"
    return {f"{prefix}/{before}{part}/error": error for part, error in result.errors.items() if part != "all"}


def charts(result: Review, prefix: str) -> Charts:
    return {f"{prefix}: {result.split} mistakes": {"eyeball and blackbox": lines(errors(result, prefix))}}


def add_pictures_and_text(board: Board, result: Review, section: str) -> None:
    board.add_text(f"{section}/summary", str(result))
    if result.confusions:
        board.add_text(f"{section}/top_confusions", str(result.confusions))
        board.add_figure(f"{section}/confusions", cast("Figure", result.confusions.plot().figure))
    if result.slices and (result.slices.slices or result.slices.named):
        board.add_figure(f"{section}/slices", cast("Figure", result.slices.plot().figure))


def save(
    folder: Path,
    stem: str,
    document: dict[str, Any],
    result: Review,
    measured: Measurements,
    ids: Array,
    columns: Mapping[str, Array | None],
) -> None:
    path = files.outcomes_path(folder, stem, result.split)
    if result.label_errors and len(scores := result.label_errors.scores):
        columns = {**columns, "suspicion": np.append(scores, np.nan)[ids.clip(max=len(scores))]}
    files.write_outcomes(path, measured.task, measured.outcomes, ids, columns)
    document |= {"task": measured.task.name, "outcomes": {result.split: path.name}}
    if result.train_label_errors and len(scores := result.train_label_errors.scores):
        path, seen = files.outcomes_path(folder, stem, "train_labels"), np.flatnonzero(np.isfinite(scores))
        files.write_rows(path, {"id": seen, "suspicion": scores[seen]})
        document["train_labels"] = path.name
    files.write_document(folder / f"{stem}.json", document)


def of_mistakes(result: Review, sheet: Sheet, exhibits: Exhibits, names: Names) -> Gallery:
    looked_at = f"the eyeball part, {result.examples['eyeball']:,} of {result.examples['all']:,} examples"
    where = (
        looked_at if result.examples["eyeball"] < result.examples["all"] else f"all {result.examples['all']:,} examples"
    )
    error = f"The {result.error_name} on {result.split} is {phrase(result.error, result.is_rate)}."
    about = f"From {where}, in random order. {error} Give each mistake a tag for every cause that you see."
    if not exhibits:
        about = f"The model makes no mistake on {where}. {error} To learn more, collect harder examples."
    if exhibits and sheet.origin and sheet.origin.covers < 0.995:
        about += f" These carry {sheet.origin.covers:.0%} of the error, so no tag's share can be more."
    if fixed := sum(row.facts.get("status") == FIXED for row in sheet.rows):
        about += f" Of the mistakes that were looked at before, the model now gets {fixed:,} right."
    title = f"{len(exhibits):,} mistake{'s' * (len(exhibits) != 1)}" if exhibits else "No mistakes"
    return Gallery(f"{title} on {result.split}", about, sheet, exhibits, names.classes)


def of_suspects(
    suspects: LabelErrors, origin: Origin, exhibits: Exhibits, inputs: Sequence[dict[str, str]], names: Names
) -> Gallery:
    rows = tuple(
        Row(int(index), {**known, "label": names.one(label), "prediction": names.one(suggestion)})
        for index, label, suggestion, known in zip(
            suspects.indices, suspects.labels, suspects.suggestions, inputs, strict=False
        )
    )
    about = (
        f"{suspects.headline_about('training labels')} The most suspect come first. A hard example looks the same as a "
        "wrong label, so check each. Write the right label, save the sheet, and give it to yearning.apply_corrections."
    )
    sheet = Sheet(rows, (MISLABELED,), origin)
    return Gallery("Suspect training labels", about, sheet, exhibits, names.classes)
