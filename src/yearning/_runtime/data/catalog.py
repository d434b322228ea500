"""The splits of one Trainer, each built once and shared by its callbacks."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader

from yearning._runtime.data.fetcher import dataset_of
from yearning._runtime.data.indexed import IndexedSplit, Strata
from yearning._runtime.data.loaders import Loaders, by_name
from yearning._runtime.data.origins import Indices
from yearning._runtime.data.recipe import Recipe, is_in_dataset_order, is_indexed, population
from yearning._runtime.data.split import CACHE_BYTES, Role, Split
from yearning._runtime.data.streamed import StreamedSplit
from yearning._runtime.lightning_private import Loop
from yearning._runtime.ranks import Ranks


class Catalog:
    """`given` is always what the user gave the callback for that split, or None for the Trainer's own."""

    def __init__(self, loaders: Loaders, ranks: Ranks, *, most_batches: int) -> None:
        self.loaders = loaders
        self.ranks = ranks
        self._most_batches = most_batches  # of `fast_dev_run`; 0 for no limit
        self._splits: dict[Hashable, Split] = {}
        self._checked: set[Hashable] = set()
        self._given_dev: Any = None

    def recheck(self) -> None:
        """Have each split checked for changes when it is next asked for."""
        self._checked.clear()

    def clear(self) -> None:
        for split in self._splits.values():
            split.drop_cache()
        self._splits.clear()

    @property
    def is_trial_run(self) -> bool:
        return bool(self._most_batches)

    def train(self, given: Any, sample: int | None, strata: Strata | None = None) -> Split:
        """With `strata`, the sample has about as many examples of each."""
        if given is not None:
            return self._split("train", given, "train", sample, is_given=True, strata=strata)
        loaders = self.loaders.of("train")
        if len(loaders) != 1:
            found = f"{len(loaders)} training loaders" if loaders else "no training data"
            raise ValueError(f"The Trainer has {found}. Give the examples that the model trains on as `train=`.")
        return self._split("train", next(iter(loaders.values())), "train", sample, is_given=False, strata=strata)

    def train_dev(self, given: Any) -> Split | None:
        source = self.loaders.train_dev() if given is None else given
        return None if source is None else self._split("train_dev", source, "train", is_given=True)

    def held_out(self, given: Any, sample: int | None) -> Split:
        """Examples that are not trained on: those given, or else train-dev's, or else dev's."""
        source, name = (self.loaders.train_dev(), "train_dev") if given is None else (given, "held_out")
        if source is not None:
            return self._split(name, source, self.loaders.dev_loop, sample, is_given=True)
        if not self.loaders.of(self.loaders.dev_loop):
            raise ValueError("There are no held-out examples. Give the Trainer validation data, or give `held_out=`.")
        return self.sample_of_dev(None, sample)

    def sample_of_dev(self, given: Any, sample: int | None) -> Split:
        """Of the first dev set."""
        source = next(iter(self._dev_sources(given).values()))
        return self._split("dev", source, self.loaders.dev_loop, sample, is_given=given is not None)

    def dev(self, given: Any) -> dict[str, Split]:
        loop, sources = self.loaders.dev_loop, self._dev_sources(given)
        return {key: self._split(str(key), data, loop, is_given=given is not None) for key, data in sources.items()}

    def test(self, *, most: int) -> list[Split]:
        sources = list(self.loaders.of("test").items()) if self.loaders.stage == "test" else []
        return [self._split(str(key), data, "test", is_given=False) for key, data in sources[:most]]

    def trained_on(self) -> list[tuple[Any, Indices]]:
        """The Trainer's own training datasets, and what it draws from each. A stream's can't be told."""
        loaders = [loader for loader in self.loaders.of("train").values() if isinstance(loader, DataLoader)]
        limit = self.loaders.train_batch_limit
        return [(loader.dataset, population(loader, self.ranks, limit)) for loader in filter(is_indexed, loaders)]

    def validation_index(self, split: Split) -> int | None:
        """Which of the Trainer's validation loaders the split is, if any."""
        loaders = self.loaders.of(self.loaders.dev_loop).values()
        return next((index for index, loader in enumerate(loaders) if loader is split.source), None)

    def _dev_sources(self, given: Any) -> dict[str, Any]:
        sources = self.loaders.of(self.loaders.dev_loop) if given is None else by_name(given, "dev")
        if not sources:
            raise ValueError("There is no dev set. Give the Trainer validation data, or the callback `dev=`.")
        if given is not None and self._given_dev is None:
            self._given_dev = next(iter(sources.values()))
        return sources

    def _model_dev(self) -> Any:
        """The dataset whose transform shows how training examples look without augmentation."""
        return dataset_of(next(iter(self.loaders.of(self.loaders.dev_loop).values()), self._given_dev))

    def _split(
        self,
        name: str,
        source: Any,
        loop: Loop,
        sample: int | None = None,
        *,
        is_given: bool,
        strata: Strata | None = None,
    ) -> Split:
        key = (name, loop, id(source) if is_given else None, sample, strata is not None, self._model_dev() is None)
        split = self._splits.get(key)
        is_current = split is not None and split.source is source
        if split is not None and is_current and key not in self._checked:
            is_current = not any(self.ranks.gather(split.has_changed))
        if not is_current:
            if split is not None:
                self._splits.pop(key).drop_cache()
            try:
                self._splits[key] = self._build(name, source, loop, sample, is_given, strata)
            except (RuntimeError, LookupError, AttributeError) as error:
                raise ValueError(
                    f"The {name} split can't be read and batched: {error!r}. Give a dataset of examples, which is "
                    "batched as the Trainer's is, or a DataLoader with the collate function that they need."
                ) from error
        self._checked.add(key)
        self._splits[key].is_given = is_given
        return self._splits[key]

    def _build(
        self, name: str, source: Any, loop: Loop, sample: int | None, is_given: bool, strata: Strata | None
    ) -> Split:
        if isinstance(source, str | bytes | Mapping) or not (is_indexed(source) or hasattr(source, "__iter__")):
            raise TypeError(f"`{name}` must be a dataset or a DataLoader, not a {type(source).__name__}.")
        role: Role = "train" if loop == "train" else "test" if loop == "test" else "dev"
        recipe = self._recipe(source, loop)
        if role == "train" and not all(map(is_in_dataset_order, self.loaders.of("train").values())):
            recipe = replace(recipe, shuffle=True)
        if self._most_batches:
            sample = self._most_batches * recipe.batch_size
        cache_bytes = CACHE_BYTES - sum(split.cached_bytes for split in self._splits.values())
        common: dict[str, Any] = {"recipe": recipe, "sample": sample, "cache_bytes": cache_bytes}
        # To the Trainer any iterable is a loader: a list that it was given holds batches, not examples.
        if not is_indexed(source) or not (is_given or isinstance(source, DataLoader)):
            limit = self._most_batches or (None if is_given else self.loaders.stream_limit(loop))
            return StreamedSplit(name, role, source, self.ranks, batch_limit=limit, is_given=is_given, **common)
        # A limit on training says what is trained on. One on dev is ignored: a sorted prefix would mislead.
        limit = self.loaders.train_batch_limit if loop == "train" and not is_given else None
        drawn = population(source, self.ranks, limit) if isinstance(source, DataLoader) else range(len(source))
        dev = self._model_dev() if role == "train" else None
        return IndexedSplit(name, role, source, self.ranks, population=drawn, strata=strata, dev=dev, **common)

    def _recipe(self, source: Any, loop: Loop) -> Recipe:
        """A loader's own way of batching; for a bare dataset, that of the Trainer's loader for such data."""
        train, dev = (next(iter(self.loaders.of(name).values()), None) for name in ("train", self.loaders.dev_loop))
        candidates = (source, train, dev) if loop == "train" else (source, dev, train)
        model = next((item for item in candidates if isinstance(item, DataLoader)), None)
        recipe = Recipe.of(model)
        if model is not train or not isinstance(dev, DataLoader):
            return recipe
        # Validation shows how large a batch fits without gradients, and whether it must be full.
        validation = Recipe.of(dev)
        if recipe.batch_size == 1 or validation.collate is not recipe.collate:
            return recipe
        size = validation.batch_size if validation.full_batches else max(recipe.batch_size, validation.batch_size)
        return replace(recipe, batch_size=size, full_batches=validation.full_batches)
