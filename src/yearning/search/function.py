"""`verify_search`: for each wrong output, is the search at fault or the model?"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from yearning.analysis.arguments import check_count
from yearning.analysis.modes import in_eval_mode
from yearning.analysis.verification.case import Case
from yearning.analysis.verification.result import Verification
from yearning.analysis.verification.rules import judge
from yearning.analysis.verification.widths import Decoded, Quality
from yearning.search import beam
from yearning.search.custom import Custom, CustomSystem
from yearning.search.kernels import quick_linear_layers
from yearning.search.space import Hypothesis
from yearning.search.stepwise import Stepwise, StepwiseSystem
from yearning.search.system import System, count_of
from yearning.search.verifier import IsCorrect, Verifier

_DEFAULT_BUDGET = 1_000
_SECONDS_BEFORE_A_BAR = 3


@dataclass(frozen=True)
class Request:
    """The arguments that the function and the callback share."""

    tokenizer: Any = None
    generate: Mapping[str, Any] | None = None
    is_correct: IsCorrect | None = None
    widths: Sequence[int] = ()
    quality: Quality | None = None
    exact: bool | int = False
    batch_size: int | None = None
    verbose: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if not (self.generate is None or isinstance(self.generate, Mapping)):
            raise TypeError("`generate` is a dict of the decoder's options, such as `{'num_beams': 4}`.")
        if isinstance(self.widths, int):
            raise TypeError(f"`widths` is a list of beam widths, such as `[{self.widths}]`.")
        for width in self.widths:
            check_count(width, "widths")
        for name in ("exact", "batch_size"):
            if not isinstance(getattr(self, name), bool | None):
                check_count(getattr(self, name), name)

    def verifiers(self, model: Any) -> list[Verifier]:
        """The one for the user's own settings, then one for each other width."""
        options = dict(self.generate or {})
        own = system_of(model, self.tokenizer, options)
        if self.exact and isinstance(own, CustomSystem):
            raise ValueError("Exact search takes one step at a time. Give the model as `search.Stepwise`.")
        if self.widths and own.width is None:
            raise ValueError("To try other `widths`, give `generate={'num_beams': ...}`, which `decode` must take.")
        budget = _DEFAULT_BUDGET if self.exact is True else int(self.exact)
        others = [
            system_of(model, self.tokenizer, options | {"num_beams": n}) for n in sorted({*self.widths} - {own.width})
        ]
        return [
            Verifier(system, self.is_correct, budget if system is own else 0, self.batch_size)
            for system in (own, *others)
        ]

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[Case], Case]]:
        """A function to pass each case through. The bar appears only if the work is long."""
        options = {"unit": "input", "delay": _SECONDS_BEFORE_A_BAR, "mininterval": 1, "leave": False}
        with tqdm(total=total, desc="Verifying the search", disable=not self.verbose, **options) as bar:

            def counted(case: Case) -> Case:
                bar.update()
                return case

            yield counted


