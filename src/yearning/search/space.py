"""The sequences that a model can produce for a batch of inputs, and their scores."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

BANNED = -1e8  # decoders rule a token out with -inf, -1e9 or the lowest float


def end_tokens(given: Any) -> tuple[int, ...]:
    """From one id, several, or None."""
    return () if given is None else tuple(torch.as_tensor(given).view(-1).tolist())


class NotFiniteError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "A score is NaN. Check the model's weights and the inputs for values that are not finite; in float16, "
            "try float32 or bfloat16."
        )


class Hypothesis(NamedTuple):
    """A sequence and what the search makes of it.

    Attributes:
        tokens: those generated, with the end token if there is one, and without the start.
        token_scores: each token's share of the score, before the length penalty.
        score: sum(token_scores) / len(tokens) ** length_penalty.
        is_truncated: the length limit ended it.
        banned_by: what rules it out, if anything does.
    """

    tokens: Any
    token_scores: list[float]
    score: float
    is_truncated: bool = False
    banned_by: str | None = None


@dataclass(frozen=True)
class Rules:
    """`limit`: the most tokens to generate, the end token among them."""

    ends: tuple[int, ...]
    limit: int
    length_penalty: float

    def score(self, total: float, length: int) -> float:
        return float(total / length**self.length_penalty)

    def hypothesis(self, tokens: list[int], scores: list[float], banned_by: str | None = None) -> Hypothesis:
        if any(map(math.isnan, scores)):
            raise NotFiniteError
        if min(scores) <= BANNED:
            return Hypothesis(tokens, scores, -math.inf, banned_by=banned_by or "the model")
        return Hypothesis(tokens, scores, self.score(math.fsum(scores), len(tokens)), tokens[-1] not in self.ends)


class Space(ABC):
    """Rows are partial sequences, all of one length. A state holds whatever the model caches for them."""

    prompts: Tensor  # (inputs, length)
    rules: Rules
    is_half_precision = False
    reward: str | None = None  # what may give a token a score above 0

    @abstractmethod
    def start(self, inputs: Tensor) -> Any:
        """A new state, with a row for each of these inputs."""

    @abstractmethod
    def step(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The (rows, vocabulary) scores of the next token, in single precision, and the next state."""

    @abstractmethod
    def select(self, state: Any, rows: Tensor, *, same_inputs: bool = False) -> Any:
        """The state of these rows. `same_inputs`: each is for the same input as the row that it replaces."""

    def most_rows(self, state: Any) -> int:
        """How many rows like those of this state it is safe to hold."""
        return sys.maxsize

    def score(self, inputs: Sequence[int], sequences: Sequence[list[int]]) -> list[Hypothesis]:
        """Each sequence, for its input. One that has an end token gets whichever of them scores best."""
        device = self.prompts.device
        rows = torch.tensor(inputs, device=device)
        tokens, state, alive = self.prompts[rows], self.start(rows), list(range(len(sequences)))
        chosen: list[list[tuple[int, float]]] = [[] for _ in sequences]
        while alive:
            scores, state = self.step(tokens, state)
            wanted = torch.tensor([sequences[row][len(chosen[row])] for row in alive], device=device)
            picks, values = self.picked(scores, wanted)
            for row, *pair in zip(alive, picks.tolist(), values.tolist(), strict=True):
                chosen[row].append((pair[0], pair[1]))
            tokens = torch.cat([tokens, picks[:, None]], 1)
            going = [place for place, row in enumerate(alive) if len(chosen[row]) < len(sequences[row])]
            if going and len(going) < len(alive):
                kept = torch.tensor(going, device=device)
                tokens, state = tokens[kept], self.select(state, kept)
            alive = [alive[place] for place in going]
        return [self.rules.hypothesis([token for token, _ in row], [score for _, score in row]) for row in chosen]

    def picked(self, scores: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The wanted tokens, with the best end token in place of any, and their scores."""
        if wanted.max() >= scores.shape[-1]:
            raise ValueError(
                f"A reference holds the token {int(wanted.max())}, but the model has {scores.shape[-1]:,}. "
                "Use the model's own tokenizer."
            )
        if len(self.rules.ends) > 1:
            ends = torch.tensor(self.rules.ends, device=scores.device)
            wanted = torch.where(torch.isin(wanted, ends), ends[scores[..., ends].argmax(-1)], wanted)
        return wanted, scores.gather(-1, wanted.unsqueeze(-1)).squeeze(-1)
