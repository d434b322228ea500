"""How fast a fit was still improving when it ended."""

from collections.abc import Sequence

import numpy as np

from yearning.analysis.decomposition.result import Decomposition


def pace_of(history: Sequence[Decomposition]) -> float | None:
    """How far the error falls for each doubling of the steps, over the second half of the fit.

    It is the lesser of train's and held-out data's: where only train's falls, the model is memorising.
    """
    late = [
        old for old in history if old.step and 2 * old.step >= (history[-1].step or 0) and old.verdict != "diverged"
    ]
    if len({old.step for old in late}) < 2:
        return None
    errors = [(old.train.value, (old.train_dev or old.dev).value) for old in late]
    slopes = np.polyfit(np.log2([float(old.step or 0) for old in late]), np.nan_to_num(errors), 1)[0]
    return -float(slopes.max())


def fall_of(training_loss: Sequence[tuple[int, float]]) -> float | None:
    """From the tenth of the fit that ends halfway to the last tenth, as a share."""
    if len(training_loss) < 2:
        return None
    steps, losses = np.array(training_loss, float).T
    middles = (np.append(0, steps[:-1]) + steps) / 2
    half, last = (np.interp(np.linspace(end - 0.1, end, 50) * steps[-1], middles, losses).mean() for end in (0.55, 1))
    return float(1 - last / half) if np.isfinite(half + last) and half > 0 and last >= 0 else None
