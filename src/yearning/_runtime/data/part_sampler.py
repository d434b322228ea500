"""A sampler that draws from part of a dataset in the way that the user's sampler draws from all of it."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils import data

from yearning._runtime.isolation import undisturbed
from yearning._runtime.lightning_private import users_sampler
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, distinct, to_numpy

_MOST_EMPTY_PASSES = 100


class PartSampler(data.DistributedSampler[int]):
    """It is a `DistributedSampler` so that Lightning tells it the epoch and leaves the sharding to it."""

    def __init__(self, model: Any, dataset: Any, part: Array, *, draws: int, seed: int, ranks: Ranks) -> None:
        """`model`: the sampler to imitate. `draws`: this rank's examples an epoch; the part is repeated to fill it."""
        sampler = users_sampler(model)
        is_own_sharding = sampler is model and not _is_from_torch(sampler)
        self._ranks = Ranks() if is_own_sharding else ranks
        self.imitated = sampler if _is_from_torch(sampler) else copy.deepcopy(sampler, {id(dataset): dataset})
        self.part, self.num_samples, self.seed, self.epoch = part, draws, seed, 0
        self.shuffle = type(sampler) is not data.SequentialSampler and getattr(sampler, "shuffle", True)
        self.was_used = False

    def __iter__(self) -> Iterator[int]:
        indices: list[int] = self.order().tolist()
        return iter(indices)

    def order(self) -> Array:
        """This rank's indices for this epoch."""
        self.was_used = True
        generator, total = np.random.default_rng([self.seed, self.epoch]), self.num_samples * self._ranks.size
        passes: list[Array] = []
        drawn = 0
        while drawn < total:
            passes.append(self._one_pass(generator, total))
            drawn += len(passes[-1])
            if not drawn and len(passes) == _MOST_EMPTY_PASSES:
                raise ValueError(f"The sampler draws none of these {len(self.part):,} examples.")
        return np.concatenate(passes)[self._ranks.rank : total : self._ranks.size]

    def _one_pass(self, generator: np.random.Generator, total: int) -> Array:
        model, part = self.imitated, self.part
        if type(model) is data.WeightedRandomSampler:
            weights = to_numpy(model.weights)[part]
            count = total if model.replacement else min(total, len(part))
            return generator.choice(part, count, replace=model.replacement, p=weights / weights.sum())
        if type(model) is data.RandomSampler and model.replacement:
            return generator.choice(part, total)
        if _is_from_torch(model):
            return generator.permutation(part) if self.shuffle else part
        with undisturbed(seed=int(generator.integers(2**32))):
            getattr(model, "set_epoch", lambda _: None)(self.epoch)
            everything = np.fromiter(map(int, model), np.int64)
        return everything[np.isin(everything, part)]


def _is_from_torch(sampler: Any) -> bool:
    if type(sampler) is data.SubsetRandomSampler:  # one that lists an index twice weights it
        return len(distinct(to_numpy(sampler.indices))) == len(sampler)
    kinds = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler)
    return type(sampler) in kinds
