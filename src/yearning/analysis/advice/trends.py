"""How fast a fit was still improving when it ended."""

import math
from collections.abc import Sequence

import numpy as np

from yearning.analysis.decomposition.result import Decomposition
from yearning.analysis.text import figure

Losses = Sequence[tuple[int, float]]

_LEAST_SPAN = 1.4  # as a ratio of steps. Over less, a slope is noise
_STRAIGHT = 1.4
_ABOVE_NOISE = 0.02  # of the loss


def pace_of(history: Sequence[Decomposition]) -> float | None:
    """How far the error falls for each doubling of the steps, over the second half of the fit.

    It is the lesser of train's and held-out data's: where only train's falls, the model is memorising.
    """
    late = [
        old for old in history if old.step and 2 * old.step >= (history[-1].step or 0) and old.verdict != "diverged"
    ]
    if not late or (late[-1].step or 0) < _LEAST_SPAN * (late[0].step or 0):
        return None
    errors = [(old.train.value, (old.train_dev or old.dev).value) for old in late]
    slopes = np.polyfit(np.log2([float(old.step or 0) for old in late]), np.nan_to_num(errors), 1)[0]
    return -float(slopes.max())


def fall_of(training_loss: Losses) -> float | None:
    """Over the second half of the fit, as a share."""
    half, last = _loss_at(training_loss, 0.55, 1)
    return 1 - last / half if half > 0 and last >= 0 else None


def doublings_left(training_loss: Losses) -> float:
    """What all further doublings of the steps would win, in units of the last one, if each is the same share of the
    one before."""
    quarter, half, last = _loss_at(training_loss, 0.25, 0.5, 1)
    earlier, later = quarter - half, half - last
    if later <= 0:
        return 0.0
    return later / (earlier - later) if earlier > later else math.inf


def has_barely_begun(training_loss: Losses, *, error_falls: bool) -> bool:
    """The loss has not halved, and falls nearly in a straight line: by twice as much with each doubling.

    A very slight fall is taken for noise, unless the error falls with it.
    """
    first, quarter, half, last = _loss_at(training_loss, 0.1, 0.25, 0.5, 1)
    least = 0 if error_falls else _ABOVE_NOISE * last
    return last > first / 2 > 0 and half - last >= _STRAIGHT * (quarter - half) > least


def describe(fall: float | None, pace: float | None, *, is_rate: bool) -> str:
    trends = []
    if fall is not None:
        change = f"{'fell' if fall > 0 else 'rose'} by {abs(fall):.0%}" if abs(fall) > 0.005 else "hardly moved"
        trends.append(f"the training loss {change}")
    if pace is not None:
        points = figure(pace, is_rate=is_rate).replace("%", " points")
        trends.append(
            f"the error fell by {points} for each doubling of the steps" if pace > 0 else "the error did not fall"
        )
    return f"Over the second half of the fit, {' and '.join(trends)}." if trends else ""


def _loss_at(training_loss: Losses, *ends: float) -> list[float]:
    """The mean over the tenth of the fit before each end. NaN if the loss was not followed, or is not finite."""
    if len(training_loss) < 2 or not np.isfinite(training_loss).all():
        return [math.nan] * len(ends)
    steps, losses = np.array(training_loss, float).T
    middles = (np.append(0, steps[:-1]) + steps) / 2
    return [float(np.interp(np.linspace(end - 0.1, end, 50) * steps[-1], middles, losses).mean()) for end in ends]
