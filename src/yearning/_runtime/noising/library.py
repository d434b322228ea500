"""Dividing noise into what training hears, and what is kept for the check."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from yearning._runtime.noising.chain import Noise, as_chain
from yearning.analysis.arrays import Array
from yearning.noise import Background

_FEWEST_TO_DIVIDE, _HELD_SHARE, _MOST_HELD = 4, 0.25, 50


class Library:
    """`seen` and `unseen` are chains. Of one with recorded noise, they differ only in the first `Background`."""

    def __init__(self, noise: Any, unseen: Any, seed: int) -> None:
        self.whole = self.seen = as_chain(noise, "noise")
        self.unseen: list[Noise] | None = None
        recorded = recorded_in(self.whole)
        if unseen is None and recorded and len(recordings := recorded.recordings) >= _FEWEST_TO_DIVIDE:
            count = min(math.ceil(_HELD_SHARE * len(recordings)), _MOST_HELD)
            is_held = np.random.default_rng(seed).permutation(len(recordings)) < count
            self.seen, self.unseen = (
                with_recordings(self.whole, np.flatnonzero(is_held == side)) for side in (False, True)
            )
        elif unseen is not None and unseen is not False:
            self.unseen = self._given(unseen, recorded)

    def _given(self, unseen: Any, recorded: Background | None) -> list[Noise]:
        is_noise = any(map(callable, unseen if isinstance(unseen, list | tuple) else [unseen]))
        if recorded and not is_noise:
            unseen = Background(unseen, sample_rate=recorded.sample_rate, snr_db=recorded.snr_db)
        chain = as_chain(unseen, "unseen")
        if recorded is None or (other := recorded_in(chain)) is None:
            return chain
        if other.sample_rate != recorded.sample_rate:
            raise ValueError(
                f"`unseen` has the sample rate {other.sample_rate}, but the batches {recorded.sample_rate}."
            )
        heard = {recording.fingerprint for recording in recorded.recordings}
        if shared := next((item for item in other.recordings if item.fingerprint in heard), None):
            raise ValueError(f"The unseen recording {shared.name} is in the training noise too. Take it out of one.")
        return chain if chain[1:] else [other if item is recorded else item for item in self.whole]


def recorded_in(chain: Sequence[Noise] | None) -> Background | None:
    return next((item for item in chain or () if isinstance(item, Background)), None)


def with_recordings(
    chain: Sequence[Noise], places: Array, *, in_order: bool = False, speed: Fraction = Fraction(1)
) -> list[Noise]:
    if (recorded := recorded_in(chain)) is None:
        return list(chain)
    other = recorded.of([recorded.recordings[place] for place in places], in_order=in_order, speed=speed)
    return [other if item is recorded else item for item in chain]