def verify_search(
    model: Any,
    inputs: Any,
    references: Any,
    *,
    tokenizer: Any = None,
    generate: Mapping[str, Any] | None = None,
    outputs: Any = None,
    is_correct: IsCorrect | None = None,
    widths: Sequence[int] = (),
    quality: Quality | None = None,
    exact: bool | int = False,
    batch_size: int | None = None,
    verbose: bool = True,
) -> Verification:
    """Score each wrong output and its reference under the objective that the decoder maximises.

    If the reference scores higher, the search missed it. If not, the model prefers the wrong answer.

    Args:
        model: a Hugging Face model that can `generate`, a `search.Stepwise`, or a `search.Custom`.
        inputs: texts, lists of token ids, a tokenizer's padded batch, or audio; or whatever your own functions take.
        references: for each input a text or a list of token ids, or a list of several.
        tokenizer: needed for texts. For raw audio, the model's processor.
        generate: the decoder's options, such as `num_beams`, `length_penalty` and `max_new_tokens`.
        outputs: what the decoder gave with those options, if you have that already.
        is_correct: `(output, reference) -> bool`, to accept more than an exact match.
        widths: beam widths to try as well, to tell whether a wider beam would buy anything.
        quality: `(output, references) -> number`, higher being better, for that. Default: by edit distance.
        exact: also search for any sequence that beats a `scoring` case's output, in 1,000 nodes or this many.
        batch_size: inputs decoded together.
        verbose: whether a long run shows its progress.
    """
    request = Request(tokenizer, generate, is_correct, widths, quality, exact, batch_size, verbose=verbose)
    if outputs is not None and widths:
        raise ValueError("Other `widths` mean decoding, so leave out `outputs`.")
    verifiers = request.verifiers(model)
    inputs, references, outputs = (_listed(item) for item in (inputs, references, outputs))
    if not count_of(inputs):
        raise ValueError("`inputs` is empty. Give some examples; a few hundred are enough.")
    inputs = verifiers[0].system.examples(inputs)
    outputs = None if outputs is None else verifiers[0].system.outputs(inputs, outputs)
    references = verifiers[0].checked_references(inputs, references, outputs)
    with (
        decoding(model),
        request.progress(len(references) * len(verifiers)) as counted,
    ):
        runs = [list(map(counted, verifier.cases(inputs, references, outputs))) for verifier in verifiers]
    return judge([decoded(verifier, cases) for verifier, cases in zip(verifiers, runs, strict=True)], quality)


def fast_generate(
    model: Any, inputs: Any, *, tokenizer: Any = None, batch_size: int | None = None, **generate: Any
) -> list[Hypothesis]:
    """What a Hugging Face model's `generate` finds with these options, found by `beam_search`."""
    system, found = _of_transformers(model, tokenizer, generate), dict[int, Hypothesis]()
    examples = system.examples(_listed(inputs))
    with decoding(model):
        for numbers, batch in system.batches(examples, batch_size or max(128 // system.width, 1)) if examples else ():
            config = batch.setup.config
            outputs = beam.search(batch.space, config.num_beams, config.num_beams == 1 or config.early_stopping)
            found |= zip(numbers, outputs, strict=True)
    return [found[number] for number in range(len(examples))]


@contextmanager
def decoding(model: Any) -> Iterator[None]:
    modules = modules_of(model)
    with torch.no_grad(), in_eval_mode(*modules), quick_linear_layers(modules):
        yield


def decoded(verifier: Verifier, cases: Sequence[Case]) -> Decoded:
    return Decoded(verifier.system.width, tuple(sorted(cases, key=lambda case: case.id)), verifier.seconds)


def system_of(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> System:
    if isinstance(model, Stepwise):
        return StepwiseSystem(model, tokenizer, options)
    if isinstance(model, Custom):
        return CustomSystem(model, options)
    system: System = _of_transformers(model, tokenizer, options)
    return system


def can_generate(model: Any) -> bool:
    return isinstance(model, nn.Module) and all(hasattr(model, name) for name in ("generate", "generation_config"))


def modules_of(model: Any) -> list[nn.Module]:
    """Those that can be seen to take part, so that they can be put in eval mode."""
    parts = (
        [getattr(part, "__self__", part) for part in vars(model).values()]
        if isinstance(model, Stepwise | Custom)
        else [model]
    )
    return [part for part in parts if isinstance(part, nn.Module)]


def _of_transformers(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> Any:
    if not can_generate(model):
        raise TypeError(
            f"`model` is a {type(model).__name__}. Give a Hugging Face model that can `generate` (pip install "
            "'yearning[hf]'), or your own as `yearning.search.Stepwise(...)` or `yearning.search.Custom(...)`."
        )
    try:
        from yearning.search.hf.system import ModelSystem
    except ImportError as error:
        raise ImportError("Hugging Face models need transformers: pip install 'yearning[hf]'") from error
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper, and below PEFT's, only pass `generate` on
    return ModelSystem(
        model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model,
        tokenizer,
        options,
    )


def _listed(values: Any) -> Any:
    """A Series goes by its labels, and a dataset's column can't be sliced as a list can."""
    is_column = hasattr(values, "iloc") or type(values).__name__ == "Column"
    return list(values) if is_column else values
