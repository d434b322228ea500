"""The small learned network that turns a curve's features into a power law with a 95% band.

`benchmarks/refit_forecaster.py` fits its weights. The formulas take NumPy or torch as `xp`, so that fitting
and forecasting share them.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

WEIGHTS_FILE = Path(__file__).with_name("forecaster.json")
OUTPUTS = 7

Weights = Mapping[str, Any]


class Band(NamedTuple):
    """Three curves, (low, value, high): at `growth` times the largest size, start - fall·(1 - growth^-exponent).

    They start in that order and each falls less than the one before, so the band can only widen.
    """

    starts: Any  # (..., 3)
    falls: Any  # (..., 3)
    exponent: Any  # (..., 1)

    def at(self, growth: Any) -> Any:
        return self.starts - self.falls * (1 - growth**-self.exponent)


def band(weights: Weights, features: Any, xp: Any = np) -> Band:
    """`features`: (..., features). The band is in multiples of the curve's unit, and includes its floor."""
    inputs = xp.clip((features - weights["mean"]) / weights["scale"], -5, 5)
    hidden = xp.clip(inputs @ weights["hidden"] + weights["hidden_bias"], 0, None)
    raw = hidden @ weights["output"] + weights["output_bias"]

    def share(column: int) -> Any:
        return (1 + xp.tanh(raw[..., column] / 2)) / 2

    def amount(column: int) -> Any:
        return xp.log1p(xp.exp(raw[..., column]))

    start = 2 * share(0)
    low_start, high_start = start * share(1), start + amount(2)
    fall = low_start * share(3)
    low_fall, high_fall = fall + (low_start - fall) * share(4), fall - amount(5)
    starts, falls = xp.stack([low_start, start, high_start], -1), xp.stack([low_fall, fall, high_fall], -1)
    return Band(starts, falls, (0.02 + amount(6))[..., None])


@cache
def shipped_weights() -> Weights:
    stored = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    return {name: np.array(values) for name, values in stored["weights"].items()}
