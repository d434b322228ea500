"""What every kind of noise is."""

from abc import ABC, abstractmethod
from typing import Any

import torch


class Noise(ABC):
    """It draws from `generator` alone, and leaves the batch that it gets as it is."""

    @abstractmethod
    def __call__(self, batch: Any, *, generator: torch.Generator, lengths: Any = None) -> Any: ...
