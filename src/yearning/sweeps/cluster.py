"""Workers on the Ray cluster that the user has connected to."""

import sys
from collections import deque
from collections.abc import Generator, Sequence
from typing import Any

import torch

from yearning.sweeps.jobs import Habits, Job, Message, Work, attempt, failure
from yearning.sweeps.shipping import Parcel

_LEAST_SHARED_BYTES = 4 * 2**20  # Ray's shared arrays are read-only, and smaller ones may be state


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def refuse_what_cannot_be_placed(needs: dict[str, int]) -> None:
    """Ray would wait for ever."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(all(node.get(name, 0) >= count for name, count in needs.items()) for node in nodes):
        raise ValueError(f"No node of the Ray cluster has {needs} for a fit. Start one, or lower `threads`.")


def run_on_ray(
    work: Work, jobs: Sequence[Job], device: torch.device, workers: int, threads: int
) -> Generator[tuple[Job, Message]]:
    """Closing the generator cancels the jobs under way."""
    import ray

    parcel = ray.put(Parcel.of(work, least_shared_bytes=_LEAST_SHARED_BYTES))
    remote = ray.remote(num_cpus=threads, num_gpus=int(device.type == "cuda"), max_retries=0)(_serve)
    waiting = deque(jobs)
    running: dict[Any, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                job = waiting.popleft()
                running[remote.remote(parcel, job, device.type, Habits.of(threads))] = job
            for done in ray.wait(list(running), timeout=1)[0]:
                try:
                    message = Message.from_json(ray.get(done))
                except ray.exceptions.RayError as error:
                    message = failure(error)
                yield running.pop(done), message
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)


def _serve(parcel: Parcel, job: Job, device_type: str, habits: Habits) -> str:
    habits.adopt()
    device = torch.device("cuda:0" if device_type == "cuda" else device_type)  # Ray shows a task only its own GPU
    return attempt(parcel.open(), job, device, lambda _: None).to_json()
