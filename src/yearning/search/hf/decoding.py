"""Running the search of `generate` itself, and noting the score of each token that it chooses."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from yearning.search.hf.setup import Setup, cache_name
from yearning.search.space import Hypothesis, NotFiniteError, Rules

Prefix = tuple[int, ...]  # an input's place in the batch, then the tokens generated for it


def decode(model: Any, setup: Setup, *, with_own_scores: bool) -> tuple[list[Hypothesis], list[float] | None]:
    """`setup` is used up. Asking for its own scores makes `generate` keep every step's, for the whole vocabulary."""
    config, rules, start = copy.copy(setup.config), setup.rules(model), setup.prompts.shape[1]
    config.return_dict_in_generate = config.output_scores = with_own_scores
    cache = setup.arguments.get(cache_name(model))
    if hasattr(cache, "cross_attention_cache"):
        # The beams of an input share these keys and values, so copying them at every step changes nothing.
        cache.cross_attention_cache.reorder_cache = lambda rows: None  # type: ignore[union-attr]
    notes = _Notes(rules, setup.beams, start)
    search = type(model)._beam_search if setup.beams > 1 else type(model)._sample
    processors = LogitsProcessorList([*setup.processors, notes])
    result = search(model, setup.prompts, processors, setup.criteria, config, **setup.arguments)
    setup.arguments.clear()

    outputs = []
    for place, row in enumerate((result.sequences if with_own_scores else result)[:, start:].tolist()):
        tokens = row[: next((at + 1 for at, token in enumerate(row) if token in rules.ends), len(row))]
        output = rules.hypothesis(tokens, notes.scores_of(place, tokens))
        is_forced = len(tokens) == rules.limit and config.forced_eos_token_id is not None
        outputs.append(output._replace(is_truncated=output.is_truncated or is_forced))
    if not with_own_scores:
        return outputs, None
    if setup.beams > 1:
        return outputs, result.sequences_scores.tolist()
    each = model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
    return outputs, [float(row[: len(output.tokens)].sum()) for row, output in zip(each, outputs, strict=True)]


class _Notes:
    """The last of the processors. It changes nothing, and keeps only the scores of tokens that were chosen."""

    def __init__(self, rules: Rules, beams: int, start: int) -> None:
        self._rules, self._beams, self._start = rules, beams, start
        self._histories: dict[Prefix, tuple[float, ...]] = {}  # of the beams that are running
        self._endings: dict[Prefix, tuple[float, ...]] = {}
        self._rows: dict[Prefix, int] = {}
        self._last = torch.empty(0)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        prefixes = [(row // self._beams, *tokens) for row, tokens in enumerate(input_ids[:, self._start :].tolist())]
        if self._rows:
            # Greedy search goes on padding a finished row, with an id that may be past the vocabulary.
            words = input_ids[:, -1].clamp(max=scores.shape[1] - 1)
            chosen = self._last[[self._rows[prefix[:-1]] for prefix in prefixes], words].tolist()
            pairs = zip(prefixes, chosen, strict=True)
            self._histories = {prefix: (*self._histories[prefix[:-1]], score) for prefix, score in pairs}
        else:
            self._histories = dict.fromkeys(prefixes, ())
            if scores.isnan().any():
                raise NotFiniteError
        self._rows = {prefix: row for row, prefix in enumerate(prefixes)}
        self._last = scores if self._beams > 1 else scores.log_softmax(-1)
        for end in self._rules.ends:
            for prefix, score in zip(prefixes, self._last[:, end].tolist(), strict=True):
                self._endings[(*prefix, end)] = (*self._histories[prefix], score)
        return scores

    def scores_of(self, place: int, tokens: list[int]) -> list[float]:
        prefix = (place, *tokens)
        if prefix in self._endings:
            return list(self._endings[prefix])
        if prefix[:-1] not in self._rows:
            raise ValueError(
                "The search found no sequence: at some step every token is ruled out, or its score is NaN."
            )
        return [*self._histories[prefix[:-1]], float(self._last[self._rows[prefix[:-1]], tokens[-1]])]
