"""Learning-rate schedules of a fixed number of steps, which a fit with shorter epochs would never finish."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lightning.pytorch import Trainer

from yearning._runtime.kinds import overrides

_MOST_SIMULATED_STEPS = 50_000

Rates = list[list[float]]


def stepwise(trainer: Trainer) -> list[Any]:
    """The schedulers that Lightning moves on after every step."""
    module = trainer.lightning_module
    if not module.automatic_optimization or overrides(module, "lr_scheduler_step"):
        return []
    configs = (config for config in trainer.lr_scheduler_configs if not config.reduce_on_plateau)
    return [config.scheduler for config in configs if config.interval == "step" and config.frequency == 1]


def simulate(trainer: Trainer) -> list[Rates]:
    """The rates that each would set over the fit. This uses the schedulers up."""
    courses: list[Rates] = []
    for scheduler in stepwise(trainer):
        courses.append([])
        with suppress(Exception):  # some refuse to pass their last step
            for _ in range(int(min(trainer.estimated_stepping_batches, _MOST_SIMULATED_STEPS))):
                scheduler.step()
                courses[-1].append([float(group["lr"]) for group in scheduler.optimizer.param_groups])
    return courses


def fixed(whole: Sequence[Rates], half: Sequence[Rates]) -> tuple[int, ...]:
    """The places of the schedulers that change the rate, in the same way on half the data as on all of it."""
    pairs = enumerate(zip(whole, half, strict=True))
    return tuple(place for place, (a, b) in pairs if a[: len(b)] == b[: len(a)] and a != a[:1] * len(a))
