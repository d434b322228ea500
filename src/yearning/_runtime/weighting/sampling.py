"""What a loader does to its examples: how often it draws each, and whether a batch's rows are those examples."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import optimize
from torch.utils import data

from yearning._runtime.data.batches import digest, leaves, shape
from yearning._runtime.data.fetcher import Fetcher
from yearning._runtime.data.origins import as_array
from yearning._runtime.data.recipe import Recipe, epochs_of, population
from yearning._runtime.isolation import undisturbed
from yearning._runtime.lightning_private import users_sampler
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, to_numpy

_COLLATE_CHECKS = 8
_EVEN = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def draws_of(loader: Any, ranks: Ranks, sources: Array) -> Array | None:
    """How often each example is drawn, up to a factor. None if they all are drawn alike."""
    drawn, draws = as_array(population(loader, ranks, None)), np.zeros(len(loader.dataset))
    batches = loader.batch_sampler
    sampler = users_sampler(batches.sampler) if type(batches) is data.BatchSampler else None
    is_part, sampler = hasattr(sampler, "imitated"), getattr(sampler, "imitated", sampler)
    draws[drawn] = 1
    if isinstance(sampler, data.WeightedRandomSampler):
        draws[drawn] = _chances(to_numpy(sampler.weights), sampler)[drawn]
    elif type(sampler) not in _EVEN and not is_part:
        # A sampler of the user's own may oversample a source. Which of its examples it repeats is chance.
        shares = ranks.gather(
            lambda: [n for batch in next(epochs_of(batches, loader.dataset, len(draws))) for n in batch]
        )
        if any(len(set(share)) < len(share) for share in shares):
            examples = np.bincount(sources, draws)
            draws *= (np.bincount(sources[np.concatenate(shares)], minlength=len(examples)) / examples.clip(1))[sources]
    return None if (draws == 1).all() else draws


def bar_in_collation(loader: Any) -> str | None:
    """Why a batch's rows are not the examples that were drawn, if they aren't."""
    recipe, dataset = Recipe.of(loader), loader.dataset
    if recipe.collate is data.default_collate:
        return None
    fetcher = Fetcher(dataset, np.arange(len(dataset)), recipe)
    groups = [fetcher.spread(recipe.batch_size, seed) for seed in range(_COLLATE_CHECKS)]
    with fetcher.undisturbed():
        fetcher.find_where_it_can_be_read()
        if not all(surveyed.keeps_order for surveyed in fetcher.surveyed(groups)):
            return "the collate function sorts, mixes or drops examples"
        with suppress(Exception):  # the dataset may open only in a worker
            for seed, group in enumerate(groups):
                examples = [dataset[index] for index in group.tolist()]
                if _first_rows_differ(recipe, examples, examples[:1] * len(examples), seed):
                    return "the collate function mixes examples"
    return None


def surviving(indices: Any, batch: Any, dataset: Any) -> Any:
    """Without the examples that failed to load, if the collate function has left them out."""
    if any(len(indices) in shape(leaf)[:2] for leaf in leaves(batch)):
        return indices
    with undisturbed():
        return [index for index in indices if dataset[index] is not None]


def _chances(weights: Array, sampler: Any) -> Array:
    """Without replacement, an example is drawn if its exponential clock runs out before the epoch is full."""
    if sampler.replacement:
        return weights
    if sampler.num_samples >= np.count_nonzero(weights):
        return np.asarray(weights > 0)

    def chances(log_time: float) -> Array:
        return np.asarray(-np.expm1(-weights / weights.max() * np.exp(log_time)))

    return chances(optimize.brentq(lambda log_time: chances(log_time).sum() - sampler.num_samples, -50, 300))


def _first_rows_differ(recipe: Recipe, examples: list[Any], others: list[Any], seed: int) -> bool:
    """In the parts that have the same shape in both batches, since padding may differ."""
    batches = []
    for group in (examples, others):
        with undisturbed(recipe.collate, seed=seed):
            batches.append(list(leaves(recipe.collate([copy.deepcopy(example) for example in group]))))
    return any(
        shape(ours) == shape(theirs) and shape(ours)[:1] == (len(examples),) and digest(ours[:1]) != digest(theirs[:1])
        for ours, theirs in zip(*batches, strict=False)
    )
