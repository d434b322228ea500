"""Batched beam search. It takes the decisions of transformers' `generate`, but drops inputs as they finish."""

import math
from typing import Literal

import torch
from torch import Tensor

from yearning.search.space import BANNED, Hypothesis, NotFiniteError, Rules, Space

EarlyStopping = bool | Literal["never"]


def search(space: Space, beams: int, early_stopping: EarlyStopping) -> list[Hypothesis]:
    """The best hypothesis for each input."""
    rules, tokens, device = space.rules, space.prompts, space.prompts.device
    inputs, start = list(range(len(tokens))), tokens.shape[1]
    finished: list[list[Hypothesis]] = [[] for _ in inputs]
    state = space.start(torch.arange(len(inputs), device=device))
    totals, history = torch.zeros(len(inputs), 1, device=device), torch.zeros(len(inputs), 0, device=device)
    ends = torch.tensor(rules.ends, dtype=torch.int64, device=device)

    for length in range(1, rules.limit + 1):
        scores, state = space.step(tokens, state)
        # Enough candidates that `beams` go on even if every beam could end.
        totals, parents, words = _best(scores, totals, max(2, 1 + len(ends)) * beams)
        values = scores[parents, words]
        has_ended = torch.isin(words, ends) | (length == rules.limit)
        is_done = has_ended[:, :beams] & (totals[:, :beams] > BANNED)
        if len(places := is_done.nonzero()):
            at = places[:, 0], places[:, 1]
            sequences = torch.cat([tokens[parents[at], start:], words[at][:, None]], 1).tolist()
            token_scores = torch.cat([history[parents[at]], values[at][:, None]], 1).tolist()
            for place, sequence, each in zip(at[0].tolist(), sequences, token_scores, strict=True):
                kept = finished[inputs[place]]
                kept[:] = sorted([*kept, rules.hypothesis(sequence, each)], key=lambda item: -item.score)[:beams]

        totals, order = totals.masked_fill(has_ended, -math.inf).sort(descending=True, stable=True)
        going = [
            place
            for place, best in enumerate(totals[:, 0].tolist())
            if best > BANNED and _may_improve(best, length, finished[inputs[place]], beams, rules, early_stopping)
        ]
        if not going:
            break
        totals, order = totals[going, :beams], order[going, :beams]
        parents, words, values = (part[going].gather(1, order).flatten() for part in (parents, words, values))
        state = space.select(state, parents, same_inputs=len(going) == len(inputs) and len(parents) == len(tokens))
        tokens, history = (
            torch.cat([old[parents], new[:, None]], 1) for old, new in ((tokens, words), (history, values))
        )
        inputs = [inputs[place] for place in going]

    if not all(finished):
        raise ValueError("The search found no sequence: at some step every token is ruled out.")
    return [kept[0] for kept in finished]


def _best(scores: Tensor, totals: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each input, the totals, parent rows and tokens of its best continuations: all (inputs, count)."""
    inputs, width = totals.shape
    values, words = scores.topk(min(count, scores.shape[1]))
    if values.isnan().any():  # NaN ranks first
        raise NotFiniteError
    candidates = (values + totals.reshape(-1, 1)).view(inputs, -1)
    totals, places = candidates.topk(min(count, candidates.shape[1]))
    parents = places // words.shape[1] + width * torch.arange(inputs, device=scores.device)[:, None]
    return totals, parents, words.view(inputs, -1).gather(1, places)


def _may_improve(
    best_total: float, length: int, finished: list[Hypothesis], beams: int, rules: Rules, early_stopping: EarlyStopping
) -> bool:
    if len(finished) < beams:
        return True
    hoped_length = rules.limit if early_stopping == "never" and rules.length_penalty > 0 else length
    return early_stopping is not True and rules.score(best_total, hoped_length) > finished[-1].score
