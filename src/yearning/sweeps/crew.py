"""Where a sweep's fits run, and how many at a time."""

import multiprocessing
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import loky
import psutil
import torch

from yearning.analysis.arguments import check_count
from yearning.sweeps import cluster
from yearning.sweeps.jobs import Work
from yearning.sweeps.shipping import Parcel

Backend = Literal["auto", "fork", "spawn", "ray"]

_USUAL_FITS = 4
_MEMORY_FOR_WEIGHTS = 6  # two copies, gradients, two moments, and room for activations


@dataclass(frozen=True)
class Crew:
    """A worker for each entry of `devices`. `threads` is None where the process's own setting stands."""

    backend: Literal["here", "fork", "spawn", "ray"]
    devices: tuple[torch.device, ...]
    threads: int | None


@dataclass(frozen=True)
class CrewRequest:
    workers: int | None = None
    threads: int | None = None
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        for name in ("workers", "threads"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        if self.backend not in get_args(Backend):
            raise ValueError(f"`backend` is {self.backend!r}. Choose from {', '.join(get_args(Backend))}.")

    def in_lockstep(self, device: torch.device) -> Crew:
        """Under DDP, all the ranks run each fit together, as they ran the main fit."""
        if (self.workers or 1) > 1 or self.backend != "auto":
            raise ValueError("Under DDP each fit runs on all the ranks, in turn. Leave out `workers` and `backend`.")
        return Crew("here", (device,), None)

    def hire(self, work: Work, devices: Sequence[torch.device], *, fits: int, weight_bytes: int) -> Crew:
        """Raises now for whatever would stop the workers later."""
        cores, is_on_cpu = loky.cpu_count(), devices[0].type == "cpu"
        # Rounding depends on the threads, so they must not depend on the workers.
        threads = self.threads or max(min(torch.get_num_threads(), cores // _USUAL_FITS), 1)
        if self.backend == "ray" or (self.backend == "auto" and cluster.is_connected()):
            if not cluster.is_connected():
                raise ValueError("`backend='ray'` needs a cluster. Install yearning[ray], and call `ray.init` first.")
            cluster.refuse_what_cannot_be_placed({"CPU": threads, "GPU": int(devices[0].type == "cuda")})
            _refuse_unshippable(work)
            return Crew("ray", (devices[0],) * (self.workers or max(fits, 1)), threads)

        room = psutil.virtual_memory().available // max(_MEMORY_FOR_WEIGHTS * weight_bytes, 1)
        workers = min(self.workers or (min(cores // threads, room) if is_on_cpu else len(devices)), fits)
        here = Crew("here", (devices[0],), threads)
        if self.backend == "auto" and (workers <= 1 or multiprocessing.current_process().daemon):
            return here
        # Once autograd has its threads for an accelerator, a forked child can't use it.
        can_fork = sys.platform == "linux" and not torch.accelerator.is_available()
        if self.backend == "fork" and not can_fork:
            raise ValueError("`backend='fork'` is safe only on Linux, without an accelerator. Use 'spawn'.")
        placed = tuple(devices[place % len(devices)] for place in range(max(workers, 1)))
        if can_fork and self.backend != "spawn":
            return Crew("fork", placed, threads)
        try:
            _refuse_unshippable(work)
        except ValueError:
            if self.workers is None and self.backend == "auto":
                return here
            raise
        return Crew("spawn", placed, threads)


def _refuse_unshippable(work: Work) -> None:
    try:
        Parcel.of(work)
    except Exception as error:
        raise ValueError(
            f"The module, its callbacks or the data can't be sent to worker processes: {error!r}. Open files and "
            "locks on first use, or give `workers=1` and no `backend` to fit in this process."
        ) from error
