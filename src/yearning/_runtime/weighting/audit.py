"""Showing, by trial, that scaling rows of the gradient is the same as weighting examples.

The graph shows that the loss is a linear combination of rows. What is left to show is that each row belongs to one
example: the gradient from some rows must stay as it is when the examples in all the other rows are replaced. Only a
common factor may change, such as that of a class-weighted mean, and only if the model has no say in it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from yearning._runtime.data.batches import copied, digest, leaves, shape, taken, tensors_in
from yearning._runtime.isolation import generator_states, muted
from yearning._runtime.kinds import hook_owners, is_kind
from yearning._runtime.lightning_private import in_the_last_epoch
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.snapshot import Snapshot, saved_tensor
from yearning._runtime.weighting.explicit import OFFER, Offer
from yearning._runtime.weighting.graph import Cut, Edge, InexactError, Node, Plan
from yearning.analysis.arrays import Array

_RANDOM_TRIALS = 12  # a branch that a third of the steps take is then missed once in a hundred
_SKETCH_VALUES = 4_096
_MOST_NUDGED_VALUES = 2**20


def loss_of(output: Any) -> Tensor | None:
    """The loss in what a step returned, if there is one to go backward from."""
    loss = output.get("loss") if hasattr(output, "keys") else output
    return loss if isinstance(loss, Tensor) and loss.grad_fn is not None else None


class _Response(NamedTuple):
    """Sketches of the parameters' gradient: through each cut from the kept rows and from the rest, and otherwise."""

    kept: list[Tensor]
    replaced: list[Tensor]
    penalty: Tensor | None


