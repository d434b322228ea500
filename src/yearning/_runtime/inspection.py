"""Verifying a module's search on a sample of dev, with each rank taking its share."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from lightning.pytorch import Trainer

from yearning._runtime.data.batches import Batch
from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.split import Split
from yearning._runtime.isolation import batch_mover, evaluating
from yearning._runtime.parameters import WrittenParameters
from yearning._runtime.sequences import Examples, decoder_of, examples_in
from yearning.analysis.verification.case import Case
from yearning.analysis.verification.result import Verification
from yearning.analysis.verification.rules import judge
from yearning.analysis.verification.widths import Decoded
from yearning.search.function import Request, can_generate, decoded, modules_of
from yearning.search.kernels import quick_linear_layers
from yearning.search.space import NotFiniteError
from yearning.search.system import count_of, rows_of

_REHEARSED = 2


@dataclass
class Inspection:
    """For one stage of one Trainer."""

    trainer: Trainer
    request: Request
    model: Any
    examples: Examples | None
    dev: Any
    sample: int | None

    def __post_init__(self) -> None:
        self._written = WrittenParameters()

    def rehearse(self, catalog: Catalog) -> None:
        """Check every reference, and verify a few examples."""
        request = replace(self.request, exact=self.request.exact and 1, verbose=False)
        self._run(catalog, request, most=_REHEARSED)

    def run(self, catalog: Catalog, *, in_full: bool) -> Verification:
        """`in_full`: with the other beam widths and the exact search."""
        return self._run(catalog, self.request if in_full else replace(self.request, widths=(), exact=False))

    def _run(self, catalog: Catalog, request: Request, most: int | None = None) -> Verification:
        split, ranks = catalog.sample_of_dev(self.dev, self.sample), catalog.ranks
        with evaluating(self.trainer, self._written, learn=most is not None):
            ranks.borrow_buffers(self.trainer.lightning_module)
            shares = ranks.gather(lambda: self._share(split, request, most, is_shown=ranks.rank == 0))
        if None in shares:
            return Verification("diverged")
        runs = [
            Decoded(
                parts[0].width, tuple(sorted((c for p in parts for c in p.cases), key=lambda c: c.id)), parts[0].seconds
            )
            for parts in zip(*filter(None, shares), strict=True)
        ]
        result = judge(runs, request.quality)
        if catalog.is_trial_run:
            return replace(result, verdict="withheld", notes=("`fast_dev_run` verifies only a few batches.",))
        return result

    def _share(self, split: Split, request: Request, most: int | None, *, is_shown: bool) -> list[Decoded] | None:
        with self.trainer.precision_plugin.val_step_context():
            decoder = decoder_of(self.trainer.lightning_module, self.model)
            verifiers = request.verifiers(decoder)
            runs: list[list[Case]] = [[] for _ in verifiers]
            shown = replace(request, verbose=request.verbose and is_shown and bool(self.trainer.progress_bar_callback))
            position = split.start
            with (
                shown.progress(len(split) * len(verifiers) // self.trainer.world_size) as counted,
                quick_linear_layers(modules_of(decoder)),
            ):
                for inputs, given in self._portions(split, decoder, verifiers[0].system.examples):
                    ids = split.ids[position : (position := position + len(given))].tolist()
                    references = verifiers[0].checked_references(inputs, given, ids=ids)
                    if most is not None:
                        if runs[0]:
                            continue
                        inputs, references = rows_of(inputs, range(min(most, len(ids)))), references[:most]
                    try:
                        for verifier, cases in zip(verifiers, runs, strict=True):
                            cases += (
                                replace(counted(case), id=ids[case.id]) for case in verifier.cases(inputs, references)
                            )
                    except NotFiniteError:
                        return None
        return list(map(decoded, verifiers, runs, strict=True))

    def _portions(self, split: Split, decoder: Any, prepare: Any) -> Iterator[tuple[Any, list[Any]]]:
        """The user's own functions get the loader's batches. For a Hugging Face model they are sorted anew."""
        move = batch_mover(self.trainer)

        def read(batch: Batch) -> tuple[Any, list[Any]]:
            inputs, references = examples_in(move(batch.data), decoder, self.examples)
            if not count_of(inputs) == len(references) == batch.rows:
                raise ValueError(
                    f"A batch of {batch.rows} gave {count_of(inputs)} inputs and {len(references)} references. Each "
                    "must have the examples first; `pairs=` can turn them."
                )
            return prepare(rows_of(inputs, range(batch.keep))), list(references)[: batch.keep]

        with closing(split.batches()) as batches:
            if not can_generate(decoder):
                yield from map(read, batches)
            elif portions := list(map(read, batches)):
                inputs, references = zip(*portions, strict=True)
                yield [item for part in inputs for item in part], [item for part in references for item in part]
