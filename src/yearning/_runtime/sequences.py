"""Finding a module's decoder, and the inputs and references in its batches."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from yearning.search.function import can_generate

Examples = Callable[[Any], tuple[Any, Any]]

_METHOD = "search_model"


def decoder_of(module: nn.Module, given: Any) -> Any:
    """`given`: a function of the module, the name of an attribute, or None."""
    if isinstance(given, str):
        return module.get_submodule(given)
    if isinstance(given, nn.Module) or (given is not None and not callable(given)):
        raise TypeError("`model` must be a function of the module, as in `model=lambda module: module.t5`, or a name.")
    if given is not None or hasattr(module, _METHOD):
        return given(module) if given else getattr(module, _METHOD)()
    able = {name: part for name, part in module.named_modules() if can_generate(part)}
    outermost = [name for name in able if not any(name.startswith(f"{other}.") for other in able)]
    if len(outermost) != 1:
        found = f"several models that can `generate` ({', '.join(outermost)})" if outermost else "no Hugging Face model"
        raise ValueError(
            f"The module has {found}. Give `model=`, or give the module a `{_METHOD}()` method, returning a Hugging "
            "Face model, a `yearning.search.Stepwise` or a `yearning.search.Custom`."
        )
    return able[outermost[0]]


def examples_in(batch: Any, decoder: Any, given: Examples | None) -> tuple[Any, Any]:
    """(inputs, references)."""
    if given is not None:
        batch = given(batch)
    elif isinstance(batch, Mapping) and "labels" in batch:
        if can_generate(decoder) and not decoder.config.is_encoder_decoder:
            return _prompts_and_answers(batch)
        return {name: part for name, part in batch.items() if name != "labels"}, batch["labels"]
    if not (isinstance(batch, list | tuple) and len(batch) == 2):
        raise ValueError(
            "A batch must be a pair (inputs, references), or a dict with `labels`. For another, give "
            "`pairs=lambda batch: (inputs, references)`."
        )
    return batch[0], batch[1]


def _prompts_and_answers(batch: Mapping[str, Any]) -> tuple[Any, Any]:
    """A causal model's prompt is all that comes before its last run of labels, earlier turns included."""
    ids, labels = batch["input_ids"], batch["labels"]
    is_label = labels >= 0
    runs = (is_label.int().diff(prepend=torch.zeros_like(labels[:, :1])) == 1).cumsum(1)
    is_earlier = runs < runs[:, -1:].clamp(min=1)
    is_prompt = is_earlier & batch.get("attention_mask", torch.ones_like(ids)).bool()
    if not is_prompt.any(1).all():
        raise ValueError(
            "The labels cover a whole text, so it has no prompt. Set the prompt's labels to -100, or give "
            "`pairs=lambda batch: (prompts, references)`."
        )
    return {"input_ids": ids, "attention_mask": is_prompt}, labels.masked_fill(is_earlier, -100)
