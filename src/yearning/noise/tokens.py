"""Noise in token ids."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yearning.noise._base import Noise
from yearning.noise._draws import Strength, as_range, draw, on_the_host
from yearning.noise._values import checked_lengths, is_data


class TokenNoise(Noise):
    """Replaces tokens with random ones, or with a mask. None moves, so masks and labels for each token stay right.

    Args:
        rate: the chance that a token is replaced.
        special_ids: padding and markers, which are neither replaced nor put in: `tokenizer.all_special_ids`.
        vocab_size: replace with any other id below this: `len(tokenizer)`.
        mask_id: replace with this id instead.
    """

    def __init__(
        self, rate: Strength, *, special_ids: Iterable[int], vocab_size: int | None = None, mask_id: int | None = None
    ) -> None:
        self.rate = as_range(rate, "rate", least=0, most=1)
        self.special_ids = torch.tensor(sorted(special_ids), dtype=torch.int64)
        if (vocab_size is None) == (mask_id is None):
            raise ValueError("Give TokenNoise either `vocab_size`, for random tokens, or `mask_id`.")
        ordinary = np.setdiff1d(np.arange(vocab_size or 0), self.special_ids.numpy())
        self.replacements = torch.tensor(ordinary if mask_id is None else [mask_id])
        if not len(self.replacements):
            raise ValueError(f"`vocab_size` is {vocab_size}, which leaves no id that isn't special.")

    def __call__(self, batch: Tensor, *, generator: torch.Generator, lengths: Any = None) -> Tensor:
        """`batch`: (examples, tokens). Negative ids are left alone."""
        if not isinstance(batch, Tensor) or batch.is_floating_point() or batch.ndim != 2:
            found = f"{batch.dtype} {tuple(batch.shape)}" if isinstance(batch, Tensor) else type(batch).__name__
            raise TypeError(f"TokenNoise takes ids of shape (examples, tokens), not {found}. For strings use `Typos`.")
        (rows, size), device, host = batch.shape, batch.device, on_the_host(generator)
        is_drawn = host.random((rows, size), np.float32) < draw(self.rate, rows, host)[:, None]
        is_hit = torch.from_numpy(is_drawn).to(device) & (batch >= 0) & ~torch.isin(batch, self.special_ids.to(device))
        if lengths is not None:
            is_hit &= is_data(checked_lengths(lengths, rows, size), size, device)
        others = self.replacements[torch.from_numpy(host.integers(len(self.replacements), size=(rows, size)))]
        return torch.where(is_hit, others.to(batch), batch)
