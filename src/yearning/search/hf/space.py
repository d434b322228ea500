"""A Hugging Face model's sequences, under the objective that its `generate` maximises.

score = sum(processors(prefix, log_softmax(logits))[token]) / length ** length_penalty for beam search. Greedy search
applies the processors before the softmax.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from yearning.analysis.arguments import parameters_of
from yearning.search.hf.setup import Setup, cache_name
from yearning.search.space import BANNED, Hypothesis, Space

_MOST_LOGITS = {"cpu": 2**23, "other": 2**26}  # at once
_MOST_CACHE_BYTES = 2**29
# These treat every row alike, whichever input it is for and however many rows there are.
_FOR_ANY_ROWS = {
    *("MinLength", "MinNewTokensLength", "RepetitionPenalty", "NoRepeatNGram", "NoBadWords", "SequenceBias"),
    *("ForcedBOSToken", "ForcedEOSToken", "SuppressTokens", "SuppressTokensAtBegin", "InfNanRemove"),
    *("ExponentialDecayLengthPenalty", "LogitNormalization"),
}


def name_of(processor: Any) -> str:
    return str(getattr(processor, "__name__", type(processor).__name__))


def suits_any_rows(processor: Any) -> bool:
    is_stock = type(processor).__module__.startswith("transformers.")
    return is_stock and name_of(processor).removesuffix("LogitsProcessor") in _FOR_ANY_ROWS


def _may_reward(processor: Any) -> bool:
    if name_of(processor) == "SequenceBiasLogitsProcessor":
        return any(bias > 0 for bias in processor.sequence_bias.values())
    is_known = suits_any_rows(processor) or name_of(processor).startswith(("Encoder", "PrefixConstrained"))
    return not is_known or name_of(processor).startswith("ExponentialDecay")


@dataclass
class _State:
    encoded: Tensor | None
    mask: Tensor | None
    cache: Any = None
    is_one_input: bool = False
    seen: int = 0  # tokens that are in the cache


class ModelSpace(Space):
    def __init__(self, model: Any, setup: Setup) -> None:
        self._model, self._setup, beams = model, setup, setup.beams
        self.prompts, self.rules = setup.prompts[::beams], setup.rules(model)
        self._cache_name = cache_name(model)
        self._can_skip_logits = "logits_to_keep" in parameters_of(model.forward)
        encoded, mask = setup.arguments.get("encoder_outputs"), setup.arguments.get("attention_mask")
        self._encoded = None if encoded is None else encoded[0][::beams]
        self._mask = None if encoded is None or mask is None else mask[::beams]
        self.is_half_precision = model.dtype.itemsize < 4 or torch.is_autocast_enabled(self.prompts.device.type)
        if beams > 1 and not setup.config.renormalize_logits:  # otherwise a softmax comes last
            self.reward = next(map(name_of, filter(_may_reward, setup.processors)), None)

    def start(self, inputs: Tensor) -> _State:
        encoded, mask = (None if part is None else part[inputs] for part in (self._encoded, self._mask))
        return _State(encoded, mask, is_one_input=len(inputs) == 1)

    def step(self, tokens: Tensor, state: _State) -> tuple[Tensor, _State]:
        return self._processed(tokens, self._logits(tokens, state, 1)[:, 0]), state

    def select(self, state: _State, rows: Tensor, *, same_inputs: bool = False) -> _State:
        def select(part: Tensor) -> Tensor:
            return part[:1].expand(len(rows), *part.shape[1:]) if state.is_one_input else part[rows]

        getattr(state.cache, "self_attention_cache", state.cache).reorder_cache(rows)
        if state.encoded is not None and not same_inputs:
            state.encoded, state.mask = select(state.encoded), None if state.mask is None else select(state.mask)
            for layer in state.cache.cross_attention_cache.layers:
                if layer.keys is not None:
                    layer.keys, layer.values = select(layer.keys), select(layer.values)
        return state

    def most_rows(self, state: _State) -> int:
        """An input's cross-attention is shared by its rows, but a layer may copy its own part."""
        own = getattr(state.cache, "self_attention_cache", state.cache).layers
        layers = [*own, *([] if state.encoded is None else state.cache.cross_attention_cache.layers[:1])]
        held = sum(2 * layer.keys[0].nbytes for layer in layers if getattr(layer, "keys", None) is not None)
        return max(int(_MOST_CACHE_BYTES // (held + 1)), 1)

    def score(self, inputs: Sequence[int], sequences: Sequence[list[int]]) -> list[Hypothesis]:
        """Many positions in one pass. Sequences of like lengths go together, so that little is spent on padding."""
        scored: dict[int, Hypothesis] = {}
        for group in self._groups([len(sequence) for sequence in sequences]):
            results = self._score_together([inputs[row] for row in group], [sequences[row] for row in group])
            scored |= zip(group, results, strict=True)
        return [scored[row] for row in range(len(sequences))]

    @property
    def _most_positions(self) -> int:
        vocabulary = int(self._model.config.get_text_config(decoder=True).vocab_size)
        return max(_MOST_LOGITS["cpu" if self.prompts.is_cpu else "other"] // vocabulary, 1)

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        while order:
            count = max(self._most_positions // (lengths[order[0]] + self.prompts.shape[1] - 1), 1)
            yield order[:count]
            order = order[count:]

    def _score_together(self, inputs: list[int], sequences: list[list[int]]) -> list[Hypothesis]:
        device, start = self.prompts.device, self.prompts.shape[1]
        wanted = pad_sequence(list(map(torch.tensor, sequences)), batch_first=True).to(device)
        if wanted.max() >= (vocabulary := self._model.config.get_text_config(decoder=True).vocab_size):
            self.picked(torch.empty(vocabulary), wanted)
        rows = torch.tensor(inputs, device=device)
        tokens, state = torch.cat([self.prompts[rows], wanted], 1), self.start(rows)
        picks, values, banned_by = [], [], dict[int, str]()
        stride = max(self._most_positions // len(rows), 1)
        for first in range(0, wanted.shape[1], stride):
            count = min(stride, wanted.shape[1] - first)
            scores = self._logits(tokens[:, : start + first + count - 1], state, count)
            if not self._setup.processors:
                scores = scores.log_softmax(-1)
            for offset in range(count if self._setup.processors else 0):
                position = first + offset
                watched = wanted[:, position], banned_by, [position < len(sequence) for sequence in sequences]
                scores[:, offset] = self._processed(tokens[:, : start + position], scores[:, offset], watched)
            pick, value = self.picked(scores, wanted[:, first : first + count])
            picks.append(pick)
            values.append(value)
        each = zip(sequences, torch.cat(picks, 1).tolist(), torch.cat(values, 1).tolist(), strict=True)
        return [
            self.rules.hypothesis(ids[: len(sequence)], scores[: len(sequence)], banned_by.get(row))
            for row, (sequence, ids, scores) in enumerate(each)
        ]

    def _logits(self, tokens: Tensor, state: _State, count: int) -> Tensor:
        """For the last `count` positions. It feeds the model the tokens that the cache lacks."""
        new, arguments = tokens[:, state.seen :], {self._cache_name: state.cache, "use_cache": True}
        if state.encoded is None:
            arguments |= {"input_ids": new} | ({"logits_to_keep": count} if self._can_skip_logits else {})
        else:
            encoded = BaseModelOutput(last_hidden_state=state.encoded)
            arguments |= {"decoder_input_ids": new, "encoder_outputs": encoded}
            arguments |= {} if state.mask is None else {"attention_mask": state.mask}
        output = self._model(**arguments, return_dict=True)
        state.cache, state.seen = output[self._cache_name], tokens.shape[1]
        logits: Tensor = output.logits[:, -count:].float()
        return logits

    def _processed(
        self, tokens: Tensor, logits: Tensor, watched: tuple[Tensor, dict[int, str], list[bool]] | None = None
    ) -> Tensor:
        """`watched`: a token for each row, where to note which processor rules it out, and whether the row counts."""
        beams = self._setup.beams
        scores = logits.log_softmax(-1) if beams > 1 else logits
        for processor in self._setup.processors:
            if suits_any_rows(processor):
                scores = processor(tokens, scores)
            else:  # it was made for one input's beams, and may count on that
                pairs = zip(tokens, scores, strict=True)
                scores = torch.stack([processor(row.repeat(beams, 1), part.repeat(beams, 1))[0] for row, part in pairs])
            if watched:
                for row in (self.picked(scores, watched[0])[1] <= BANNED).nonzero()[:, 0].tolist():
                    if watched[2][row]:
                        watched[1].setdefault(row, name_of(processor))
        return scores if beams > 1 else scores.log_softmax(-1)
