"""Running a user's modules in eval mode."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn


@contextmanager
def in_eval_mode(*modules: nn.Module) -> Iterator[None]:
    """Each part gets its own mode back: `train()` would unfreeze a frozen BatchNorm."""
    modes = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            module.eval()
        yield
    finally:
        for part, mode in modes.items():  # parents first, as `train` reaches the children too
            if part.training != mode:
                part.train(mode)


def uncompiled() -> AbstractContextManager[Any]:
    """Our batches, hooks and copies would make a compiled model recompile."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
