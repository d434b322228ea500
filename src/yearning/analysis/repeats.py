"""Rows of a held-out split that also occur in the training data."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from yearning.analysis.arrays import Array, codes

_COPIED_SHARE = 0.5
_FEWEST_HITS = 10


@dataclass(frozen=True)
class Repeats:
    count: int
    is_exact: bool  # otherwise scaled up from a sample of the training data
    is_copy: bool  # most rows repeat, far beyond what the training data's own repeats would explain


def find_repeats(held: Array, train: Array, train_size: int) -> Repeats:
    """Compare content hashes. `train` holds those of a random part of `train_size` training examples."""
    distinct, counts = np.unique(train, return_counts=True)
    hits, checked = int(np.isin(held, distinct).sum()), len(train) / train_size
    # Good-Turing: a fresh row is a repeat about as often as a training row is one.
    chance = 1 - np.count_nonzero(counts == 1) / len(train)
    excess = hits / len(held) - chance
    noise = math.sqrt(chance * (1 - chance) * (1 / len(held) + 2 / len(train)))
    is_copy = hits >= min(len(held), _FEWEST_HITS) and excess > max(_COPIED_SHARE * checked, 4 * noise)
    return Repeats(min(round(hits / checked), len(held)), checked >= 1, bool(is_copy))


def tell_examples_apart(labels: Array) -> bool:
    """Whether other examples would have other labels. Sorted or periodic ones compress better than shuffled."""
    numbers = codes(labels[:20_000]).astype(np.uint16)
    orders = (numbers, np.random.default_rng(0).permutation(numbers), np.sort(numbers))
    given, shuffled, in_order = (len(zlib.compress(order.tobytes())) for order in orders)
    return bool(given > 0.8 * shuffled and (given > 1.5 * in_order or numbers.max() > len(numbers) / 2))
