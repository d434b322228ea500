"""Finding a run's folder, and reading what is stored in it. Nothing in it is ever executed."""

import json
import os
from pathlib import Path
from typing import Any

from yearning.analysis.arrays import Array
from yearning.analysis.text import printable
from yearning.report import files
from yearning.report.kinds import KINDS

Location = str | os.PathLike[str]


class RunError(ValueError):
    pass


def find_folder(location: Location) -> Path:
    """A run's own folder, or one at most three levels above just one run."""
    path = Path(location).expanduser()
    if not path.is_dir():
        cause = "is a file" if path.exists() else "does not exist"
        raise RunError(f"{printable(path)} {cause}. Give a run's folder, such as lightning_logs/version_0.")
    if any(map(_is_ours, path.glob("*.json"))):
        return path
    folders = (folder for depth in ("", "*/", "*/*/") for folder in path.glob(f"{depth}yearning*"))
    found = sorted(folder for folder in folders if folder.is_dir() and any(map(_is_ours, folder.glob("*.json"))))
    if len(found) != 1:
        listed = ", ".join(printable(folder.relative_to(path)) for folder in found[:5]) + ", ..." * (len(found) > 5)
        cause = (
            f"holds {len(found)} runs: {listed}. Name one"
            if found
            else "holds no results. Give the Trainer a callback of yearning"
        )
        raise RunError(f"{printable(path)} {cause}.")
    return found[0]


def read_document(path: Path, fix: str = "") -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        version = int(document["format_version"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(f"{printable(path)} can't be read: {error!r}.{fix}") from error
    files.check_version(version, printable(path))
    return document


def read_columns(folder: Path, name: str, wanted: tuple[str, ...]) -> dict[str, Array]:
    """Those of `wanted` that a Parquet file of the folder has."""
    import pyarrow
    from pyarrow import parquet

    path = folder / Path(name).name
    try:
        file = parquet.ParquetFile(path)
        table = file.read([column for column in wanted if column in file.schema_arrow.names])
    except (OSError, pyarrow.ArrowException) as error:
        raise RunError(f"{printable(path)} can't be read: {error}") from error
    files.check_version(int((file.schema_arrow.metadata or {}).get(b"format_version", 1)), printable(path))
    flat = (name for name in table.column_names if not pyarrow.types.is_nested(table[name].type))
    return {name: table[name].to_numpy() for name in flat}


def _is_ours(path: Path) -> bool:
    return path.name.startswith(tuple(KINDS))
