"""Decoding inputs, scoring their references, and judging each case."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from yearning.analysis.verification.case import Case, Scored
from yearning.search import exact
from yearning.search.space import Hypothesis
from yearning.search.system import Batch, Reference, System, count_of, rows_of

IsCorrect = Callable[[Any, Any], bool]

_TIE = {False: 1e-4, True: 1e-2}  # by whether the model runs in half precision
_MISMATCH = {False: 1e-3, True: 5e-2}


@dataclass
class Verifier:
    """`budget`: the nodes of each exact search; 0 for none."""

    system: System
    is_correct: IsCorrect | None = None
    budget: int = 0
    batch_size: int | None = None
    seconds: float = 0.0  # spent decoding
    _is_checked: bool = False

    def checked_references(
        self, inputs: Any, references: Any, outputs: Any = None, *, ids: Sequence[int] | None = None
    ) -> list[list[Any]]:
        """Those of each input. `inputs` are the system's `examples`."""
        count = count_of(inputs)
        for name, given in (("references", references), ("outputs", outputs)):
            if given is not None and (isinstance(given, str) or len(given) != count):
                found = "is one text" if isinstance(given, str) else f"has {len(given):,} items"
                raise ValueError(f"`{name}` {found}, but there are {count:,} inputs. Give an item for each, in order.")
        each = list(map(self.system.several, references))
        for number, some in zip(ids or range(count), each, strict=True):
            if not some or any(map(self.system.is_empty, some)):
                raise ValueError(f"The reference of input {number} is empty. Give it one, or leave that example out.")
        return each

    def cases(self, inputs: Any, references: list[list[Any]], outputs: Any = None) -> Iterator[Case]:
        """In the order in which they are ready. Each has its input's number as its `id`."""
        start = time.perf_counter()
        for numbers, batch in self.system.batches(inputs, self.batch_size):
            if outputs is None:
                found, own_scores = batch.decode(with_own_scores=not self._is_checked)
            else:
                found, own_scores = self._given(batch, numbers, outputs), None
            self.seconds += time.perf_counter() - start
            if lost := next((pair for pair in zip(numbers, found, strict=True) if pair[1].banned_by), None):
                raise ValueError(
                    f"The decoder's output for input {lost[0]} is banned by {lost[1].banned_by}, so that score is not "
                    "what the decoder maximises. Give it the same limits and bans."
                )
            if own_scores is not None:
                _check_rescoring(batch, numbers, found, own_scores)
            self._is_checked = True
            wanted = [
                [batch.reference(place, item) for item in batch.split(references[n])] for place, n in enumerate(numbers)
            ]
            for number, case in zip(numbers, self._judged(batch, found, wanted), strict=True):
                yield replace(case, id=number, input=self.system.shown_input(rows_of(inputs, number)))
            start = time.perf_counter()

    def _given(self, batch: Batch, numbers: Sequence[int], outputs: Any) -> list[Hypothesis]:
        spelled = [batch.reference(place, self.system.several(outputs[n])[0]) for place, n in enumerate(numbers)]
        found = _best_of(batch, dict(enumerate([item] for item in spelled)))
        for place, number in enumerate(numbers):
            if place not in found or found[place][1].banned_by:
                reason = f"banned by {found[place][1].banned_by}" if place in found else spelled[place].bar
                raise ValueError(
                    f"Output {number} can't have come from these settings: it is {reason}. Give the `generate` "
                    "options that made the outputs, and give the outputs as token ids."
                )
        return [found[place][1] for place in range(len(numbers))]

    def _judged(self, batch: Batch, outputs: list[Hypothesis], references: list[list[Reference]]) -> Iterator[Case]:
        shown = [self.system.shown(output.tokens) for output in outputs]
        matches = [
            next((item for item in some if self._matches(text, output, item)), None)
            for text, output, some in zip(shown, outputs, references, strict=True)
        ]
        best = _best_of(batch, {place: some for place, some in enumerate(references) if matches[place] is None})
        for place, (output, match) in enumerate(zip(outputs, matches, strict=True)):
            others = tuple(item.shown for item in references[place])
            case = Case(0, "", "correct", shown[place], others[0], output.score, None, others, output.is_truncated)
            if match is not None:
                is_same = output.tokens in match.spellings
                yield replace(case, reference=match.shown, reference_score=output.score if is_same else None)
                continue
            case = replace(case, output_tokens=self._scored(output))
            if place not in best:
                yield replace(case, verdict="unreachable", reason=references[place][0].bar)
                continue
            reference, scored = best[place]
            case = replace(case, reference=reference.shown, reference_tokens=self._scored(scored))
            margin = _TIE[_is_half(batch)] * max(abs(output.score) / 10, 1)
            if scored.banned_by:
                yield replace(case, verdict="unreachable", reason=f"banned by {scored.banned_by}")
            elif scored.score > output.score + margin:
                yield replace(case, verdict="search", reference_score=scored.score)
            else:
                case = replace(case, verdict="scoring", reference_score=scored.score)
                yield self._searched(case, batch, place, output, margin) if self.budget else case

    def _matches(self, shown: Any, output: Hypothesis, reference: Reference) -> bool:
        if self.is_correct is not None and self.is_correct(shown, reference.shown):
            return True
        # A tokenizer may normalise a text, and an output that is the reference can't be a fault of either half.
        return bool(shown == reference.shown or any(shown == self.system.shown(ids) for ids in reference.spellings))

    def _searched(self, case: Case, batch: Batch, place: int, output: Hypothesis, margin: float) -> Case:
        assert batch.space
        if reward := batch.space.reward:
            raise ValueError(
                f"Exact search needs token scores that are never above 0, which {reward} may give. Leave out one."
            )
        answer, better = exact.search(batch.space, place, output, margin, self.budget)
        if better is None:
            return replace(case, exact=answer)
        return replace(case, exact=answer, better=self.system.shown(better.tokens), better_score=better.score)

    def _scored(self, hypothesis: Hypothesis) -> Scored:
        return Scored(tuple(self.system.pieces(hypothesis.tokens)), tuple(hypothesis.token_scores))


def _best_of(batch: Batch, references: dict[int, list[Reference]]) -> dict[int, tuple[Reference, Hypothesis]]:
    """By place in the batch, the reference that scores highest in any spelling, for those that have one."""
    tried = [(place, item, ids) for place, some in references.items() for item in some for ids in item.spellings]
    scored = batch.score([place for place, _, _ in tried], [ids for _, _, ids in tried]) if tried else []
    best: dict[int, tuple[Reference, Hypothesis]] = {}
    for (place, reference, _), hypothesis in zip(tried, scored, strict=True):
        if place not in best or hypothesis.score > best[place][1].score:
            best[place] = reference, hypothesis
    return best


def _is_half(batch: Batch) -> bool:
    return batch.is_half_precision or bool(batch.space and batch.space.is_half_precision)


def _check_rescoring(batch: Batch, numbers: Sequence[int], outputs: list[Hypothesis], own_scores: list[float]) -> None:
    rescored = batch.score(range(len(outputs)), [output.tokens for output in outputs])
    for number, output, again, own in zip(numbers, outputs, rescored, own_scores, strict=True):
        for score in (again.score, output.score):
            if not abs(score - own) <= _MISMATCH[_is_half(batch)] * max(abs(own), 1):
                raise ValueError(
                    f"The decoder gave its output for input {number} the score {own:.5g}, but scoring that output "
                    f"again gives {score:.5g}, so no verdict could be trusted. Look for dropout that is still on, a "
                    "state that is reordered wrongly, or a logits processor that remembers earlier calls."
                )
