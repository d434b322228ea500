"""What the runner and its workers exchange. Results travel as JSON text, never as pickles."""

import json
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_SECONDS_BETWEEN_REPORTS = 0.25

Report = Callable[[float], None]  # takes the share of a job that is done
Work = Callable[[Any, torch.device, Report], dict[str, Any]]  # from a job's arguments to its result, as JSON data


class Job(NamedTuple):
    name: str  # also that of its file
    cost: float  # in any unit that is proportional to time
    arguments: Any


class Message(NamedTuple):
    """Of a job that is under way, done, or failed."""

    progress: float = 1.0
    result: dict[str, Any] | None = None
    failure: str | None = None
    details: str = ""  # the traceback

    @property
    def is_last(self) -> bool:
        return self.result is not None or self.failure is not None

    def to_json(self) -> str:
        return json.dumps(self)

    @staticmethod
    def from_json(text: str | bytes) -> Message:
        return Message(*json.loads(text))


def attempt(work: Work, job: Job, device: torch.device, send: Callable[[Message], None]) -> Message:
    """Run a job, sending its progress as it goes, and return the last message."""
    due = 0.0

    def report(progress: float) -> None:
        nonlocal due
        if (now := time.monotonic()) > due:
            due = now + _SECONDS_BETWEEN_REPORTS
            send(Message(min(progress, 1.0)))

    try:
        return Message(result=work(job.arguments, device, report))
    except Exception as error:
        return failure(error)


def failure(error: BaseException) -> Message:
    summary = " ".join(f"{type(error).__name__}: {error}".split())
    return Message(failure=summary[:300], details="".join(traceback.format_exception(error)))
