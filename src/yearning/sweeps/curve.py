"""The sweep behind a learning curve, which the function and the callback share."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.refit import Refit, seed_of
from yearning._runtime.refit.rehearsal import Rehearsal
from yearning.analysis.curves.plan import Plan
from yearning.analysis.curves.result import Curve
from yearning.analysis.curves.rules import AUGMENTED, judge
from yearning.analysis.curves.runs import Run
from yearning.analysis.curves.subsets import Pool
from yearning.analysis.estimate import check_level
from yearning.sweeps.crew import CrewRequest
from yearning.sweeps.jobs import Job, Report
from yearning.sweeps.runner import Sweep
from yearning.sweeps.store import Store

_STOPPED = "The sweep was stopped first; `resume_dir=` goes on with it."


@dataclass(frozen=True)
class CurveRequest:
    plan: Plan
    crew: CrewRequest
    target_error: float | None
    resume_dir: str | Path | None

    def __post_init__(self) -> None:
        check_level(self.target_error, "target_error", is_rate=False)  # until the task is known, it may be a loss
        if not (self.resume_dir is None or isinstance(self.resume_dir, str | Path)):
            raise TypeError(f"`resume_dir` is {self.resume_dir!r}. Give the path of a folder.")

    @property
    def seeds(self) -> list[int]:
        return [seed_of(self.plan.seed, repeat) for repeat in range(self.plan.runs)]


class CurveSweep:
    """Creating it checks the request against the data and the machine; it starts nothing."""

    def __init__(
        self,
        request: CurveRequest,
        rehearsal: Rehearsal,
        devices: Sequence[torch.device],
        ranks: Ranks,
        *,
        has_main_fit: bool,
    ) -> None:
        """`has_main_fit`: the first repeat on all the examples is trained elsewhere."""
        self._request, self._rehearsal, self._ranks = request, rehearsal, ranks
        plan, refit, pool = request.plan, rehearsal.refit, rehearsal.census.pool
        check_level(request.target_error, "target_error", is_rate=rehearsal.measure.is_rate)
        if "dev" in rehearsal.augmented:
            raise ValueError("The dev examples change from one read to the next. Take the random transform off dev.")
        sizes = plan.counts(pool, full_batch=refit.feed.full_batch, with_all=has_main_fit)
        self._fits = [(size, repeat) for size in sizes for repeat in range(plan.runs)]
        if has_main_fit:
            self._fits.remove((len(pool), 0))
        self.examples = len(pool)
        self._work = _Fit(refit, pool, plan.seed)
        self._crew = (
            request.crew.in_lockstep(devices[0])
            if ranks.size > 1
            else request.crew.hire(self._work, devices, fits=len(self._fits), weight_bytes=rehearsal.weight_bytes)
        )
        self._suffix = ""
        self._sweep: Sweep | None = None
        if "train" in rehearsal.augmented and ranks.rank == 0:
            warnings.warn(f"yearning will withhold the learning curve's verdict. {AUGMENTED}", stacklevel=1)

    def open(self, store: Store) -> None:
        """Raises if the store holds fits of other settings or data."""
        self._store = store
        self._ranks.from_first(lambda: store.open_for(self._rehearsal, {"`seed`": repr(self._request.plan.seed)}))
        self._loaded()  # a damaged file is better found now

    def stop_at(self, steps: int) -> None:
        """The clock ended the main fit. The others must end at the same point of their training, not of the clock."""
        refit = self._work.refit
        self._work = replace(self._work, refit=replace(refit, settings=refit.settings.changed(max_steps=steps)))
        self._suffix = f".to-step-{steps}"

    def run(self, *, verbose: bool, show_progress: bool) -> None:
        self._sweep = self._loaded()
        self._sweep.run("Learning curve", verbose=verbose, show_progress=show_progress)

    def curve(self, main_fit: Sequence[Run] = (), *, objection: str | None = None, notes: Sequence[str] = ()) -> Curve:
        """Of the fits that have ended so far."""
        rehearsal, runs = self._rehearsal, list(main_fit)
        if sweep := self._sweep:
            for job in sweep.jobs:
                (size, repeat), failure = job.arguments, sweep.failures.get(job.name, _STOPPED)
                if job.name in sweep.results:
                    runs.append(Run.from_dict(sweep.results[job.name]))
                else:
                    runs.append(Run(size, repeat, len(self._work.part(size, repeat)), failure=failure))
        curve = judge(
            runs,
            target=self._request.target_error,
            error_name=rehearsal.measure.name,
            is_rate=rehearsal.measure.is_rate,
            budget=self._request.plan.budget,
            objection=objection or rehearsal.objection,
            notes=list(dict.fromkeys([*notes, *rehearsal.notes, *rehearsal.census.notes])),
        )
        return replace(curve, run_dir=self._store.folder if self._sweep else None)

    def _loaded(self) -> Sweep:
        is_by_size = self._request.plan.budget == "epochs"
        jobs = [
            Job(f"size-{size}.repeat-{repeat}{self._suffix}", size if is_by_size else 1, (size, repeat))
            for size, repeat in self._fits
        ]
        sweep = Sweep(self._work, jobs, self._crew, self._store, self._ranks)
        sweep.load()
        return sweep


@dataclass(frozen=True)
class _Fit:
    refit: Refit
    pool: Pool
    seed: int

    def part(self, size: int, repeat: int) -> Any:
        return self.pool.subset(size, self.seed, repeat)

    def __call__(self, arguments: tuple[int, int], device: torch.device, report: Report) -> dict[str, Any]:
        size, repeat = arguments
        part, refit = self.part(size, repeat), self.refit.on(device)
        refit.settings.apply_torch_flags()
        run = refit.fit(part, seed_of(self.seed, repeat), lambda gauge: gauge.run(size, repeat, len(part)), report)
        return run.to_dict()
