"""Weighting a loss that has been averaged already, in its autograd graph.

If a loss is a sum of terms that each belong to one example, weighting a term is the same as scaling the gradient that
flows back from the sum into that example's row. So the graph is followed from the loss up to the first tensors that
have a row for each example, and the edges into those are where it is cut.
"""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yearning.analysis.arrays import Array

Node = Any  # of the autograd graph
Fate = (
    int | Literal["cut", "penalty"] | None
)  # an edge leads to the n-th node, to rows, to parameters alone, or nowhere

_ADDING = {"Add", "Sub", "Stack", "Cat"}
# What may be done to a single number. Anything else would let every example's loss bear on the others' gradients.
_LINEAR = {
    *_ADDING,
    *("Sum", "Mean", "Nansum", "Dot", "Mul", "Div", "Neg", "Rsub", "ToCopy", "Clone", "Alias"),
    *("View", "ReshapeAlias", "Squeeze", "Unsqueeze", "Expand"),
    *("NllLoss", "NllLoss2D", "MseLoss", "SmoothL1Loss", "HuberLoss", "SoftMarginLoss", "MultiMarginLoss"),
    *("MultilabelMarginLoss", "BinaryCrossEntropy", "BinaryCrossEntropyWithLogits"),
}
_SELECTING = {"Topk", "Sort"}


class InexactError(Exception):
    """Its message says why scaling rows would not be weighting examples."""


class Edge(NamedTuple):
    node: Node
    place: int

    def scale(self, weights: Array) -> Any:
        """From now on, scale each row of the gradient along this edge. Returns the hook's handle."""
        return self.node.register_hook(partial(_scaled, self.place, weights))


class Cut(NamedTuple):
    """A plan, laid on one step's graph."""

    nodes: list[Node]
    rows: list[Edge]
    penalties: list[Edge]


@dataclass(frozen=True)
class Plan:
    """The part of a graph between the loss and the rows: each node's name, and the fate of its edges."""

    steps: tuple[tuple[str, tuple[Fate, ...]], ...]

    @staticmethod
    def of(loss: Tensor, rows: int, from_batch: Container[Node]) -> Plan:
        """`from_batch`: nodes that are known to have computed something from the batch."""
        nodes, sizes, steps = [_root(loss)], [1], []
        for node, size in zip(nodes, sizes, strict=False):
            fates: list[Fate] = []
            for child, output in node.next_functions:
                shape = torch.Size() if child is None else torch.Size(child._input_metadata[output].shape)
                if child is None:
                    fates.append(None)
                elif shape.numel() == 1 and _kind(node) in _ADDING and not reaches([child], from_batch):
                    fates.append("penalty")
                elif shape[:1] == (rows,) and child.next_functions:
                    fates.append("cut")
                else:
                    if child not in nodes:
                        nodes.append(child)
                        sizes.append(shape.numel())
                    fates.append(nodes.index(child))
            _refuse_coupling(node, fates, is_single_number=size == 1)
            steps.append((node.name(), tuple(fates)))
        plan = Plan(tuple(steps))
        cut = plan.lay_on(loss, rows)
        assert cut
        if not cut.rows:
            raise InexactError("no part of its loss has a row for each example")
        if reaches([edge.node.next_functions[edge.place][0] for edge in cut.rows], set(nodes)):
            raise InexactError("one term of its loss is computed from the input of another, past its rows")
        return plan

    def lay_on(self, loss: Tensor, rows: int) -> Cut | None:
        """None if this loss is put together in another way."""
        cut = Cut([_root(loss)], [], [])
        for node, (name, fates) in zip(cut.nodes, self.steps, strict=False):
            children = node.next_functions
            if node.name() != name or len(children) != len(fates):
                return None
            for place, ((child, output), fate) in enumerate(zip(children, fates, strict=True)):
                if (child is None) != (fate is None):
                    return None
                if isinstance(fate, int):
                    if fate == len(cut.nodes) and child not in cut.nodes:
                        cut.nodes.append(child)
                    elif fate >= len(cut.nodes) or cut.nodes[fate] is not child:
                        return None
                elif fate == "cut" and rows > 1 and tuple(child._input_metadata[output].shape[:1]) != (rows,):
                    return None  # a mask has dropped a row for the first time, say
                elif fate:
                    (cut.rows if fate == "cut" else cut.penalties).append(Edge(node, place))
        return cut


def is_compiled(loss: Tensor) -> bool:
    """Whether the loss itself was computed in a compiled graph, which has a single node."""
    nodes = [_root(loss)]
    for node in nodes:
        if _kind(node) in _ADDING | {"Mul", "Div"}:
            nodes += [child for child, _ in node.next_functions if child is not None]
    return any(_kind(node) == "CompiledFunction" for node in nodes)


def _root(loss: Tensor) -> Node:
    node: Node = loss.grad_fn
    return node.next_functions[loss.output_nr][0] if node.name() == "_DDPSinkBackward" else node


def _kind(node: Node) -> str:
    return re.sub(r"Backward\d*$", "", node.name())


def _refuse_coupling(node: Node, fates: list[Fate], *, is_single_number: bool) -> None:
    kind, inputs = _kind(node), [fate is not None for fate in fates]
    if not any(inputs) or (kind == "Mul" and is_single_number and all(inputs) and len(inputs) > 1):
        raise InexactError("parameters enter its loss after the examples have lost their rows")
    if kind in _SELECTING:
        raise InexactError("its loss ranks the examples against each other")
    if is_single_number and (kind not in _LINEAR or (kind == "Div" and any(inputs[1:]))):
        raise InexactError(f"its loss is not a plain sum or mean over the examples, as it goes through {kind}")


def reaches(starts: Iterable[Node], targets: Container[Node]) -> bool:
    return any(node in targets for node in _upstream(starts))


def _upstream(starts: Iterable[Node]) -> Iterator[Node]:
    waiting = list(starts)
    seen = set(waiting)
    for node in waiting:
        yield node
        children = {child for child, _ in node.next_functions if child is not None} - seen
        seen |= children
        waiting += children


def weighted(values: Tensor, weights: Array) -> Tensor:
    """Each row times its weight, in single precision at least. It runs every step, so NumPy does the small work."""
    if len(weights) != 1 and values.shape[:1] != weights.shape:  # a batch of one may have been squeezed
        raise ValueError(_mismatch(values, weights))
    column = weights.astype(np.float64 if values.dtype == torch.float64 else np.float32)
    factors = torch.from_numpy(column.reshape((-1,) + (1,) * (values.ndim - 1) if values.ndim else ()))
    return values * (factors if values.is_cpu else factors.to(values.device, non_blocking=values.is_cuda))


def _scaled(place: int, weights: Array, gradients: tuple[Tensor | None, ...], _: Any) -> tuple[Tensor | None, ...]:
    if (gradient := gradients[place]) is None:
        return gradients
    scaled = weighted(gradient, weights)
    return (
        *gradients[:place],
        scaled if scaled.dtype == gradient.dtype else scaled.to(gradient.dtype),
        *gradients[place + 1 :],
    )


def _mismatch(losses: Tensor, weights: Array) -> str:
    return (
        f"The batch has {len(weights)} examples, but its losses have shape {tuple(losses.shape)}. Keep a row for each "
        "example, in the batch's order. If the collate function drops some, give `sources` as a field of the batch."
    )
