"""Single examples to show, and simple features of the inputs to slice by."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from yearning._runtime.data import batches, place
from yearning._runtime.data.fetcher import examples_by_index
from yearning._runtime.data.split import Split
from yearning._runtime.ranks import Ranks
from yearning.analysis.arrays import Array, to_numpy

_MOST_COLUMNS = 32
_JOINED_BYTES = 2**22


def check_of(example: Any) -> str:
    """A hash of all but its single numbers, so that a corrected label leaves it as it is."""
    flat = batches.leaves(example)
    parts = [leaf for leaf in flat if isinstance(leaf, str | bytes) or math.prod(batches.shape(leaf)) > 1]
    return f"h{batches.digest([{'': part} for part in parts]) % 2**32:08x}" if parts else ""


def checks_by_index(source: Any, ids: list[int]) -> list[str]:
    return list(map(check_of, examples_by_index(source, np.array(ids))))


def examples_at(split: Split, positions: Array, ranks: Ranks) -> list[Any]:
    """On rank 0. Where the examples have no index, they are rows of the batches."""
    if split.has_index_ids:
        found: list[Any] = []
        ranks.from_first(lambda: found.extend(examples_by_index(split.source, split.ids[positions])))
        return found

    def in_this_share() -> dict[int, Any]:
        found, start = {}, split.start
        with closing(split.batches()) as stream:
            for data, rows, keep in stream:
                for position in positions[(positions >= start) & (positions < start + keep)]:
                    row = batches.taken(data, np.array([position - start]), rows)
                    found[position] = batches.rebuilt(
                        row, lambda leaf: leaf[0] if batches.shape(leaf)[:1] == (1,) else leaf
                    )
                if (start := start + keep) > positions.max(initial=-1):
                    break
        return found

    by_position = {position: example for share in ranks.gather(in_this_share) for position, example in share.items()}
    return [by_position[position] for position in positions]


@dataclass(frozen=True)
class Inputs:
    """Where in a batch they are, the names of their columns, and whether they are sound."""

    field: Any
    names: Sequence[str] | None
    is_audio: bool

    def check(self, split: Split) -> None:
        for data, rows, _ in split.probe_batches()[:1] if self.names is not None else ():
            if list(_features(data, rows, self)) != list(dict.fromkeys((self.names or ())[:_MOST_COLUMNS])):
                shapes = ", ".join(str(batches.shape(leaf)) for leaf in batches.leaves(data))
                raise ValueError(
                    f"`feature_names` has {len(self.names or ())} names, but a batch has the shapes {shapes}. Give one "
                    "for each column of the input, and `field=` if that is not the first part."
                )

    def features(self, split: Split, ranks: Ranks) -> dict[str, Array]:
        """Those that every batch has. Inputs of a kind that we don't know have none."""

        def in_this_share() -> list[dict[str, Array]]:
            row_bytes = max((batches.size_in_bytes(data) // rows for data, rows, _ in split.probe_batches()), default=0)
            stream = split.joined_batches(_JOINED_BYTES // (row_bytes + 1)) or split.batches()
            return [
                {name: part[:keep] for name, part in _features(data, rows, self).items()} for data, rows, keep in stream
            ]

        parts = [part for share in ranks.gather(in_this_share) for part in share]
        names = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _features(batch: Any, rows: int, kind: Inputs) -> dict[str, Array]:
    field, names, is_audio = kind.field, kind.names, kind.is_audio
    try:
        inputs = place.read(batch, place.path_in(batch, field), "field")
    except ValueError:
        return {}
    if batches.shape(inputs)[:1] != (rows,):
        return {}
    if isinstance(inputs[0], str):
        return {"length": np.array(list(map(len, inputs)))}
    if not isinstance(inputs, Tensor | np.ndarray) or getattr(inputs, "is_sparse", False):
        return {}
    values = to_numpy(inputs)
    flat = values.reshape(rows, -1)
    if values.dtype.kind not in "biuf" or not flat.size:
        return {}
    if names is not None and len(names) == flat.shape[1]:
        return dict(zip(names[:_MOST_COLUMNS], flat.T, strict=False))
    if is_audio or (values.ndim == 2 and values.dtype.kind != "f"):  # token ids, unless the columns have names
        given = place.usual_lengths(batch)
        lengths = np.count_nonzero(flat, axis=1) if given is None else to_numpy(given).reshape(rows, -1).sum(1)
        power = np.square(flat, dtype=np.float32).sum(1) / np.maximum(lengths, 1)
        return {"length": lengths} | ({"loudness": np.sqrt(power)} if is_audio else {})
    if values.ndim <= 2 and flat.shape[1] <= _MOST_COLUMNS:
        return {f"input[{number}]": column for number, column in enumerate(flat.T)}
    mean, spread = ("brightness", "contrast") if values.ndim == 4 else ("input mean", "input spread")
    return {mean: flat.mean(1, dtype=np.float32), spread: flat.std(1, dtype=np.float32)}
