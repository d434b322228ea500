"""Evaluating the same held-out examples under seen and unseen noise."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torchmetrics import Metric

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.evaluator import Alteration
from yearning._runtime.isolation import on_its_device
from yearning._runtime.lightning_private import without_compiling_wrapper
from yearning._runtime.noising.chain import Noise, Target, seeded
from yearning._runtime.noising.library import Library, recorded_in, with_recordings
from yearning._runtime.options import Options
from yearning._runtime.runtime import Runtime
from yearning.analysis.arrays import Array
from yearning.analysis.estimate import Estimate
from yearning.analysis.measures import TaskError
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.synthesis.rules import Experiment, Trials, judge
from yearning.analysis.tasks import Task

# Half an octave. Whatever makes one direction easier makes the other harder, so the rounds take them in turn.
_SPEEDS = (Fraction(7, 5), Fraction(5, 7))
_DRAWS, _MOST_ROUNDS = 2_000, 8  # for each condition


class Request(NamedTuple):
    held_out: Any
    control: Any
    examples: int | None
    is_required: bool  # otherwise training goes on without the check if that can't be run


class Check:
    """A client of the runtime."""

    runtime: Runtime

    def __init__(self, options: Options, library: Library, target: Target, request: Request) -> None:
        self.options, self._library, self._target, self._request = options, library, target, request
        self._control: Mapping[str, Any] | None = None
        self.excuse: str | None = None

    def extra_metrics(self) -> list[Metric]:
        return []

    def choose_splits(self, catalog: Catalog) -> dict[str, Split]:
        self._split = catalog.held_out(self._request.held_out, self._request.examples)
        return {self._split.name: self._split}

    def check(self, task: Task, trials: Mapping[int, Mapping[str, Estimate]], objection: str | None) -> None:
        """Whatever would fail after the fit fails now."""
        self._measure, device = TaskError(task, has_costs=False), self.runtime.trainer.strategy.root_device
        for chain in filter(None, (self._library.seen, self._library.unseen)):
            self._target.apply(chain, self._split.probe_batches()[0].data, device, seeded(device))
        if self._request.control is not None:
            self._control = _weights_of(self._request.control, self.runtime.trainer.lightning_module)

    def excused(self, error: Exception) -> None:
        if self._request.is_required:
            raise error
        self.excuse = str(error).partition("\n")[0] + (" Give `predict=`." if "predict=" in str(error) else "")

    def run(self, so_far: Synthesis) -> Synthesis:
        trainer, library = self.runtime.trainer, self._library
        with on_its_device(trainer):
            (clean,) = self.runtime.measure(self).values()
            count = len(clean.split)
            rounds = 2 * min(-(-_DRAWS // (2 * count)), _MOST_ROUNDS // 2)
            trials = {"clean": Trials(clean.outcomes.error[None], np.zeros((1, count), int))}
            trials["seen"] = self._trials(library.seen, rounds)
            if recorded_in(library.seen):
                trials["retuned"] = self._trials(library.seen, rounds, _SPEEDS)
            if library.unseen:
                trials["unseen"] = self._trials(library.unseen, rounds)
            if library.unseen and self._control is not None:
                with _loaded(trainer.lightning_module, self._control):
                    trials["control_seen"] = self._trials(library.seen, rounds)
                    trials["control_unseen"] = self._trials(library.unseen, rounds)
        measure = self._measure
        experiment = Experiment(trials, clean.outcomes.count.astype(np.float64), clean.groups, measure.is_rate)
        so_far = replace(so_far, examples=count, error_name=measure.name, is_rate=measure.is_rate)
        return judge(experiment, so_far, measure.of_constant_answer(clean, None))

    def _trials(self, chain: list[Noise], rounds: int, speeds: tuple[Fraction, ...] = (Fraction(1),)) -> Trials:
        """The draws depend on the round and the example alone, so conditions differ in nothing but their noise."""
        recorded, generator = recorded_in(chain), np.random.default_rng(0)
        order = generator.permutation(len(recorded.recordings) if recorded else 1)
        recordings = generator.permuted(np.resize(order, (rounds, len(self._split))), axis=1)
        alterations: dict[str, Alteration] = {
            str(turn): partial(self._altered, chain, recordings[turn], speeds[turn % len(speeds)], turn)
            for turn in range(rounds)
        }
        evaluations = self.runtime.measure(self, alterations).values()
        return Trials(np.stack([item.outcomes.error for item in evaluations]).astype(np.float64), recordings)

    def _altered(
        self, chain: list[Noise], recordings: Array, speed: Fraction, turn: int, batch: Any, rows: Array
    ) -> Any:
        device = self.runtime.trainer.strategy.root_device
        chain = with_recordings(chain, recordings[rows], in_order=True, speed=speed)
        change = self._target.apply(chain, batch, device, seeded(device, turn, int(rows[0])))
        return change.batch if change else batch


def _weights_of(control: Any, module: nn.Module) -> Mapping[str, Any]:
    if isinstance(control, str | os.PathLike):
        control = torch.load(control, map_location="cpu", weights_only=True)
    control = without_compiling_wrapper(control)
    if control is module or not isinstance(control, nn.Module | Mapping):
        raise TypeError("`control` must be another, trained copy of the module: itself, its weights or its checkpoint.")
    weights = control.state_dict() if isinstance(control, nn.Module) else control.get("state_dict", control)
    ours, theirs = (
        {key: getattr(item, "shape", None) for key, item in of.items()} for of in (module.state_dict(), weights)
    )
    if name := next((key for key in (*ours, *theirs) if ours.get(key, 0) != theirs.get(key, 0)), None):
        raise ValueError(f"`control` differs from the module in {name}. Give a model of the same architecture.")
    return dict(weights)


@contextmanager
def _loaded(module: nn.Module, weights: Mapping[str, Any]) -> Iterator[None]:
    own = {
        key: item.to("cpu", copy=True) if torch.is_tensor(item) else item for key, item in module.state_dict().items()
    }
    try:
        module.load_state_dict(weights)
        yield
    finally:
        module.load_state_dict(own)
