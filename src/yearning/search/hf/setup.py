"""What a call of `generate` comes to: its prompt, its processors and its settings, as it resolves them itself."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from yearning.analysis.arguments import parameters_of
from yearning.search.space import Rules, end_tokens

_NOT_A_SEARCH = {
    "do_sample": "Sampling maximises nothing, so there is no search to verify. Give `do_sample=False`.",
    "guidance_scale": "Guidance keeps state from step to step, so a reference can't be scored under it.",
    "stop_strings": "References must end as outputs do. Give the stopping tokens as `eos_token_id=[...]` instead.",
    "stopping_criteria": "References must end as outputs do. Give the stopping tokens as `eos_token_id=[...]` instead.",
    "max_time": "It would make the outputs depend on the clock. Give `max_new_tokens`.",
    "return_timestamps": "References have no timestamps to score. Give `return_timestamps=False`.",
    "token_healing": "It rewrites the prompt, which the references continue.",
    "assistant_model": "It only speeds greedy search up. Leave it out.",
    "custom_generate": "Give your own decoder and its objective as `search.Custom`.",
}
_WITHOUT_EXTRAS = dict.fromkeys(("return_dict_in_generate", "output_scores", "output_logits"), False)


class Setup(NamedTuple):
    """The prompts, and the tensors in `arguments`, have a row for each beam."""

    prompts: Tensor
    processors: Any
    criteria: Any
    config: Any
    arguments: dict[str, Any]

    @property
    def beams(self) -> int:
        return int(self.config.num_beams)

    def rules(self, model: Any) -> Rules:
        """Greedy search has no length penalty, whatever the config says."""
        config, ends = self.config, end_tokens(self.config.eos_token_id)
        positions = None if model.config.is_encoder_decoder else getattr(model.config, "max_position_embeddings", None)
        limit = min(config.max_length, (positions or config.max_length) + 1) - self.prompts.shape[1]
        return Rules(ends, limit, config.length_penalty if self.beams > 1 else 0.0)


class _Resolved(BaseException):
    """Leaves `generate` just before its search."""


def resolve(model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Setup:
    """Runs the encoder, if there is one."""

    def leave(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **kwargs: Any,
    ) -> NoReturn:
        kwargs.pop("kwargs", None)
        raise _Resolved(Setup(input_ids, logits_processor, stopping_criteria, copy.copy(generation_config), kwargs))

    _refuse(options)
    if any(torch.as_tensor(options.get("temperature") or 0).view(-1) > 0) and is_whisper(model):
        raise ValueError(
            f"`generate` has a temperature above 0, at which Whisper samples. {_NOT_A_SEARCH['do_sample']}"
        )
    try:
        model.generate(**inputs, **{**options, "num_return_sequences": 1}, custom_generate=leave)
    except _Resolved as resolved:
        setup: Setup = resolved.args[0]
    else:
        raise TypeError(f"{type(model).__name__} generates in a way of its own. Give it as `search.Custom`.")
    config = setup.config
    _refuse({name: getattr(config, name, None) for name in _NOT_A_SEARCH})
    if (mode := config.get_generation_mode().value) not in ("greedy_search", "beam_search"):
        raise ValueError(f"`generate` asks for {mode}. Only greedy and beam search can be verified.")
    vars(config).update(_WITHOUT_EXTRAS, max_length=setup.prompts.shape[1] + setup.rules(model).limit)
    return setup


def is_whisper(model: Any) -> bool:
    return bool(model.config.model_type == "whisper")


def cache_name(model: Any) -> str:
    return "cache" if "cache" in parameters_of(model.forward) else "past_key_values"


def _refuse(options: Mapping[str, Any]) -> None:
    for name, reason in _NOT_A_SEARCH.items():
        if options.get(name) and not (name == "guidance_scale" and options[name] == 1):
            raise ValueError(f"`generate`, or the model's generation config, has `{name}`. {reason}")
