"""A sweep's finished jobs on disk, a file each, beside the settings that they were run with."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from yearning._runtime.refit import signature
from yearning._runtime.refit.rehearsal import Rehearsal
from yearning.report import files
from yearning.report.runs import read_document

_SETTINGS = "settings.json"


class Store:
    def __init__(self, folder: Path, name: str) -> None:
        """`folder` is a run's; the jobs go into `<name>.fits` inside it."""
        self.folder, self._fits = folder, folder / f"{name}.fits"

    @staticmethod
    def to_resume(resume_dir: str | Path, name: str) -> Store:
        """A folder that doesn't exist yet is a fresh start, so that one script serves a job and its restarts."""
        folder = Path(resume_dir).expanduser().absolute()
        store = Store(folder.parent if folder.name == f"{name}.fits" else folder, name)
        if folder.is_file():
            raise ValueError(f"`resume_dir` is a file: {folder}. Give the folder that holds {name}.fits.")
        depths = ("*/", "*/*/", "*/*/*/") if not store._fits.exists() else ()
        if below := next((path for depth in depths for path in sorted(folder.glob(f"{depth}{name}.fits"))), None):
            raise ValueError(f"`resume_dir` holds no sweep of its own: {folder}. Did you mean {below.parent}?")
        return store

    def open(self, settings: Mapping[str, Any], difference: Callable[[Mapping[str, Any]], str | None]) -> None:
        """Start with `settings`, or go on if `difference` finds none in those stored."""
        path = self._fits / _SETTINGS
        if not any(other != path for other in self._fits.glob("*.json")):
            self._fits.mkdir(parents=True, exist_ok=True)
            files.write_document(path, settings, indent=1)
        elif reason := difference(self._read(path)):
            raise ValueError(
                f"The fits in {self.folder} can't be reused: {reason}. Go back to what they were run with, or give "
                f"another `resume_dir`. If that makes no difference to training, delete its entry from {path.name}."
            )

    def open_for(self, rehearsal: Rehearsal, own_settings: Mapping[str, str]) -> None:
        """Raises if it holds fits of another recipe, other data or other initial weights."""
        settings, start = {**own_settings, **rehearsal.settings}, rehearsal.start

        def difference(stored: Mapping[str, Any]) -> str | None:
            tensor = signature.other_weights(stored.get("initial weights", start), start)
            weights = tensor and f"the initial weights changed, in {tensor}, by more than a new random draw would"
            return signature.difference(stored["settings"], settings) or weights

        self.open({"settings": settings, "initial weights": start}, difference)

    def load(self, name: str) -> dict[str, Any] | None:
        path = self._fits / f"{name}.json"
        return self._read(path)["result"] if path.exists() else None

    def save(self, name: str, result: Mapping[str, Any]) -> None:
        files.write_document(self._fits / f"{name}.json", {"result": result})
        (self._fits / f"{name}.failure.txt").unlink(missing_ok=True)

    def save_failure(self, name: str, details: str) -> None:
        files.write_text(self._fits / f"{name}.failure.txt", details)

    def _read(self, path: Path) -> dict[str, Any]:
        lost, where = ("the whole sweep", "its folder") if path.name == _SETTINGS else ("that fit", "it")
        return read_document(path, f" Mend it, or delete {where} to run {lost} again.")
