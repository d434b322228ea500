"""A cross-fitted, calibrated classifier of train against dev."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from yearning.analysis import paired
from yearning.analysis.arrays import Array, codes
from yearning.analysis.estimate import Estimate

_FOLDS = 5
_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 20_000, 10**7, 2_000  # of each set, to fit on
_MOST_CURVED_FEATURES, _MOST_PAIRED_FEATURES = 48, 12
_CHUNK_VALUES = 2**22
_COMMON_SHARE, _TAIL_EXAMPLES = 0.02, 20

Scorer = Callable[[Array], Array]


class Scores(NamedTuple):
    """log(density in dev / density in train) for every example, from a model that did not train on it."""

    train: Array
    dev: Array
    auc: Estimate


def log_ratios(train: Array, dev: Array, generator: np.random.Generator) -> Scores:
    most = int(np.clip(_MOST_VALUES // train.shape[1], _FEWEST_ROWS, _MOST_ROWS))
    picks = [generator.permutation(len(side))[:most] for side in (train, dev)]
    raw = np.concatenate([train[picks[0]], dev[picks[1]]])
    is_dev = np.arange(len(raw)) >= len(picks[0])
    prepare = _standardiser(raw)
    inputs = prepare(raw)
    units = _units(inputs, is_dev, generator)
    folds = np.argsort(np.lexsort((generator.random(units.max() + 1), np.bincount(units, is_dev) > 0)))[units] % _FOLDS

    candidates = []
    for fit in (_linear, _quadratic, _trees):
        scores = np.zeros(len(inputs))
        for fold in range(_FOLDS):
            rest = folds != fold
            model = _fitted(fit, inputs[rest], is_dev[rest])
            if not rest.all():
                scores[~rest] = model(inputs[~rest])
        candidates.append((*_calibration(scores, is_dev), scores, model))
    _, slope, offset, scores, model = min(candidates, key=lambda candidate: candidate[0])

    sides = []
    for side, pick, known in zip((train, dev), picks, (scores[~is_dev], scores[is_dev]), strict=True):
        values, step = np.zeros(len(side)), max(_CHUNK_VALUES // side.shape[1], 1)
        for start in range(0, len(side) if len(pick) < len(side) else 0, step):
            values[start : start + step] = model(prepare(side[start : start + step]))
        values[pick] = known
        sides.append(slope * values + offset + np.log(len(picks[0]) / len(picks[1])))
    return Scores(np.minimum(sides[0], _highest_seen(*sides)), sides[1], _auc(scores, is_dev, units))


def _units(inputs: Array, is_dev: Array, generator: np.random.Generator) -> Array:
    """Copies of a rare input count as one, or the classifier would know them by heart. A common one is learned."""
    _, group, copies = np.unique(
        inputs @ generator.normal(size=inputs.shape[1:]), return_inverse=True, return_counts=True
    )
    in_dev = np.bincount(group, is_dev)
    is_common = (copies > _COMMON_SHARE * len(inputs)) | ((in_dev > 0) & (in_dev < copies))
    return codes(np.where(is_common[group], len(copies) + np.arange(len(inputs)), group))


def _fitted(fit: Callable[[Array, Array], Scorer], inputs: Array, is_dev: Array) -> Scorer:
    """Its scores leave out the sizes of the two sets, which differ a little from fold to fold."""
    if is_dev.all() or not is_dev.any():
        return lambda rows: np.zeros(len(rows))
    model, prior = fit(inputs, is_dev), special.logit(is_dev.mean())
    return lambda rows: model(rows) - prior


def _highest_seen(train: Array, dev: Array) -> float:
    """The ratio that counting gives where train scores highest. Above it the classifier extrapolates, to outliers."""
    edge = np.sort(train)[-min(max(_TAIL_EXAMPLES, len(train) // 200), len(train))]
    return max(float(np.log((np.count_nonzero(dev >= edge) + 1) / len(dev) / np.mean(train >= edge))), float(edge))


def _standardiser(sample: Array) -> Scorer:
    """A gap becomes the mean, and a further column says where the gaps were."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        centre, scale = np.nanmean(sample, 0, np.float64), np.nanstd(sample, 0, np.float64)
    has_gaps = np.isnan(sample).any(0)

    def prepare(rows: Array) -> Array:
        values = np.nan_to_num(((rows - centre) / np.where(scale > 0, scale, np.inf)).astype(np.float32), copy=False)
        return np.hstack([values, np.isnan(rows[:, has_gaps])]) if has_gaps.any() else values

    return prepare


