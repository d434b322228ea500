"""Plain PyTorch models, given as a function that takes one step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from yearning.analysis.arguments import check_count
from yearning.search import beam
from yearning.search.space import Hypothesis, Rules, Space, end_tokens
from yearning.search.system import Batch, Reference, System, count_of, in_batches
from yearning.search.tokens import NO_TOKENIZER, content, spelled

Step = Callable[[Tensor, Any], tuple[Tensor, Any]]
Reorder = Callable[[Any, Tensor], Any]

_BATCH = 256


@dataclass(frozen=True)
class Stepwise:
    """A model for `verify_search`, to be decoded by `beam_search`, whose arguments these are.

    Args:
        encode: from a batch of inputs to the first state.
        pad: the id that pads references which have no end token.
        show_input: from one input to the text that reports show for it.
    """

    encode: Callable[[Any], Any]
    step: Step
    start: int
    end: int | Sequence[int]
    pad: int | None = None
    reorder: Reorder | None = None
    normalize: bool = True
    show_input: Callable[[Any], str] | None = None


@dataclass(frozen=True)
class Settings:
    num_beams: int = 4
    max_new_tokens: int = 100
    length_penalty: float = 1.0
    early_stopping: beam.EarlyStopping = False

    def __post_init__(self) -> None:
        check_count(self.num_beams, "num_beams")
        check_count(self.max_new_tokens, "max_new_tokens")
        if self.early_stopping not in (True, False, "never"):
            raise ValueError(f"`early_stopping` is {self.early_stopping!r}. Give True, False or 'never'.")

    def rules(self, end: int | Sequence[int]) -> Rules:
        return Rules(end_tokens(end), self.max_new_tokens, self.length_penalty)


@torch.no_grad()
def beam_search(
    step: Step,
    state: Any,
    *,
    start: int | Tensor,
    end: int | Sequence[int],
    num_beams: int = 4,
    max_new_tokens: int = 100,
    length_penalty: float = 1.0,
    early_stopping: beam.EarlyStopping = False,
    reorder: Reorder | None = None,
    normalize: bool = True,
) -> list[Hypothesis]:
    """For each input, the best sequence found by sum(log p(token)) / length ** length_penalty.

    Args:
        step: `(tokens, state) -> (logits, state)`. `tokens` is (rows, length so far); `logits` is (rows, vocabulary).
        state: the first, with a row for each input: tensors with their rows first, in tuples, lists and dicts.
        start: the first token, or (inputs, length) prompts.
        end: the token that ends a sequence, or several.
        num_beams, max_new_tokens, length_penalty, early_stopping: as in transformers' `generate`.
        reorder: `(state, rows) -> state`, for a state of another kind. It must leave the one that it gets as it is.
        normalize: False if `step` returns final scores rather than logits, as with a fused language model.

    >>> table = torch.tensor([[0, 0.6, 0.4, 0], [0, 0.4, 0.3, 0.3], [0, 0.05, 0.05, 0.9], [1, 0, 0, 0]]).log()
    >>> (best,) = beam_search(lambda tokens, state: (table[tokens[:, -1]], state), torch.zeros(1), start=0, end=3)
    >>> best.tokens
    [2, 3]
    """
    settings = Settings(num_beams, max_new_tokens, length_penalty, early_stopping)
    space = _StepwiseSpace(step, state, start, settings.rules(end), reorder, normalize)
    return beam.search(space, num_beams, early_stopping) if len(space.prompts) else []


class _State(NamedTuple):
    given: Any
    rows: int
    unchanged: frozenset[int] = frozenset()  # the ids of tensors that the last step passed on as they were


class _StepwiseSpace(Space):
    def __init__(
        self,
        step: Step,
        state: Any,
        start: int | Tensor,
        rules: Rules,
        reorder: Reorder | None,
        normalize: bool,
        count: int | None = None,
    ) -> None:
        self._step, self._first, self._reorder, self._normalize, self.rules = step, state, reorder, normalize, rules
        first = next(iter(_tensors(state)), None)
        if isinstance(start, Tensor) and start.ndim:
            self.prompts = start.view(len(start), -1)
        elif count is None and (first is None or reorder):
            raise ValueError("How many inputs are there? Give `start` as a tensor with a row for each.")
        else:
            rows, device = count if count is not None else len(first), None if first is None else first.device  # type: ignore[arg-type]
            self.prompts = torch.full((rows, 1), int(start), device=device)

    def start(self, inputs: Tensor) -> _State:
        return self.select(_State(self._first, len(self.prompts)), inputs)

    def step(self, tokens: Tensor, state: _State) -> tuple[Tensor, _State]:
        before = [(tensor, tensor._version) for tensor in _tensors(state.given) if not tensor.is_inference()]
        result = self._step(tokens, state.given)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Tensor)):
            raise TypeError(f"`step` must return (logits, state), not a {type(result).__name__}.")
        logits, given = result
        if logits.ndim != 2 or len(logits) != len(tokens):
            raise ValueError(f"`step` gave logits of shape {tuple(logits.shape)}. Give ({len(tokens)}, vocabulary).")
        self.is_half_precision |= logits.element_size() < 4
        passed_on = {id(tensor) for tensor in _tensors(given)}
        unchanged = frozenset(id(tensor) for tensor, version in before if tensor._version == version) & passed_on
        scores = logits.float().log_softmax(1) if self._normalize else logits.float()
        return scores, _State(given, state.rows, unchanged)

    def select(self, state: _State, rows: Tensor, *, same_inputs: bool = False) -> _State:
        """What no step changes, such as an encoder's output, is the same for all the beams of an input."""

        def select(part: Any) -> Any:
            if part is None or isinstance(part, int | float | str) or (same_inputs and id(part) in state.unchanged):
                return part
            if not isinstance(part, Tensor) or (part.ndim and len(part) != state.rows):
                found = f"tensor of shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
                raise ValueError(
                    f"The state holds a {found}, but there are {state.rows} rows. Keep tensors with their rows first "
                    "(an RNN's hidden state has them second), or give `reorder=`."
                )
            return part.index_select(0, rows.to(part.device)) if part.ndim else part

        given = self._reorder(state.given, rows) if self._reorder else pytree.tree_map(select, state.given)
        return _State(given, len(rows))


