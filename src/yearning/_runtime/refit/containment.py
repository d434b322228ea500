"""Running a Trainer inside another, or inside the user's script, so that nothing shows afterwards."""

import io
import logging
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import distributed, nn
from torch.nn.parameter import is_lazy

from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import is_kind
from yearning._runtime.lightning_private import summing_gradients_in
from yearning.analysis.modes import uncompiled


@contextmanager
def contained(device: torch.device) -> Iterator[str]:
    """Gives a scratch folder. Ctrl-C comes out as itself, where Lightning would exit and ignore the next one."""
    with ExitStack() as undo:
        undo.enter_context(undisturbed(device=device))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(uncompiled())
        undo.enter_context(quiet())
        undo.enter_context(redirect_stdout(_Discard()))
        undo.callback(_restore_environment, dict(os.environ))
        undo.callback(setattr, rank_zero_only, "rank", rank_zero_only.rank)  # type: ignore[attr-defined]
        if threading.current_thread() is threading.main_thread() and (handler := signal.getsignal(signal.SIGINT)):
            undo.callback(signal.signal, signal.SIGINT, handler)
        try:
            yield undo.enter_context(tempfile.TemporaryDirectory(prefix="yearning-"))
        except SystemExit as exit:
            if isinstance(exit.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise


@contextmanager
def quiet() -> Iterator[None]:
    """Every Trainer announces itself, and would repeat the main fit's warnings."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def pass_for_another_rank() -> None:
    """So that hooks marked `rank_zero_only`, which save and report, are skipped. `contained` undoes it."""
    rank_zero_only.rank = rank_zero_only.rank or 1  # type: ignore[attr-defined]


@contextmanager
def own_process_group(strategy: Any) -> Iterator[Any]:
    """A DDP strategy whose gradients go through a group of their own, so that a failed rank can hang up on the rest."""
    if strategy is None:
        yield None
        return
    group: Any = distributed.new_group()
    try:
        yield summing_gradients_in(group, strategy)
    except Exception:
        if distributed.get_backend(group) == "gloo":  # it closes its connections when a message times out
            peer = (strategy.global_rank + 1) % strategy.world_size
            with suppress(RuntimeError):
                distributed.irecv(torch.zeros(1), peer, group).wait(timedelta(milliseconds=1))  # type: ignore[union-attr]
        raise
    finally:
        distributed.destroy_process_group(group)


@contextmanager
def guarded(original: nn.Module) -> Iterator[None]:
    """A copy of a lambda or a closure still runs the original's layers. Stop it before it changes them."""

    def refuse(*_: Any) -> None:
        raise ValueError(
            f"A copy of {type(original).__name__} still uses the original's layers, through a lambda, a closure or a "
            "global. Make that a method, or give `model_factory=`, a function that builds a new module."
        )

    def check(part: nn.Module, _: Any) -> None:
        if part in parts:  # a copy made meanwhile has this hook too
            refuse()

    parts = set(original.modules())
    with ExitStack() as undo:
        for part in parts:
            has_state = any(True for _ in (*part.parameters(False), *part.buffers(False)))
            if has_state and not is_kind(part, "ScriptModule"):
                undo.enter_context(part.register_forward_pre_hook(check, prepend=True))
        for parameter in original.parameters():
            if parameter.requires_grad and not is_lazy(parameter):
                undo.enter_context(parameter.register_hook(refuse))
        yield


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in saved.items() if os.environ.get(name) != value})
