"""Timing on a noisy machine: contenders take turns, and the median counts."""

import gc
import logging
import os
import statistics
import time
import warnings
from collections.abc import Callable

import torch

ACCELERATOR = os.environ.get("BENCHMARK_ACCELERATOR", "cpu")
QUIET = {
    "accelerator": ACCELERATOR,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


def silence() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def medians(contenders: dict[str, Callable[[], object]], rounds: int, *, warm_up: bool = True) -> dict[str, float]:
    """Seconds for each. A contender that returns a float has timed itself. A round that warms up is dropped."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(rounds + warm_up):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            gc.collect()
            start = time.perf_counter()
            own = contenders[name]()
            torch.get_device_module(ACCELERATOR).synchronize()
            seconds[name].append(own if isinstance(own, float) else time.perf_counter() - start)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}
