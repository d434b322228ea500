"""`NoiseAugmentation`: train on noisy data, and learn whether the model has overfit to the noise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer

from yearning._runtime import scalars
from yearning._runtime.intervention import Intervention
from yearning._runtime.kinds import callbacks_of
from yearning._runtime.lightning_private import batches_begun
from yearning._runtime.noising.chain import Change, Target, seeded
from yearning._runtime.noising.check import Check, Request
from yearning._runtime.noising.library import Library, recorded_in
from yearning._runtime.options import Options
from yearning.analysis.arguments import check_count, sample_size
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.synthesis.result import Synthesis
from yearning.analysis.tasks import TaskName
from yearning.callbacks._observer import Observer
from yearning.noise import Noise
from yearning.noise._values import checked_lengths
from yearning.report import files
from yearning.report import synthesis as views
from yearning.report.failures import reporting
from yearning.report.tensorboard import Board


class NoiseAugmentation(Observer, Intervention):
    """Adds noise to each training batch, on the device and before `on_after_batch_transfer`. Stored data is untouched.

    With recorded noise, or with `unseen`, it checks after the fit whether the model has overfit to the noise.

    Args:
        noise: one of `yearning.noise`, any callable on a batch of inputs, or a list of these to apply in turn.
        p: the chance that an example gets noise.
        field: where the inputs are in the batch: a key, an index, or a tuple of them for a nested batch. Default: the
            first item, or the field that is plainly the input.
        lengths: where the lengths, or the mask, of padded inputs are in the batch; or a function of the batch.
            Default: for audio, a field named lengths, length or attention_mask. False for none.
        unseen: noise for the check alone: clips, or another noise. Default: a quarter of the recordings, if there are
            four or more. False trains with them all, and checks nothing.
        control: a copy of the module that was trained without either noise, or its checkpoint. It lets the check tell
            whether unseen noise is only harder.
        held_out: clean examples for the check. Default: a `train_dev_dataloader()`, or else the validation data.
        check_examples: the most of them to use, or "all".
        seed: of the noise. Default: the one that torch was seeded with.
        sample_rate: marks the inputs as audio, to play in TensorBoard. Default: that of the recorded noise.
        predict, metrics, groups, task, ignore_index: as in `ErrorDecomposition`.
        name: tells this callback's scalars and files from those of another of its kind.
        verbose: whether to print the result at the end.
    """

    _stem = "noise"
    _stream: int | None  # the seed in use, which a resumed fit goes on with

    def __init__(
        self,
        noise: Noise | Callable[..., Any] | Sequence[Noise | Callable[..., Any]],
        *,
        p: float = 1.0,
        field: Any = None,
        lengths: Any = None,
        unseen: Any = None,
        control: Any = None,
        held_out: Any = None,
        check_examples: int | Literal["all"] = 1_000,
        seed: int | None = None,
        sample_rate: int | None = None,
        predict: Callable[[Any, Any], Any] | None = None,
        metrics: Metrics | None = None,
        groups: Any = None,
        task: TaskName | None = None,
        ignore_index: int | None = None,
        name: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(
            Options(predict, task, ignore_index, groups, named_metrics(metrics)), name=name, verbose=verbose
        )
        if not (isinstance(p, int | float) and 0 <= p <= 1):
            raise ValueError(f"`p` is {p!r}. Give a chance from 0 to 1.")
        sample = sample_size(check_examples, "check_examples", least=2)
        check_count(0 if seed is None else seed, "seed", least=0)
        self.p, self.seed, self.target = float(p), seed, Target(field, lengths)
        self._library = Library(noise, unseen, seed or 0)
        self.noise = self._library.seen
        if control is not None and not self._library.unseen:
            raise ValueError("`control` compares training noise with unseen noise, but there is none. Give `unseen=`.")
        recorded = recorded_in(self.noise)
        self._sample_rate = sample_rate or (recorded.sample_rate if recorded else None)
        self._checking = None
        if p and unseen is not False and (recorded or self._library.unseen):
            is_required = any(given is not None for given in (unseen, control, held_out))
            self._checking = Request(held_out, control, sample, is_required)
        elif held_out is not None and p and unseen is not False:
            raise ValueError("`held_out` is for the check, but there is no other noise to check with. Give `unseen=`.")
        self._check: Check | None = None
        self._result: Synthesis | None = None
        self._start_counting()

    @property
    def result(self) -> Synthesis | None:
        """None until a fit has ended."""
        self._receive()
        return self._result

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if self._stream is None:
            self._stream = torch.initial_seed() if self.seed is None else self.seed
        self.noise = self._library.whole if self._check and self._check.excuse else self._library.seen
        self._place = [item for item in callbacks_of(trainer) if isinstance(item, NoiseAugmentation)].index(self)
        self._wants_samples = not self._only_trains
        if self.p:
            self._wrap(trainer, "batch_to_device", partial(self._with_noise, trainer))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._only_trains:
            return
        self._result, self._is_news = self._unchecked(), True
        if self._check and self._runtime.serves(self._check) and self._result.examples_synthesized:
            with reporting("check for overfitting to the noise"):
                self._result = self._check.run(self._result)
        with reporting("log its results"):
            if values := views.scalars(self._result, self._section):
                scalars.log(trainer, values)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_check": None}

    @property
    def _section(self) -> str:
        return f"{self._prefix}/noise"

    def _with_noise(self, trainer: Trainer, move: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        if trainer.training and batch is not None:
            assert self._stream is not None
            device = trainer.strategy.root_device
            generator = seeded(device, self._stream, self._place, trainer.global_rank, batches_begun(trainer))
            if change := self.target.apply(self.noise, batch, device, generator, self.p):
                batch = change.batch
                self._record(change)
        return move(batch, *args, **kwargs)

    def _record(self, change: Change) -> None:
        rows = len(change.before)
        self._examples += rows
        if recorded_in(self.noise):
            size = change.before.shape[-1]
            self._samples += (
                rows * size if change.lengths is None else int(checked_lengths(change.lengths, rows, size).sum())
            )
        if self._wants_samples:
            self._wants_samples = False
            with reporting("show samples of the noise"):
                if board := self._board():
                    views.add_samples(board, self._section, change.before, change.after, self._sample_rate)

    def _unchecked(self) -> Synthesis:
        counts = self._runtime.ranks.gather(lambda: (self._examples, self._samples))
        examples, samples = map(sum, zip(*counts, strict=True))
        excuse = self._check and self._check.excuse
        result = Synthesis("not_checked", examples, notes=(excuse,) if excuse else ())
        if (seen := recorded_in(self.noise)) is None:
            return result
        unseen = None if excuse else recorded_in(self._library.unseen)
        return replace(
            result,
            hours_of_noise=seen.hours,
            hours_synthesized=samples / seen.sample_rate / 3600,
            seen_recordings=seen.names,
            unseen_recordings=unseen.names if unseen else (),
        )

    def _new_client(self, stage: str) -> Check | None:
        self._check = None
        if self._checking and stage == "fit" and not self._only_trains:
            self._check = Check(self.options, self._library, self.target, self._checking)
        return self._check

    def _start(self, *, afresh: bool) -> None:
        if self._check:
            self._check.runtime = self._runtime
        if self._runtime.stage == "fit":
            self._result = None
        if afresh:
            self._start_counting()

    def _start_counting(self) -> None:
        self._stream = None
        self._examples = self._samples = 0

    def _state(self) -> dict[str, Any]:
        counts = {"stream": self._stream, "examples": self._examples, "samples": self._samples}
        return {"result": self._result and self._result.to_dict(), **counts}

    def _restore(self, state: dict[str, Any]) -> None:
        self._result = state["result"] and Synthesis.from_dict(state["result"])
        self._stream, self._examples, self._samples = state["stream"], state["examples"], state["samples"]

    def _load(self, state: dict[str, Any]) -> None:
        if self._result is None:  # checkpoints are saved before the check, so testing one must not cost its result
            self._restore(state)

    def _save(self, folder: Path, board: Board) -> None:
        assert self._result
        files.write_document(folder / f"{self._own_stem}.json", {"result": self._result.to_dict()})
        if board:
            views.add_picture_and_text(board, self._result, self._section)
