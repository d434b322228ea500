"""The ranked answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from yearning.analysis import stored
from yearning.analysis.estimate import Estimate
from yearning.analysis.result import Result
from yearning.analysis.text import phrase, wrap

Verdict = Literal["act", "meets_target", "cant_tell"]


@dataclass(frozen=True)
class Item:
    """One thing to do.

    Attributes:
        key: its kind, one of `REMEDIES`.
        gain: the most that it can take off the error. None where that can't be told.
    """

    key: str
    action: str
    evidence: tuple[str, ...]
    gain: Estimate | None
    is_rate: bool
    code: str
    risk: str

    @property
    def worth(self) -> str:
        return "" if self.gain is None else f"wins at most {phrase(self.gain, self.is_rate)}"


@dataclass(frozen=True)
class Question:
    """What is still open, and the code that would settle it."""

    key: str
    question: str
    code: str


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """What to do next.

    Attributes:
        items: the most promising first. Empty if the target is met, or nothing is clear.
        skip: what not to spend time on, each with its reason.
        questions: the measurements that are missing, the most telling first.
        checks: what only a person can tell.
    """

    verdict: Verdict
    headline: str
    items: tuple[Item, ...]
    skip: Mapping[str, str]
    questions: tuple[Question, ...]
    checks: tuple[str, ...]
    notes: tuple[str, ...]

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Advice:
        items = tuple(
            Item(**{**item, "evidence": tuple(item["evidence"]), "gain": stored.optional_estimate(item["gain"])})
            for item in data["items"]
        )
        questions = tuple(Question(**item) for item in data["questions"])
        lists = tuple(data["checks"]), tuple(data["notes"])
        return Advice(data["verdict"], data["headline"], items, data["skip"], questions, *lists)

    def brief(self) -> str:
        """For the terminal: the first few of each, without code."""
        parts = [wrap(" ".join([self.headline, *self.notes]))]
        for number, item in enumerate(self.items[:3], 1):
            evidence = wrap(" ".join(item.evidence), "   ") if number == 1 else ""
            parts.append(f"{_title(number, item)}\n{evidence}".rstrip())
        lines = [wrap("; ".join(self.skip), "Won't help: ")] * bool(self.skip)
        lines += [wrap(item.question, "Still open: ") for item in self.questions[:1]]
        return "\n\n".join(filter(None, [parts[0], "\n".join(parts[1:]), "\n".join(lines)]))

    def __repr__(self) -> str:
        parts = [wrap(" ".join([self.headline, *self.notes]))]
        for number, item in enumerate(self.items, 1):
            risk = [wrap(item.risk, "   Risk: ")] * bool(item.risk)
            parts.append(
                "\n".join([_title(number, item), wrap(" ".join(item.evidence), "   "), *risk, _code(item.code)])
            )
        sections = {
            "Won't help": [wrap(f"{action.capitalize()}: {reason}", "- ") for action, reason in self.skip.items()],
            "Still open": [f"{wrap(item.question, '- ')}\n{_code(item.code)}" for item in self.questions],
            "Only you can tell": [wrap(check, "- ") for check in self.checks],
        }
        return "\n\n".join([*parts, *("\n".join([title, *lines]) for title, lines in sections.items() if lines)])


def _title(number: int, item: Item) -> str:
    return wrap(f"{item.action}{': ' * bool(item.worth)}{item.worth}.", f"{number}. ")


def _code(code: str) -> str:
    return "\n".join(f"       {line}" for line in code.splitlines())