@dataclass
class Audit:
    """`batch` has `rows` examples, `prepare` makes of it what the step takes, and `arguments` follow it."""

    trainer: Trainer
    batch: Any
    rows: int
    prepare: Callable[[Any], Any]
    arguments: tuple[Any, ...]

    def plans(self) -> dict[Plan, int]:
        """The ways in which the step puts its loss together, each with the number of rows that proved it."""
        self._written, self._is_random = WrittenParameters(), False
        is_single = self.trainer.precision in ("32-true", "64-true") and self.trainer.strategy.root_device.type == "cpu"
        self._tolerance = 1e-3 if is_single else 3e-2
        try:
            plans = self._trial(0)
            for seed in range(1, _RANDOM_TRIALS if self._is_random else 0):
                plans |= self._trial(seed)
        except InexactError:
            raise
        except Exception as error:
            raise InexactError(f"a trial of it failed with {error!r}") from error
        # A term that is switched on later is better refused now. The step may not be able to run out of its time.
        try:
            with in_the_last_epoch(self.trainer):
                return plans | self._trial(0)
        except Exception as error:
            if isinstance(error, InexactError):
                raise InexactError(f"in the last epoch {error}") from error
            return plans

    def _trial(self, seed: int) -> dict[Plan, int]:
        flow = _Flow()
        with self._step(self.batch, seed, flow) as loss:
            if loss is None:
                return {}
            plan = Plan.of(loss, self.rows, flow.nodes)
        generator = np.random.default_rng(seed)
        kept = np.sort(generator.permutation(self.rows)[: math.ceil(self.rows / 3)])
        is_kept = np.isin(np.arange(self.rows), kept)
        other = taken(self.batch, np.where(is_kept, np.arange(self.rows), generator.choice(kept, self.rows)), self.rows)
        if not any(self.rows in shape(leaf)[:2] for leaf in leaves(self.batch)):
            raise InexactError("its batches can't be taken apart into examples")
        if digest(other) == digest(self.batch):  # one example, or copies of one: a later batch must prove it
            return {plan: 1}

        factors = self._factors(plan, other, is_kept, seed)
        if not np.allclose(factors, 1, rtol=0, atol=1e-5):
            with self._nudged():
                if not np.allclose(self._factors(plan, other, is_kept, seed), factors, rtol=self._tolerance):
                    raise InexactError("each example's gradient is scaled by the model's outputs for the others")
        return {plan: self.rows}

    def _factors(self, plan: Plan, other: Any, is_kept: Array, seed: int) -> list[float]:
        """By how much the kept rows' gradient grows, at each cut, when the other rows are replaced."""
        before, after = (self._response(plan, batch, is_kept, seed) for batch in (self.batch, other))
        if before.penalty is not None and after.penalty is not None and self._differ(before.penalty, after.penalty):
            raise InexactError("a term of its loss depends on the batch, but has no row for each example")
        if any(old.any() and torch.equal(old, new) for old, new in zip(before.replaced, after.replaced, strict=True)):
            raise InexactError("a term of its loss has rows that are not the examples")
        factors = []
        for old, new in zip(before.kept, after.kept, strict=True):
            factors.append(float(old @ new / (old @ old)) if old.any() else 1.0)
            if factors[-1] <= 0 or self._differ(factors[-1] * old, new):
                raise InexactError("an example's loss depends on the others in its batch, or the rows change order")
        return factors

    def _differ(self, first: Tensor, second: Tensor) -> bool:
        return bool((first - second).norm() > self._tolerance * max(first.norm(), second.norm()))

    def _response(self, plan: Plan, batch: Any, is_kept: Array, seed: int) -> _Response:
        with self._step(batch, seed) as loss:
            if loss is None or (cut := plan.lay_on(loss, self.rows)) is None:
                raise InexactError("how its loss is put together depends on the examples in the batch")
            for node in cut.nodes:  # a term whose coefficient is still zero must be tried too
                node.register_prehook(_woken)
            kept, replaced = (
                [self._gradient(loss, cut, {edge: rows}) for edge in cut.rows] for rows in (is_kept, ~is_kept)
            )
            whole = dict.fromkeys(cut.penalties, np.ones(1))
            return _Response(kept, replaced, self._gradient(loss, cut, whole) if whole else None)

    def _gradient(self, loss: Tensor, cut: Cut, open_edges: Mapping[Edge, Array]) -> Tensor:
        parameters = [item for item in self.trainer.lightning_module.parameters() if item.requires_grad]
        with ExitStack() as hooks:
            for edge in (*cut.rows, *cut.penalties):
                hooks.enter_context(edge.scale(open_edges.get(edge, np.zeros(1))))
            gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
        flat = [gradient.to_dense().flatten() for gradient in gradients]
        # An odd stride, so as not to fall in step with the width of a layer.
        sketch = torch.cat([values[:: len(values) // _SKETCH_VALUES | 1].cpu().double() for values in flat])
        if not sketch.isfinite().all():
            raise InexactError("its gradient is not finite in a trial")
        return sketch

    @contextmanager
    def _step(self, batch: Any, seed: int, flow: _Flow | None = None) -> Iterator[Tensor | None]:
        """Run the step and give its loss; None if it has none, or weights it itself. Then undo all its effects."""
        trainer, module, offer = self.trainer, self.trainer.lightning_module, Offer(np.ones(self.rows))
        with muted(trainer, self._written, learn=flow is not None, seed=seed), torch.enable_grad():
            for part in module.modules():
                # Batch statistics tie the rows together, but before the cut, where hand-weighting leaves that too.
                part.training = part.training and not is_kind(part, "_BatchNorm", "_DropoutNd")
            vars(module)[OFFER] = offer
            self._is_random |= Snapshot(*hook_owners(trainer)).seed_generators(seed) > 0
            states = generator_states(trainer.strategy.root_device)
            batch = self.prepare(copied(batch))
            with trainer.precision_plugin.train_step_context(), flow.following(batch) if flow else ExitStack():
                output = module.training_step(batch, *self.arguments)
            self._is_random |= states != generator_states(trainer.strategy.root_device)
            yield None if offer.was_taken_for(loss_of(output)) else loss_of(output)

    @contextmanager
    def _nudged(self) -> Iterator[None]:
        """Make it another model for a moment, at the cost of copying only its small parameters."""
        generator = torch.Generator().manual_seed(0)
        with ExitStack() as undo:
            for parameter in self.trainer.lightning_module.parameters():
                if parameter.requires_grad and parameter.numel() <= _MOST_NUDGED_VALUES:
                    undo.callback(saved_tensor(parameter))
                    noise = torch.randn(parameter.shape, generator=generator).to(parameter)
                    with suppress(RuntimeError):  # an inference tensor, or one that is sparse
                        parameter.data.add_(noise * (parameter.data.abs().mean() if parameter.ndim > 1 else 0.5))
            yield


def _woken(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(item + (item == 0) if item is not None and item.numel() == 1 else item for item in gradients)


class _Flow(TorchFunctionMode):
    """Notes the autograd nodes of whatever is computed from a batch."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: set[Node] = set()
        self._tensors = WeakIdKeyDictionary()

    def following(self, batch: Any) -> _Flow:
        self._tensors.update({leaf: True for leaf in leaves(batch) if isinstance(leaf, Tensor)})
        return self

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(tensor in self._tensors for tensor in tensors_in((args, tuple((kwargs or {}).values())))):
            for tensor in tensors_in(args[0] if getattr(func, "__name__", "") == "__setitem__" else result):
                self._tensors[tensor] = True
                self.nodes.add(tensor.grad_fn)
        return result
