"""A run's folder, and the files in it."""

import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from yearning.analysis.arrays import Array

if TYPE_CHECKING:  # the command line reads runs without importing torch
    from yearning.analysis.outcomes import Outcomes
    from yearning.analysis.tasks import Task

FORMAT_VERSION = 1


def log_dir_of(trainer: Any) -> Path:
    """The Trainer's folder, or a local one if that is remote."""
    places = (trainer.log_dir, trainer.default_root_dir, "lightning_logs")
    return Path(next(place for place in places if place and "://" not in str(place))).absolute()


def claim_folder(log_dir: Path) -> Path:
    """Create `yearning`, or `yearning_2` and so on if another run has it. Creating it is the claim."""
    log_dir.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = log_dir / ("yearning" if number == 1 else f"yearning_{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def free_stem(folder: Path, stem: str, *suffixes: str) -> str:
    """`stem`, or `stem-2` and so on if the folder holds a file of that name."""
    stems = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(stem for stem in stems if not any((folder / f"{stem}{suffix}").exists() for suffix in suffixes))


def outcomes_path(folder: Path, stem: str, split: str) -> Path:
    return folder / f"{stem}.{quote(split, safe='')}.parquet"


def check_version(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{what} has format {version}, from a newer yearning. Upgrade yearning to read it.")


def write_document(path: Path, content: Mapping[str, Any], *, indent: int | None = None) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, allow_nan=False, indent=indent))


def write_text(path: Path, text: str) -> None:
    _write_atomically(
        path, lambda partial: partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    )


def write_outcomes(
    path: Path, task: "Task", outcomes: "Outcomes", ids: Array, extra: Mapping[str, Array | None]
) -> None:
    """A row for each example. `extra` holds further columns, of which those that are None are left out."""
    import pyarrow
    from pyarrow import parquet

    def values(flat: Array) -> Any:
        starts = np.concatenate([[0], np.cumsum(outcomes.stored)]).astype(np.int32)
        is_missing = outcomes.stored == 0
        if task.name not in ("tokens", "multilabel") and outcomes.count.max() == 1:
            return pyarrow.array(flat[starts[:-1].clip(max=len(flat) - 1)], mask=is_missing)
        return pyarrow.ListArray.from_arrays(starts, flat, mask=pyarrow.array(is_missing))

    with np.errstate(invalid="ignore"):
        columns = {
            "id": ids,
            "error": outcomes.error / outcomes.count.astype(np.float32),
            "count": outcomes.count,
        }
    columns |= {"prediction": values(outcomes.prediction), "label": values(outcomes.label)}
    columns |= {"confidence": outcomes.confidence, "label_probability": outcomes.label_probability}
    for name, column in extra.items():
        if column is not None:
            columns[name] = column.astype(str) if column.dtype == object else column
    table = pyarrow.table(columns, metadata={"format_version": str(FORMAT_VERSION)})
    if (np.diff(ids) < 0).any():
        table = table.sort_by("id")
    _write_atomically(path, lambda partial: parquet.write_table(table, partial))


def write_rows(path: Path, rows: list[dict[str, Any]] | dict[str, Array]) -> None:
    """Given row by row, or column by column."""
    import pyarrow
    from pyarrow import parquet

    make = pyarrow.Table.from_pylist if isinstance(rows, list) else pyarrow.table
    table = make(rows, metadata={"format_version": str(FORMAT_VERSION)})
    _write_atomically(path, lambda partial: parquet.write_table(table, partial))


def _write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        write(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