class StepwiseSystem(System):
    """A tokenizer is anything with `encode(text)` and `decode(ids)`."""

    def __init__(self, model: Stepwise, tokenizer: Any, options: Mapping[str, Any]) -> None:
        if unknown := [name for name in options if name not in Settings.__annotations__]:
            raise ValueError(
                f"`generate` has {unknown[0]!r}. `beam_search` takes {', '.join(Settings.__annotations__)}."
            )
        self.model, self.tokenizer, self.settings = model, tokenizer, Settings(**options)
        self.width, self.rules = self.settings.num_beams, self.settings.rules(model.end)

    def batches(self, inputs: Any, size: int | None) -> Iterator[tuple[Sequence[int], Batch]]:
        return ((rows, _StepwiseBatch(self, part)) for rows, part in in_batches(inputs, size or _BATCH))

    def content(self, given: Any) -> list[int]:
        if isinstance(given, str) and self.tokenizer is None:
            raise ValueError(NO_TOKENIZER)
        ids = list(self.tokenizer.encode(given) if isinstance(given, str) else given)
        return content(ids[ids[:1] == [self.model.start] :], self.rules.ends, self.model.pad)

    def is_empty(self, reference: Any) -> bool:
        return super().is_empty(reference) or not self.content(reference)

    def shown(self, tokens: Any) -> Any:
        ids = content(tokens, self.rules.ends, None)
        return ids if self.tokenizer is None else self.tokenizer.decode(ids)

    def shown_input(self, item: Any) -> str:
        return str((self.model.show_input or super().shown_input)(item))

    def pieces(self, tokens: Any) -> list[str]:
        return [
            "<end>" if token in self.rules.ends else str(self.tokenizer.decode([token]) if self.tokenizer else token)
            for token in tokens
        ]


class _StepwiseBatch(Batch):
    space: _StepwiseSpace

    def __init__(self, system: StepwiseSystem, inputs: Any) -> None:
        self._system, model = system, system.model
        state, count = model.encode(inputs), count_of(inputs)
        self.space = _StepwiseSpace(model.step, state, model.start, system.rules, model.reorder, model.normalize, count)

    def decode(self, *, with_own_scores: bool) -> tuple[list[Hypothesis], list[float] | None]:
        settings = self._system.settings
        outputs = beam.search(self.space, settings.num_beams, settings.early_stopping)
        return outputs, [output.score for output in outputs] if with_own_scores else None

    def score(self, places: Sequence[int], sequences: Sequence[Any]) -> list[Hypothesis]:
        return self.space.score(places, sequences)

    def reference(self, place: int, given: Any) -> Reference:
        system, ids = self._system, self._system.content(given)
        shown = given if isinstance(given, str) else system.shown(ids)
        return spelled(shown, [ids], system.rules, getattr(system.tokenizer, "unk_token_id", None))


def _tensors(state: Any) -> list[Tensor]:
    return [part for part in pytree.tree_leaves(state) if isinstance(part, Tensor)]
