"""Texts, token ids and audio, batched for a Hugging Face model so that no example's result depends on its batch."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from yearning.search.hf import decoding
from yearning.search.hf.setup import is_whisper, resolve
from yearning.search.hf.space import ModelSpace, suits_any_rows
from yearning.search.space import Hypothesis, end_tokens
from yearning.search.system import Batch, Reference, System
from yearning.search.tokens import NO_TOKENIZER, as_ids, content, spelled

_ROWS, _FIRST_BATCH = 64, 2  # beams in a batch; inputs in the first, for which `generate` keeps every score
_IGNORED_FIELDS = {"attention_mask", "labels", "decoder_input_ids", "decoder_attention_mask", "token_type_ids"}


class ModelSystem(System):
    """`tokenizer` may be a processor, which then takes raw audio."""

    def __init__(self, model: Any, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self.model, self.options = model, options
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._extractor = getattr(tokenizer, "feature_extractor", None)
        config = options.get("generation_config") or model.generation_config
        self.width = options.get("num_beams") or config.num_beams or 1
        pad, ends = (options.get(name, getattr(config, name)) for name in ("pad_token_id", "eos_token_id"))
        self.pad, self._ends = pad, end_tokens(ends)
        self._forced = options.get("forced_bos_token_id", config.forced_bos_token_id)
        self.markers = {pad}
        if self.tokenizer is not None:
            self.markers |= {self.tokenizer.bos_token_id, *self.tokenizer(text_target="")["input_ids"]}

    def examples(self, inputs: Any) -> list[Tensor]:
        """Each without its padding."""
        name, masks = self.model.main_input_name, None
        if isinstance(inputs, Mapping):
            if name not in inputs or not {*inputs} <= {name, *_IGNORED_FIELDS}:
                raise ValueError(
                    f"The inputs have the fields {list(inputs)}. Give {name!r} and its mask, and no others."
                )
            inputs, masks = inputs[name], inputs.get("attention_mask") if name == "input_ids" else None
        elif isinstance(inputs, Tensor) and name == "input_ids" and self.pad not in (None, *self._ends):
            masks = inputs != self.pad
        examples = [self._example(item) for item in inputs]
        if masks is not None:
            examples = [
                item[torch.as_tensor(mask).bool().to(item.device)] for item, mask in zip(examples, masks, strict=True)
            ]
        for number, item in enumerate(examples):
            if not len(item):
                raise ValueError(
                    f"Input {number} is empty. Give it a token at least, such as the one that starts a text."
                )
            if is_whisper(self.model) and item.shape[-1] > self._most_frames(item):
                raise ValueError(
                    f"Input {number} is longer than Whisper's window, so it is several searches. Cut it up."
                )
        return examples

    def batches(self, inputs: list[Tensor], size: int | None) -> Iterator[tuple[Sequence[int], ModelBatch]]:
        """A prompt is never padded: `min_length`, `max_length` and n-gram bans would count the padding."""
        order = sorted(range(len(inputs)), key=lambda row: inputs[row].shape[::-1])
        can_pad = self.model.config.is_encoder_decoder and not inputs[0].is_floating_point()
        alike = [list(rows) for _, rows in itertools.groupby(order, lambda row: can_pad or inputs[row].shape)]
        first = ModelBatch(self, inputs, alike[0][:1])
        if all(map(suits_any_rows, first.setup.processors)):
            size = size or max(_ROWS // first.setup.beams, 1)
            alike[:1] = alike[0][: min(_FIRST_BATCH, size)], alike[0][min(_FIRST_BATCH, size) :]
        else:
            size = 1
        for rows in alike:
            for part in np.array_split(rows, -(-len(rows) // size)) if rows else ():
                yield part.tolist(), ModelBatch(self, inputs, part.tolist())

    def is_empty(self, reference: Any) -> bool:
        if isinstance(reference, str) and self.tokenizer is None:
            raise ValueError(NO_TOKENIZER)
        markers = {*self._ends, self.pad}
        return super().is_empty(reference) or all(
            not isinstance(token, str) and (token < 0 or token in markers) for token in reference
        )

    def shown(self, tokens: Any) -> Any:
        """Other special tokens, such as labels and sentinels, are part of the answer."""
        ids = content(tokens, self._ends, None)
        ids = ids[ids[:1] == [self._forced] :]
        if self.tokenizer is None:
            return ids
        return self.tokenizer.decode([token for token in ids if token not in self.markers]).strip()

    def outputs(self, inputs: list[Tensor], outputs: Any) -> Any:
        """A causal model's `generate` returns the prompts too, after any padding."""
        outputs = getattr(outputs, "sequences", outputs)
        if self.model.config.is_encoder_decoder or len(outputs) != len(inputs):
            return outputs
        rests = []
        for item, output in zip(inputs, outputs, strict=True):
            prompt, whole = (
                (self.shown_input(item), output) if isinstance(output, str) else (item.tolist(), list(map(int, output)))
            )
            padding = len(list(itertools.takewhile({self.pad, *self._ends}.__contains__, whole)))
            starts = [start for start in range(padding + 1) if whole[start : start + len(prompt)] == prompt]
            if not starts:
                return outputs
            rests.append(whole[starts[0] + len(prompt) :])
        return rests

    def pieces(self, tokens: Any) -> list[str]:
        return super().pieces(tokens if self.tokenizer is None else self.tokenizer.convert_ids_to_tokens(tokens))

    def shown_input(self, item: Any) -> str:
        if self.tokenizer is None or item.is_floating_point():
            return super().shown_input(item)
        return str(self.tokenizer.decode(item, skip_special_tokens=True))

    def model_inputs(self, examples: list[Tensor]) -> dict[str, Tensor]:
        model = self.model
        if not examples[0].is_floating_point():
            ids = pad_sequence(examples, batch_first=True, padding_value=self.pad or 0)
            mask = pad_sequence([torch.ones_like(item) for item in examples], batch_first=True)
            return {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
        if examples[0].ndim == 1 and self._extractor is not None:
            audio, rate = [item.float().cpu().numpy() for item in examples], self._extractor.sampling_rate
            examples = list(self._extractor(audio, sampling_rate=rate, return_tensors="pt")[model.main_input_name])
        return {model.main_input_name: torch.stack(examples).to(model.device, model.dtype)}

    def _example(self, item: Any) -> Tensor:
        if is_whisper(self.model) and not self._is_audio(item):
            found = (
                f"{item.dtype} of shape {tuple(item.shape)}" if hasattr(item, "shape") else f"a {type(item).__name__}"
            )
            raise ValueError(
                f"An input is {found}. Whisper takes its input features, or mono audio as floats at 16 kHz, of shape "
                "(samples,)."
            )
        if isinstance(item, str) and self.tokenizer is None:
            raise ValueError(NO_TOKENIZER)
        example = torch.as_tensor(self.tokenizer(item)["input_ids"] if isinstance(item, str) else item)
        if not example.ndim:
            raise TypeError("`inputs` is one sequence. Give a list of them.")
        if is_whisper(self.model) and example.ndim == 1 and self._extractor is None:
            raise ValueError("Raw audio needs the model's processor. Give it as `tokenizer=`, or give input features.")
        return example

    def _is_audio(self, item: Any) -> bool:
        if isinstance(item, str | Mapping) or not (values := torch.as_tensor(item)).is_floating_point():
            return False
        return values.ndim == 1 or (values.ndim == 2 and len(values) == self.model.config.num_mel_bins)

    def _most_frames(self, item: Tensor) -> int:
        return int(self._extractor.n_samples if item.ndim == 1 else 2 * self.model.config.max_source_positions)  # type: ignore[union-attr]


class ModelBatch(Batch):
    space: ModelSpace

    def __init__(self, system: ModelSystem, inputs: list[Tensor], numbers: list[int]) -> None:
        self._system, options = system, dict(system.options)
        if allowed := options.get("prefix_allowed_tokens_fn"):  # it is told the input's number, not its place here
            options["prefix_allowed_tokens_fn"] = lambda _, ids: allowed(numbers[0], ids)
        if system.pad is None and system._ends:
            options["pad_token_id"] = system._ends[0]  # as `generate` would, with a warning for every batch
        self.setup = resolve(system.model, system.model_inputs([inputs[number] for number in numbers]), options)
        self.space = ModelSpace(system.model, self.setup)
        if self.space.rules.limit < 1:
            raise ValueError(f"Input {numbers[0]} leaves the model no room for an output. Shorten it.")

    def decode(self, *, with_own_scores: bool) -> tuple[list[Hypothesis], list[float] | None]:
        return decoding.decode(self._system.model, self.setup, with_own_scores=with_own_scores)

    def score(self, places: Sequence[int], sequences: Sequence[Any]) -> list[Hypothesis]:
        return self.space.score(places, sequences)

    def reference(self, place: int, given: Any) -> Reference:
        system, rules = self._system, self.space.rules
        forms = [self._own_part(place, ids) for ids in (self._tokenized(given) if isinstance(given, str) else [given])]
        contents = [content(ids, rules.ends, system.pad) for ids in forms]
        is_cut = any(
            not {*ids[len(kept) :]} <= {*rules.ends, system.pad, *system.markers}
            for ids, kept in zip(forms, contents, strict=True)
        )
        whole = [token for token in forms[0] if token != system.pad] if is_cut else None
        shown = given.strip() if isinstance(given, str) else whole or system.shown(contents[0])
        if is_cut:
            return Reference(shown, [], "cut short by an end token inside it")
        return spelled(shown, contents, rules, system.tokenizer and system.tokenizer.unk_token_id)

    def _tokenized(self, text: str) -> list[list[int]]:
        model, tokenizer = self._system.model, self._system.tokenizer
        if model.config.is_encoder_decoder and not is_whisper(model):
            return [tokenizer(text_target=text)["input_ids"]]
        # These models put a space before a word, which people leave out of a reference.
        return [tokenizer(form, add_special_tokens=False)["input_ids"] for form in (text, f" {text.lstrip()}")]

    def _own_part(self, place: int, ids: Sequence[int]) -> list[int]:
        """Without the decoder's own prefix, which a reference may or may not have; and with a forced first token."""
        config, ids = self.setup.config, [token for token in as_ids(ids) if token >= 0]
        prompt = self.space.prompts[place].tolist() if self._system.model.config.is_encoder_decoder else []
        if is_whisper(self._system.model):
            tables = (getattr(config, name, None) or {} for name in ("lang_to_id", "task_to_id"))
            prefix = {config.decoder_start_token_id, getattr(config, "no_timestamps_token_id", None)}
            prefix |= {token for table in tables for token in table.values()}
            ids = list(itertools.dropwhile(prefix.__contains__, ids))
        elif ids[: len(prompt)] == prompt:
            ids = ids[len(prompt) :]
        forced = config.forced_bos_token_id
        return [forced, *ids] if len(prompt) == 1 and forced is not None and ids[:1] != [forced] else ids
