"""Weighting one training step: exactly, or not at all."""

import copy
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from yearning._runtime.isolation import batch_mover
from yearning._runtime.kinds import is_kind
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.code import mentions, reached
from yearning._runtime.weighting.audit import Audit, loss_of
from yearning._runtime.weighting.explicit import OFFER, Offer
from yearning._runtime.weighting.graph import Cut, InexactError, Plan, is_compiled
from yearning.analysis.arrays import Array

_CONVINCING_ROWS = 4
_MANUAL = "it optimizes manually"


class Applier:
    """A step that calls `weighted_mean` weights itself. Any other must have a loss that an audit has passed."""

    def __init__(self, trainer: Trainer, ranks: Ranks) -> None:
        self._trainer, self._module, self._ranks = trainer, trainer.lightning_module, ranks
        self._plans: dict[Plan, int] = {}
        self._seems_explicit = any(
            "weighted_mean" in mentions(function) for _, function in reached(self._module, ["training_step"])
        )
        self._has_stepped = self._has_been_explicit = False

    def run(
        self, step: Callable[..., Any], batch: Any, arguments: tuple[Any, ...], weights: Array, fetched: Any
    ) -> Any:
        """`fetched`: the batch as the loader gave it, if the weights go by that rather than by `batch` itself."""
        module, rows = self._module, len(weights)
        is_automatic = module.automatic_optimization
        if not self._has_stepped:
            self._has_stepped = True
            # Before the step, or the two graphs would be in memory together. A trial would initialise a lazy module.
            if is_automatic and not self._seems_explicit and not any(map(is_lazy, module.parameters())):
                self._ranks.gather(lambda: self._audit(batch, arguments, rows, fetched))

        offer = vars(module)[OFFER] = Offer(weights)
        as_given = copy.copy(batch) if fetched is None else batch  # a step may pop its labels
        try:
            output = step(batch, *arguments)
        finally:
            del vars(module)[OFFER]
        loss = loss_of(output) if is_automatic else None
        is_explicit = offer.was_taken_for(loss)
        self._has_been_explicit |= is_explicit
        if not (is_automatic or self._seems_explicit):
            self.refuse_unweighted_manual_steps()
        if loss is not None and not is_explicit:
            if (cut := self._cut(loss, rows, min(rows, _CONVINCING_ROWS))) is None:
                self._audit(as_given, arguments, rows, fetched)
                cut = self._cut(loss, rows, 1)
            if cut is None:
                raise _refusal(
                    "its loss is computed in compiled code. Compile the network rather than the LightningModule, or "
                    "weight the loss yourself"
                    if is_compiled(loss)
                    else f"at step {self._trainer.global_step:,} its loss is put together otherwise than in any trial"
                )
            for edge in cut.rows:
                edge.scale(weights)
        return output

    def before_manual_backward(self) -> None:
        offer = vars(self._module).get(OFFER)
        if offer and not offer.means:
            self.refuse_unless_explicit(_MANUAL)

    def refuse_unweighted_manual_steps(self) -> None:
        if self._has_stepped and not (self._module.automatic_optimization or self._has_been_explicit):
            raise _refusal(_MANUAL)

    def refuse_unless_explicit(self, reason: str) -> None:
        if not (self._seems_explicit or self._has_been_explicit):
            raise _refusal(reason)

    def _cut(self, loss: Tensor, rows: int, least_proof: int) -> Cut | None:
        for plan, proof in self._plans.items():
            if proof >= least_proof and (cut := plan.lay_on(loss, rows)):
                return cut
        return None

    def _audit(self, batch: Any, arguments: tuple[Any, ...], rows: int, fetched: Any) -> None:
        trainer = self._trainer
        audit = (
            Audit(trainer, batch, rows, lambda moved: moved, arguments)
            if fetched is None
            else Audit(trainer, fetched, rows, batch_mover(trainer), arguments)
        )
        try:
            plans = audit.plans()
        except InexactError as reason:
            raise _refusal(str(reason)) from reason.__cause__
        if plans and any(is_kind(optimizer, "LBFGS") for optimizer in trainer.optimizers):
            raise _refusal("LBFGS goes by the value of the loss, and only its gradient could be weighted")
        self._plans |= {plan: max(proof, self._plans.get(plan, 0)) for plan, proof in plans.items()}


def _refusal(reason: str) -> ValueError:
    return ValueError(
        f"LossWeighting can't weight this training_step exactly: {reason}.\n"
        "Compute a loss for each example, in the batch's order, and average them with `weighted_mean`:\n\n"
        '    loss = yearning.weighted_mean(self, F.cross_entropy(logits, y, reduction="none"))\n\n'
        "It works with any loss, and with manual optimization."
    )
