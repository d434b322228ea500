"""Working across DDP ranks without ever leaving one of them waiting."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.distributed
from lightning.pytorch import Trainer
from torch import nn

from yearning._runtime.kinds import is_kind

_SHARDING = ("DeepSpeedStrategy", "FSDPStrategy", "ModelParallelStrategy", "XLAStrategy")


def refuse_unsupported_strategy(trainer: Trainer) -> None:
    strategy = trainer.strategy
    if is_kind(strategy, *_SHARDING) or not is_kind(strategy, "SingleDeviceStrategy", "DDPStrategy"):
        raise ValueError(
            f"yearning can't run under {type(strategy).__name__}: it evaluates the model on each rank "
            "alone, which needs a whole copy there. Use one device or `strategy='ddp'`, or remove the callback."
        )


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def gather[Value](self, work: Callable[[], Value]) -> list[Value]:
        """Run `work` on every rank and return all the results. If it fails on one, it raises on all.

        Anything that may fail on one rank alone must run in here, and must not itself communicate.
        """
        if self.size == 1:
            return [work()]
        value, failure = None, None
        try:
            value = work()
        except Exception as error:
            failure = error
        reports: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(reports, (value, None if failure is None else repr(failure)))
        if failure is not None:
            raise failure
        for rank, (_, message) in enumerate(reports):
            if message is not None:
                raise RuntimeError(f"On rank {rank}: {message}")
        return [value for value, _ in reports]

    def from_first[Value](self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank 0 alone, and return its result on every rank."""
        return self.gather(lambda: [work()] if self.rank == 0 else [])[0][0]

    def settle(self) -> None:
        """Let gloo's threads take the GIL to free our last messages: during interpreter exit, that aborts."""
        if self.size > 1:
            time.sleep(0.05)

    def share(self, count: int) -> range:
        """This rank's consecutive part of `count` items. Nothing is padded, so a part may be empty."""
        return range(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def borrow_buffers(self, module: nn.Module) -> None:
        """Overwrite buffers, such as BatchNorm statistics, with rank 0's: those that a checkpoint holds."""
        if self.size == 1:
            return
        saved = module.state_dict().keys()
        buffers = {name: buffer for name, buffer in module.named_buffers() if name in saved}
        borrowed = self.from_first(lambda: {name: buffer.cpu() for name, buffer in buffers.items()})
        for name in buffers.keys() & borrowed.keys():
            buffers[name].data = borrowed[name].to(buffers[name].device, copy=True)
