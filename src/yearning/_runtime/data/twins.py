"""Telling that two datasets are one, read through different transforms: an augmented and a clean copy."""

from typing import Any

import numpy as np
from torch.utils.data import Subset

from yearning._runtime.data.batches import digest, leaves
from yearning._runtime.data.fetcher import dataset_of
from yearning._runtime.data.origins import Indices, as_array, through
from yearning._runtime.isolation import undisturbed

_LABEL_CHECKS = 32


def count_shared_with_twin(held: Any, clean_train: Any, trained: Any, drawn: Indices) -> int:
    """How many `held` examples are among those `drawn` from `trained`, if that is a twin of their dataset.

    It is taken for one if `held` and `clean_train` are parts of one dataset, and the dataset under `trained`
    is as long and has the same labels in the same places.
    """
    held, clean_train = dataset_of(held), dataset_of(clean_train)
    if not (isinstance(held, Subset) and isinstance(clean_train, Subset)):
        return 0
    (clean, held_indices), (augmented, trained_indices) = _root(held, range(len(held))), _root(trained, drawn)
    if clean is augmented or clean is not _root(clean_train, range(0))[0] or len(clean) != len(augmented):
        return 0
    shared = int(np.isin(as_array(held_indices), as_array(trained_indices)).sum())
    return shared if shared and have_a_field_in_common(clean, augmented) else 0


def _root(dataset: Any, indices: Indices) -> tuple[Any, Indices]:
    while isinstance(dataset, Subset):
        dataset, indices = dataset.dataset, through(dataset, indices)
    return dataset, indices


def have_a_field_in_common(first: Any, second: Any) -> bool:
    places = np.random.default_rng(0).integers(len(first), size=_LABEL_CHECKS).tolist()
    with undisturbed(first, second):
        ours, theirs = (
            set(zip(*([digest(leaf) for leaf in leaves(dataset[place])] for place in places), strict=False))
            for dataset in (first, second)
        )
    return any(len(set(field)) > 1 for field in ours & theirs)
