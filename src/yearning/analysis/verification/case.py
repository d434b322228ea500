"""One input's verdict."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from yearning.analysis.text import printable

Finding = Literal["correct", "search", "scoring", "unreachable"]
Exact = Literal["optimal", "better_found", "out_of_budget"]


@dataclass(frozen=True)
class Scored:
    """A sequence's tokens, and the score of each before the length penalty."""

    tokens: tuple[str, ...]
    scores: tuple[float, ...]

    def pieces(self) -> list[str]:
        scores = [f" {score:.1f}" for score in self.scores] if len(self.scores) >= len(self.tokens) else []
        return [printable(token) + score for token, score in itertools.zip_longest(self.tokens, scores, fillvalue="")]

    def listed(self, mark: int | None) -> str:
        """With a bar before the token at `mark`."""
        return "  ".join("| " * (at == mark) + piece for at, piece in enumerate(self.pieces()))


@dataclass(frozen=True, repr=False)
class Case:
    """An output beside its reference. Sequences are texts if there is a tokenizer, and otherwise lists of ids.

    Attributes:
        id: the input's number; in the callback, its index in the dev set.
        reference: of several `references`, the one that matched or scored highest.
        reference_score: None if it is unreachable, or if a correct output made scoring it needless.
        is_truncated: the length limit ended the output.
        reason: why the reference is unreachable.
        output_tokens, reference_tokens: for a mistake, each token with its score.
        exact: what exact search found, if it ran. Then `better` is the best sequence that it found above the output.
    """

    id: int
    input: str
    verdict: Finding
    output: Any
    reference: Any
    output_score: float
    reference_score: float | None
    references: tuple[Any, ...] = ()
    is_truncated: bool = False
    reason: str | None = None
    output_tokens: Scored | None = None
    reference_tokens: Scored | None = None
    exact: Exact | None = None
    better: Any = None
    better_score: float | None = None

    @property
    def parts_at(self) -> int | None:
        """The place of the first token in which a wrong output and its reference differ."""
        if self.output_tokens is None or self.reference_tokens is None:
            return None
        pairs = itertools.zip_longest(self.output_tokens.tokens, self.reference_tokens.tokens)
        return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), None)

    @property
    def title(self) -> str:
        remarks = [self.reason, "truncated" * self.is_truncated, self.exact and self.exact.replace("_", " ")]
        return self.verdict + "".join(f", {remark}" for remark in remarks if remark)

    def rows(self) -> list[tuple[str, str, str, str]]:
        """For each sequence: what it is, its score, its text, and its tokens."""
        sides = [
            ("output", self.output_score, self.output, self.output_tokens),
            ("reference", self.reference_score, self.reference, self.reference_tokens),
            *[("better", self.better_score, self.better, None)] * (self.better is not None),
        ]
        return [
            (
                name,
                "" if score is None else f"{score:.3f}",
                printable(text),
                tokens.listed(self.parts_at) if tokens else "",
            )
            for name, score, text, tokens in sides
        ]

    def __repr__(self) -> str:
        lines = [f"Input {self.id}: {self.title}", f"  {printable(self.input)}"]
        for name, score, text, tokens in self.rows():
            lines += [f"  {name:<10}{score:>8}  {text}", *[f"{'':22}{tokens}"] * bool(tokens)]
        return "\n".join(lines)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Case:
        tokens = {
            name: data[name] and Scored(tuple(data[name]["tokens"]), tuple(map(float, data[name]["scores"])))
            for name in ("output_tokens", "reference_tokens")
        }
        return Case(
            **{**data, **tokens, "references": tuple(data["references"]), "output_score": float(data["output_score"])}
        )
