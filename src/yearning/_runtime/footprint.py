"""How large the model is, and how long it takes over an example."""

import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from scipy import special
from torch import nn
from torch.nn.parameter import is_lazy

from yearning._runtime.data import batches
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.isolation import batch_mover, evaluating, undisturbed
from yearning._runtime.options import Options
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.reading.probe import Probe
from yearning._runtime.reading.readers import choose_readers
from yearning.analysis.estimate import Estimate

LATENCY, SIZE, PARAMETERS = "latency_ms", "size_mb", "parameters"

_EXAMPLES = 32
_WARM_UP, _FEWEST_CALLS, _MOST_CALLS = 3, 10, 200
_SECONDS = 0.5


def size_of(module: nn.Module) -> dict[str, Estimate]:
    """The size is that of the tensors in a checkpoint, with tied ones counted once."""
    saved = batches.tensors_in(list(module.state_dict().values()))  # quantized layers keep theirs in tuples
    dense = (tensor for tensor in saved if not is_lazy(tensor) and tensor.layout == torch.strided)
    size = sum({tensor.data_ptr(): tensor.numel() * tensor.element_size() for tensor in dense}.values())
    count = sum(parameter.numel() for parameter in module.parameters() if not is_lazy(parameter))
    return {SIZE: Estimate(size / 1e6), PARAMETERS: Estimate(float(count))}


def has_diverged(module: nn.Module) -> bool:
    """Reads the device once, however many parameters there are."""
    sums = [
        part.detach().float().sum() for part in module.parameters() if not is_lazy(part) and part.is_floating_point()
    ]
    return bool(sums) and bool(torch.stack([total.to(sums[0].device) for total in sums]).isnan().any())


class Stopwatch:
    """Times an architecture once. Timing each epoch would let noise choose between equally fast models."""

    def __init__(self, infer: Callable[[Any, Any], Any] | None, dev: Any) -> None:
        self._infer, self._dev = infer, dev
        self._timed: tuple[Any, Estimate] | None = None

    def latency(self, trainer: Trainer, catalog: Catalog, options: Options) -> Estimate:
        """The median for a batch of one dev example, in milliseconds; on rank 0."""
        module = trainer.lightning_module
        architecture = (
            [type(part) for part in module.modules()],
            [(part.shape, part.dtype, part.device) for part in module.parameters()],
        )
        if self._timed is None or self._timed[0] != architecture:
            with undisturbed():
                split = catalog.sample_of_dev(self._dev, _EXAMPLES)
                time_it = partial(self._time, trainer, partial(Probe, trainer, split, 0), split.single_batches, options)
                self._timed = architecture, catalog.ranks.gather(time_it)[0]
        return self._timed[1]

    def _time(
        self, trainer: Trainer, probe: Callable[[], Probe], singles: Callable[[], list[Any]], options: Options
    ) -> Estimate:
        module, device, move = trainer.lightning_module, trainer.strategy.root_device, batch_mover(trainer)
        with evaluating(trainer, WrittenParameters(), learn=True), ExitStack() as stack:
            if self._infer is not None:
                stack.enter_context(trainer.precision_plugin.val_step_context())
                call = partial(self._infer, module)
            else:
                try:
                    reader = choose_readers([probe()], options.predict, options.task, options.ignore_index)[0]["dev"]
                except ValueError as error:
                    raise ValueError(
                        "The Scorecard can't tell where this module's step ends and its loss begins. Say what to time, "
                        "as `infer=lambda module, batch: module(batch[0])`."
                    ) from error
                call = partial(_read, stack.enter_context(reader.reading()))
            seconds: list[float] = []
            for batch in itertools.islice(itertools.cycle(singles()), _MOST_CALLS + _WARM_UP):
                moved = move(batches.copied(batch))
                _wait_for(device)
                start = time.perf_counter()
                call(moved)
                _wait_for(device)
                seconds.append(time.perf_counter() - start)
                if len(seconds) >= _FEWEST_CALLS + _WARM_UP and sum(seconds[_WARM_UP:]) > _SECONDS:
                    break
        times = 1_000 * np.sort(seconds[_WARM_UP:])
        beyond = int(np.searchsorted(special.bdtr(np.arange(len(times)), len(times), 0.5), 0.025)) - 1
        return Estimate(float(np.median(times)), float(times[beyond]), float(times[-1 - beyond]))


def _read(read: Callable[[Any, int, int], Any], batch: Any) -> Any:
    return read(batch, 1, 0)


def _wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