def _linear(inputs: Array, is_dev: Array) -> Scorer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    # However many features there are, the prior on the log-odds is as wide.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(alpha=max(inputs.shape[1] / 10, 1), tol=1e-3).fit(inputs, is_dev)
    return lambda rows: np.asarray(model.decision_function(rows))


def _quadratic(inputs: Array, is_dev: Array) -> Scorer:
    columns = _most_different(inputs, is_dev)
    firsts, seconds = np.triu_indices(min(len(columns), _MOST_PAIRED_FEATURES), 1)

    def expanded(rows: Array) -> Array:
        tame = rows[:, columns].clip(-3.5, 3.5)
        return np.hstack([rows[:, columns], tame**2 - 1, tame[:, firsts] * tame[:, seconds]])

    model = _linear(expanded(inputs), is_dev)
    return lambda rows: model(expanded(rows))


def _trees(inputs: Array, is_dev: Array) -> Scorer:
    from sklearn.ensemble import HistGradientBoostingClassifier

    columns = _most_different(inputs, is_dev)
    options = {"max_iter": 40, "learning_rate": 0.2, "max_leaf_nodes": 12, "max_bins": 63, "l2_regularization": 3.0}
    model = HistGradientBoostingClassifier(**options, early_stopping=False, random_state=0)
    model.fit(inputs[:, columns], is_dev)
    return lambda rows: np.asarray(model.decision_function(rows[:, columns]))


def _most_different(inputs: Array, is_dev: Array) -> Array:
    contrast = np.where(is_dev, 1 / is_dev.sum(), -1 / (~is_dev).sum()).astype(np.float32)
    return np.argsort(-np.abs(contrast @ inputs) - np.abs(contrast @ np.abs(inputs)))[:_MOST_CURVED_FEATURES]


def _calibration(scores: Array, is_dev: Array) -> tuple[float, float, float]:
    """Platt's scaling, with a slope that can't be negative. Returns the log loss, the slope and the offset."""
    devs, trains = is_dev.sum(), (~is_dev).sum()
    targets = np.where(is_dev, (devs + 1) / (devs + 2), 1 / (trains + 2))

    def loss(line: Array) -> tuple[float, Array]:
        logits = line[0] * scores + line[1]
        errors = special.expit(logits) - targets
        return (np.logaddexp(0, logits) - targets * logits).mean(), np.array([(errors * scores).mean(), errors.mean()])

    best = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(0, None), (None, None)], method="L-BFGS-B")
    return best.fun, best.x[0], best.x[1]


def _auc(scores: Array, is_dev: Array, units: Array) -> Estimate:
    """DeLong's interval, at twice the variance: each pair of folds trains on the other's examples."""
    ranks, spreads = stats.rankdata(scores), []
    for side in (~is_dev, is_dev):
        beaten = (ranks[side] - stats.rankdata(scores[side])) / (~side).sum()
        spread = paired.over_units(beaten, np.ones(len(beaten)), units[side], one_mistake=0.5)
        spreads.append(spread._replace(variance=2 * spread.variance))
    auc = paired.estimate(beaten.mean(), spreads)
    return Estimate(auc.value, max(auc.bounds[0], 0.0), min(auc.bounds[1], 1.0))
