"""`swapped`: a pipeline in which some stages give other outputs, for ceiling analysis and ablation."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yearning.analysis.modes import uncompiled

_KNOCK_OUTS = ("identity", "zeros")


@contextmanager
def swapped(module: nn.Module, outputs: Mapping[str, Any]) -> Iterator[nn.Module]:
    """Inside the block, each named submodule gives this in place of its own output.

    Args:
        outputs: by name, as `named_modules` has them: the ground truth for the batch; a function
            `(inputs, output) -> output`; or, to knock the submodule out, "zeros" or "identity".

    >>> net = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    >>> with swapped(net, {"0": torch.tensor([[-1.0, 3.0]])}):
    ...     net(torch.ones(1, 2))
    tensor([[0., 3.]])
    """
    if not isinstance(outputs, Mapping):
        raise TypeError("`outputs` must be a dict by name, such as {'encoder': 'zeros'}.")
    parts = {name.replace("_orig_mod.", ""): part for name, part in module.named_modules(remove_duplicate=False)}
    unused = set(outputs)

    def swap(name: str, _: nn.Module, inputs: Any, keywords: dict[str, Any], own: Any) -> Any:
        unused.discard(name)
        return _replacement(name, outputs[name], (*inputs, *keywords.values()), own)

    with ExitStack() as undo:
        for name, output in outputs.items():
            if name not in parts:
                raise ValueError(f"There is no submodule {name!r}. There are {[key for key in parts if key][:30]}.")
            if (
                output is None
                or isinstance(output, nn.Module)
                or (isinstance(output, str) and output not in _KNOCK_OUTS)
            ):
                raise ValueError(f"{name!r} is given {output!r}. Give its true output, a function, or {_KNOCK_OUTS}.")
            undo.enter_context(parts[name].register_forward_hook(partial(swap, name), with_kwargs=True))
        undo.enter_context(uncompiled())  # compiled code would ignore the hooks
        yield module
    if unused:
        raise ValueError(
            f"The submodule {min(unused)!r} was never called, so nothing was swapped. Run the model inside the block, "
            "and have it call `submodule(x)`, not `submodule.forward(x)`."
        )


def _replacement(name: str, given: Any, inputs: tuple[Any, ...], own: Any) -> Any:
    if isinstance(given, str):
        if isinstance(own, tuple) and own:  # attention and recurrent layers give their output first
            return (_replacement(name, given, inputs, own[0]), *own[1:])
        if not isinstance(own, Tensor):
            raise TypeError(f"{name!r} gives a {type(own).__name__}. To knock it out, give a function.")
        given = torch.zeros_like(own) if given == "zeros" else inputs[0]
    elif callable(given):
        if (given := given(inputs, own)) is None:
            raise ValueError(f"The function for {name!r} returned None. Return the output to use.")
        return given
    if not isinstance(own, Tensor):
        return given
    given = torch.as_tensor(given).to(own.device)
    if given.shape != own.shape:
        raise ValueError(
            f"{name!r} gives shape {tuple(own.shape)}, but its replacement has {tuple(given.shape)}. Give this batch's "
            "truth in the same form, such as one-hot rows for probabilities; or a function, which may give any shape."
        )
    return given.to(own.dtype, copy=True)  # the next stage may work in place
