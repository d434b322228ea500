"""How the user wants examples and their classes shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from yearning._runtime.data import place
from yearning._runtime.data.split import Split
from yearning._runtime.isolation import undisturbed
from yearning._runtime.kinds import tokenizer_of
from yearning._runtime.reviewing.examples import Inputs, check_of, examples_at
from yearning._runtime.runtime import Runtime
from yearning.analysis.arguments import check_count
from yearning.analysis.review.naming import Names
from yearning.analysis.tasks import Task
from yearning.report.gallery.exhibits import Curator, Exhibit, as_line

_MOST_TAGS = 256  # a model with more classes for each token predicts the tokenizer's own


@dataclass(frozen=True)
class Display:
    render: Callable[[Any], Any] | None
    field: Any
    class_names: Sequence[str] | None
    feature_names: Sequence[str] | None
    sample_rate: int | None
    tokenizer: Any

    def __post_init__(self) -> None:
        if not (self.render is None or callable(self.render)):
            raise TypeError("`render` must be a function from an example to what is shown.")
        check_count(1 if self.sample_rate is None else self.sample_rate, "sample_rate")
        Names.of(self.class_names)

    @property
    def inputs(self) -> Inputs:
        names = None if self.feature_names is None else list(map(str, self.feature_names))
        return Inputs(self.field, names, is_audio=self.sample_rate is not None)

    def names(self, runtime: Runtime, split: Split, task: Task) -> Names:
        names = Names.of(self.class_names, split.dataset) if task.is_rate else Names()
        is_text = task.name == "tokens" and not names.classes and (task.classes or 0) > _MOST_TAGS
        return replace(names, decode=self._decoder(runtime)) if is_text else names

    def exhibits(self, runtime: Runtime, examples: list[Any], *, is_strict: bool = False) -> list[list[Exhibit]]:
        render = self.render
        if render is None and self.field is not None:
            render = partial(place.read, path=place.path_in(None, self.field), option="field")
        with undisturbed():
            curator = Curator(render, self.sample_rate, self.inputs.names, self._decoder(runtime))
            return curator.exhibits(examples, is_strict=is_strict)

    def with_facts(self, runtime: Runtime, examples: list[Any]) -> tuple[list[list[Exhibit]], list[dict[str, str]]]:
        """Each example for the page, and for the sheet."""
        checks = list(map(check_of, examples))  # before `render`, which may change them
        exhibits = self.exhibits(runtime, examples)
        return exhibits, [
            {"input": as_line(shown), "check": check} for shown, check in zip(exhibits, checks, strict=True)
        ]

    def rehearse(self, runtime: Runtime, split: Split, task: Task) -> None:
        """Raise now for what would spoil the gallery after the fit."""
        classes = task.class_count
        if self.class_names is not None and classes and len(self.class_names) != classes:
            raise ValueError(f"`class_names` has {len(self.class_names)} names, but the model has {classes} classes.")
        runtime.ranks.gather(lambda: self.inputs.check(split))
        if self.render is not None or self.field is not None:
            examples = examples_at(split, np.zeros(1, int), runtime.ranks)
            try:
                runtime.ranks.from_first(lambda: len(self.exhibits(runtime, examples, is_strict=True)))
            except Exception as error:
                error.add_note("`render` and `field` get one example, as the dataset gives it; not a batch.")
                raise

    def _decoder(self, runtime: Runtime) -> Callable[[list[int]], str] | None:
        tokenizer = tokenizer_of(runtime.trainer) if self.tokenizer is None else self.tokenizer
        decode: Callable[..., str] | None = getattr(tokenizer, "decode", None)
        return partial(decode, skip_special_tokens=True) if decode and hasattr(tokenizer, "all_special_ids") else decode
