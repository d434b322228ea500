"""Branch and bound: is there any sequence that scores higher than the decoder's output?

No token scores above 0, so a prefix's total only falls, and the prefix can be dropped once not even the kindest length
would lift it above the best sequence so far. Prefixes of one length are expanded together. When the budget can't cover
them all, the proof is given up, and the rest of the budget is spent as a wide beam.
"""

import math

import torch

from yearning.analysis.verification.case import Exact
from yearning.search.space import Hypothesis, NotFiniteError, Space

_MOST_OF_THE_BUDGET = 0.75  # that one length may take


def search(space: Space, place: int, output: Hypothesis, margin: float, budget: int) -> tuple[Exact, Hypothesis | None]:
    """For the input in this `place`. A sequence is better if it scores more than `margin` above `output`."""
    rules, device = space.rules, space.prompts.device
    tokens, state = space.prompts[[place]], space.start(torch.tensor([place], device=device))
    history, start = torch.zeros(1, 0, dtype=torch.float64, device=device), tokens.shape[1]
    best, to_beat, is_complete = None, output.score + margin, True

    for length in range(1, rules.limit + 1):
        scores, state = space.step(tokens, state)
        budget -= len(tokens)
        if (highest := scores.max()).isnan():
            raise NotFiniteError
        if highest > 1e-6:
            raise ValueError("Exact search needs token scores that are never above 0. Leave out `exact=`, or the bias.")
        totals = scores + history.sum(1, keepdim=True).float()

        ends = torch.arange(scores.shape[1]) if length == rules.limit else torch.tensor(rules.ends, dtype=torch.int64)
        if len(ends):
            row, column = divmod(int(totals[:, ends].argmax()), len(ends))
            word = int(ends[column])
            ended = rules.hypothesis(
                [*tokens[row, start:].tolist(), word], [*history[row].tolist(), float(scores[row, word])]
            )
            if ended.score > to_beat:
                best, to_beat = ended, ended.score
        totals[:, ends] = -math.inf

        kindest = rules.limit if rules.length_penalty > 0 else length + 1
        count = int((totals > to_beat * kindest**rules.length_penalty).sum())
        if not is_complete or count > max(_MOST_OF_THE_BUDGET * budget, min(budget, 1)):
            room = budget // max(len(output.tokens) - length, 0) if len(output.tokens) > length + 3 else -(-budget // 3)
            is_complete, count = False, min(count, max(room, min(budget, 1)))
        if count > (fitting := space.most_rows(state)):
            is_complete, count = False, fitting
        if not count:
            break
        places = totals.flatten().topk(count).indices
        parents, words = places // scores.shape[1], places % scores.shape[1]
        tokens = torch.cat([tokens[parents], words[:, None]], 1)
        history = torch.cat([history[parents], scores[parents, words][:, None].double()], 1)
        state = space.select(state, parents)
    return "better_found" if best else "optimal" if is_complete else "out_of_budget", best
