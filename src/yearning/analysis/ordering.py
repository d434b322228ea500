"""Random orders that keep the classes in proportion."""

import numpy as np

from yearning.analysis.arrays import Array


def balanced_order(unit: Array, labels: Array, generator: np.random.Generator) -> Array:
    """The units in a random order of which every prefix keeps the labels' proportions."""
    sizes = np.bincount(unit)
    # A group takes the label of a random member, which over many groups keeps the proportions too.
    members = generator.permutation(len(unit))
    stratum = labels[members[np.unique(unit[members], return_index=True)[1]]]
    shuffled = np.lexsort((generator.random(len(sizes)), stratum))
    stratum, sizes = stratum[shuffled], sizes[shuffled]
    stratum_sizes = np.bincount(stratum, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(stratum_sizes) - stratum_sizes)[stratum]
    # The random offset gives a label too rare for a whole example its fair chance of one.
    offset = generator.random(len(stratum_sizes))[stratum]
    return shuffled[np.argsort((before + offset * sizes) / stratum_sizes[stratum], kind="stable")]
