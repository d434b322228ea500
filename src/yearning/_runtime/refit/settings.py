"""The user's Trainer arguments, and a Trainer that follows them but saves and reports nothing."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.profilers import PassThroughProfiler

from yearning._runtime import lightning_private as private
from yearning._runtime.kinds import is_kind, namespace_of

_COPIED = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm", "limit_train_batches", "limit_val_batches"),
    *("check_val_every_n_epoch", "reload_dataloaders_every_n_epochs"),
)


class _NoLogger(DummyLogger):
    """Hooks that write beside the logs get a folder to do it in."""

    def __init__(self, scratch: str) -> None:
        super().__init__()
        self._scratch = scratch

    @property
    def save_dir(self) -> str:
        return self._scratch

    log_dir = root_dir = save_dir


class _NoProfiler(PassThroughProfiler):
    """Lightning's own idle profiler starts a generator for every hook."""

    def profile(self, action_name: str) -> Any:
        return nullcontext()


@dataclass(frozen=True)
class Settings:
    """Read before the fit: callbacks change some of these as it goes, and will do so again in each refit."""

    namespace: str
    arguments: dict[str, Any]
    precision: Any  # the plugin
    device: torch.device
    strategy: Any  # the user's, under DDP; None on one device
    has_logger: bool
    torch_flags: dict[str, Any]  # which a worker that isn't forked would lack

    @staticmethod
    def of(trainer: Trainer, *, is_single: bool = False) -> Settings:
        """`is_single`: fit on one device, however many the Trainer has."""
        if trainer.overfit_batches:  # type: ignore[attr-defined]
            raise ValueError("`overfit_batches` validates on training data, so there is no curve. Remove one of them.")
        arguments = {name: getattr(trainer, name) for name in _COPIED}
        arguments["val_check_interval"] = getattr(trainer, "val_check_interval", 1.0)  # absent if it is a time
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            arguments["limit_train_batches"] = 1.0
        arguments["inference_mode"] = trainer.validate_loop.inference_mode
        flags = {
            "dtype": torch.get_default_dtype(),
            "matmul": torch.get_float32_matmul_precision(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
            "benchmark": torch.backends.cudnn.benchmark,
        }
        is_parallel = trainer.world_size > 1 and not is_single
        return Settings(
            namespace_of(trainer),
            arguments,
            copy.deepcopy(trainer.precision_plugin),
            trainer.strategy.root_device,
            trainer.strategy if is_parallel else None,
            bool(trainer.loggers),
            flags,
        )

    def changed(self, **arguments: Any) -> Settings:
        return replace(self, arguments=self.arguments | arguments)

    def batches_an_epoch(self, available: int) -> int:
        limit = self.arguments["limit_train_batches"]
        return min(available, limit if isinstance(limit, int) else int(available * limit))

    def steps(self, batches: int) -> int:
        return int(-(-batches // self.arguments["accumulate_grad_batches"]))

    def scaled(self, batches: int, full: int) -> Settings:
        """For epochs of `batches` batches instead of `full`: what counts steps must cover as many epochs."""
        arguments, steps, all_steps = self.arguments, self.steps(batches), self.steps(full)
        changes: dict[str, Any] = {"limit_train_batches": batches}
        for name in ("max_steps", "min_steps"):
            if (arguments[name] or 0) > 0:
                changes[name] = -(-arguments[name] * steps // all_steps)
        if isinstance(interval := arguments["val_check_interval"], int):
            changes["val_check_interval"] = max(interval * batches // full, 1)
        return self.changed(**changes)

    def apply_torch_flags(self) -> None:
        flags = self.torch_flags
        torch.set_default_dtype(flags["dtype"])
        torch.backends.cudnn.benchmark = flags["benchmark"]
        if flags["matmul"] != torch.get_float32_matmul_precision():
            torch.set_float32_matmul_precision(flags["matmul"])
        if flags["deterministic"] != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(flags["deterministic"], warn_only=flags["warn_only"])

    def trainer(self, callbacks: list[Any], scratch: str) -> Trainer:
        lightning = import_module(self.namespace)
        savers = [item for item in callbacks if is_kind(item, "ModelCheckpoint")]

        def save_checkpoint(trainer: Trainer, filepath: Any, *args: Any, **kwargs: Any) -> None:
            if any(Path(filepath).is_relative_to(saver.dirpath) for saver in savers):
                lightning.Trainer.save_checkpoint(trainer, filepath, *args, **kwargs)

        silent = {"is_global_zero": False, "save_checkpoint": save_checkpoint}
        trainer = type("Trainer", (lightning.Trainer,), silent)(
            **self.arguments,
            **self._placement(),
            callbacks=callbacks,
            logger=_NoLogger(scratch) if self.has_logger else False,
            profiler=_NoProfiler(),
            default_root_dir=scratch,
            num_sanity_val_steps=0,
            enable_checkpointing=bool(savers),
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_autolog_hparams=False,
        )
        return cast(Trainer, trainer)

    def _placement(self) -> dict[str, Any]:
        precision = copy.deepcopy(self.precision)
        if self.strategy is not None:
            return private.in_the_same_processes(self.strategy, precision)
        # Not the cluster's environment, which would have a refit requeue the job.
        alone = import_module(f"{self.namespace}.plugins.environments").LightningEnvironment()
        devices = [self.device.index] if self.device.type == "cuda" else 1
        return {"accelerator": self.device.type, "devices": devices, "plugins": [precision, alone]}
