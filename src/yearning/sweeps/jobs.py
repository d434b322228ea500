"""What the runner and its workers exchange. Results travel as JSON text, never as pickles."""

import json
import multiprocessing
import sys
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


class Habits(NamedTuple):
    """What a worker process sets before its first job."""

    threads: int
    start_method: str  # of its loaders' workers

    @staticmethod
    def of(threads: int) -> Habits:
        """Only a fork can hand on classes that reached the worker by value, so it forks unless that is unwanted."""
        must_spawn = sys.platform != "linux" or multiprocessing.get_start_method(allow_none=True) == "spawn"
        return Habits(threads, "spawn" if must_spawn else "fork")

    def adopt(self) -> None:
        torch.set_num_threads(self.threads)
        multiprocessing.set_start_method(self.start_method, force=True)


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
    # If a loader can't start, Lightning's teardown fails too, and would hide why.
    first = error.__context__ if error.__context__ and not error.__suppress_context__ else error
    said = "; then ".join(dict.fromkeys(f"{type(item).__name__}: {item}" for item in (first, error)))
    summary = " ".join(said.split())
    return Message(failure=summary[:300], details="".join(traceback.format_exception(error)))
