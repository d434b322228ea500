"""Running many independent fits: longest first, each saved as it ends."""

import sys
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm import tqdm

from yearning._runtime.ranks import Ranks
from yearning.report import terminal
from yearning.sweeps.cluster import run_on_ray
from yearning.sweeps.crew import Crew
from yearning.sweeps.jobs import Job, Message, Work, attempt
from yearning.sweeps.processes import run_in_processes
from yearning.sweeps.store import Store

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


@dataclass
class Sweep:
    """`results` and `failures`, by job name, fill up as it runs, so an interrupted sweep keeps what it has."""

    work: Work
    jobs: Sequence[Job]
    crew: Crew
    store: Store
    ranks: Ranks = field(default_factory=Ranks)  # several, if they run every job together
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def load(self) -> None:
        """Take over the jobs that the store has."""
        stored = self.ranks.from_first(lambda: {job.name: self.store.load(job.name) for job in self.jobs})
        self.results |= {name: result for name, result in stored.items() if result is not None}

    def run(self, title: str, *, verbose: bool, show_progress: bool) -> None:
        jobs = sorted((job for job in self.jobs if job.name not in self.results), key=lambda job: -job.cost)
        if verbose and self.ranks.rank == 0 and jobs:
            kept = f", {len(self.results)} done already" if self.results else ""
            where = f"resume_dir={str(self.store.folder)!r}"
            terminal.say(f"{title}: {len(self.jobs)} to fit{kept}. If it is cut short, go on with {where}")
        if not jobs:
            return
        bar = _Bar(title, jobs, len(self.crew.devices), is_shown=verbose and show_progress and self.ranks.rank == 0)
        with closing(bar), closing(self._messages(jobs, bar.update)) as messages:
            for job, message in messages:
                if message.is_last:
                    self._keep(job, message)
                bar.update(job, message)

    def _messages(self, jobs: Sequence[Job], show: Callable[[Job, Message], None]) -> Generator[tuple[Job, Message]]:
        crew, threads = self.crew, self.crew.threads or torch.get_num_threads()
        if crew.backend == "ray":
            return run_on_ray(self.work, jobs, crew.devices[0], len(crew.devices), threads)
        if crew.backend == "here":
            return self._run_here(jobs, threads, show)
        return run_in_processes(self.work, jobs, crew.devices, threads, fork=crew.backend == "fork")

    def _run_here(
        self, jobs: Sequence[Job], threads: int, show: Callable[[Job, Message], None]
    ) -> Generator[tuple[Job, Message]]:
        def run(job: Job) -> Message:
            own = attempt(self.work, job, self.crew.devices[0], lambda message: show(job, message))
            messages = self.ranks.gather(lambda: own)
            # The ranks that only lost their peer have the less telling failure.
            failed = sorted((m for m in messages if m.failure), key=lambda m: "onnection" in (m.failure or ""))
            return (failed or messages)[0]

        before = torch.get_num_threads()
        try:
            if threads != before:
                torch.set_num_threads(threads)
            yield from ((job, run(job)) for job in jobs)
        finally:
            if threads != before:
                torch.set_num_threads(before)

    def _keep(self, job: Job, message: Message) -> None:
        if message.result is not None:
            self.results[job.name] = message.result
        else:
            self.failures[job.name] = str(message.failure)
        try:
            if self.ranks.rank == 0 and message.result is not None:
                self.store.save(job.name, message.result)
            elif self.ranks.rank == 0:
                self.store.save_failure(job.name, message.details or str(message.failure))
        except OSError as error:
            warnings.warn(f"yearning could not save the fit {job.name}: {error!r}", stacklevel=1)


class _Bar:
    def __init__(self, title: str, jobs: Sequence[Job], workers: int, *, is_shown: bool) -> None:
        self._costs, self._workers = {job.name: job.cost for job in jobs}, min(workers, len(jobs))
        self._done = dict.fromkeys(self._costs, 0.0)
        self._ended = self._failed = 0
        self._worked = self._seen_at = 0.0  # seconds, summed over the workers
        total, every = sum(self._costs.values()), 0.2 if sys.stderr.isatty() else 2
        self._bar = tqdm(total=total, desc=title, bar_format=_BAR, mininterval=every, miniters=0, disable=not is_shown)

    def update(self, job: Job, message: Message) -> None:
        if self._bar.disable:
            return
        elapsed = self._bar.format_dict["elapsed"]
        self._worked += (elapsed - self._seen_at) * min(self._workers, len(self._costs) - self._ended)
        self._seen_at = elapsed
        self._ended += message.is_last
        self._failed += message.failure is not None
        self._done[job.name] = job.cost * message.progress
        done = sum(self._done.values())
        # No number of workers ends the sweep sooner than its longest fit.
        left = [cost - self._done[name] for name, cost in self._costs.items()]
        seconds = max(sum(left) / self._workers, *left) * self._worked / done if done else None
        parts = [f"{tqdm.format_interval(seconds)} left"] if seconds else []
        parts += [f"{self._ended}/{len(self._costs)} fits", *[f"{self._failed} failed"] * bool(self._failed)]
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update(min(done, self._bar.total) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
