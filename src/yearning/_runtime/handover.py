"""Getting a callback's state back to the user's process from one that `ddp_spawn` or `ddp_fork` started."""

import json
import os
import secrets
import tempfile
import weakref
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer


class Handover:
    def __init__(self) -> None:
        self._home = os.getpid()
        self._path = Path(tempfile.gettempdir(), f"yearning-{secrets.token_hex(16)}.json")
        self._last_seen = 0
        weakref.finalize(self, _discard, self._path, self._home)

    def is_needed(self, trainer: Trainer) -> bool:
        return trainer.is_global_zero and trainer.strategy.launcher is not None and os.getpid() != self._home

    def send(self, state: Any) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
            json.dump(state, file)
        Path(file.name).replace(self._path)

    def receive(self) -> Any:
        """What was sent since this process last looked, or None."""
        if not self._path.exists() or (written := self._path.stat().st_mtime_ns) == self._last_seen:
            return None
        self._last_seen = written
        return json.loads(self._path.read_text())


def _discard(path: Path, home: int) -> None:
    if os.getpid() == home:
        path.unlink(missing_ok=True)
