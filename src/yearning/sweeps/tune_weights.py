"""`tune_weights`: what the extra data is worth, at each of several weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader, Subset

from yearning._runtime.data.tracking import bar_to_tracking
from yearning._runtime.isolation import undisturbed
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.description import setting
from yearning._runtime.refit.gauge import Gauge
from yearning._runtime.refit.refit import Refit, seed_of
from yearning._runtime.weighting.ledger import Ledger
from yearning._runtime.weighting.weigher import Weigher
from yearning.analysis.arguments import check_count
from yearning.analysis.arrays import Array, codes
from yearning.analysis.estimate import Estimate
from yearning.analysis.importance.function import importance_weights
from yearning.analysis.importance.inputs import Embed
from yearning.analysis.intervals import mean_estimate
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.tasks import TaskName
from yearning.analysis.weighting.scheme import Sources, source_name
from yearning.analysis.weighting.tuned import Tuned
from yearning.analysis.weighting.tuning import Fits, choose_betas, judge
from yearning.report import files
from yearning.report.failures import reporting
from yearning.sweeps.crew import Backend, CrewRequest
from yearning.sweeps.jobs import Job, Report
from yearning.sweeps.runner import Sweep
from yearning.sweeps.standalone import Standalone

_STEM = "tuned_weights"
_EXTRA_EXAMPLES = 2_000  # on which a conflict is looked for


def tune_weights(
    model_factory: Callable[[], LightningModule] | LightningModule,
    train: DataLoader[Any],
    dev: DataLoader[Any],
    *,
    trainer: Mapping[str, Any],
    sources: Any = None,
    target: Any = None,
    betas: Sequence[float] | None = None,
    repeats: int = 3,
    workers: int | None = None,
    seed: int = 0,
    resume_dir: str | Path | None = None,
    embed: Embed | None = None,
    groups: Any = None,
    predict: Callable[[Any, Any], Any] | None = None,
    metrics: Metrics | None = None,
    costs: Any = None,
    task: TaskName | None = None,
    ignore_index: int | None = None,
    threads: int | None = None,
    backend: Backend = "auto",
    verbose: bool = True,
) -> Tuned:
    """Train on target losses + beta * extra losses for several betas, and tell whether the extra data helps.

    Every fit takes as many steps. At beta 0 the extra examples are left out, and the target's fill the epochs.

    Args:
        model_factory, train, dev, trainer: as in `learning_curve`. Dev must be like the target source.
        sources: as in `LossWeighting`.
        target: the source that is like dev. Default: the first, if they are numbered. All the others are extra.
        betas: the weights to try, besides 0. Default: about five, up to 1, with the one that balances the two.
        repeats: seeds for each; two at least.
        embed: as in `importance_weights`. A conflict is looked for among inputs that are alike by it.

    The other arguments are those of `LearningCurve`.
    """
    check_count(repeats, "repeats", least=2)
    check_count(seed, "seed", least=0)
    crew = CrewRequest(workers, threads, backend)
    if bar := bar_to_tracking(train) or (train.batch_size is None and "the loader has its own batch sampler"):
        raise TypeError(f"`tune_weights` can't pick out the target's examples: {bar}. Give it a plain DataLoader.")
    recipe = Standalone(model_factory, trainer, [seed_of(seed, repeat) for repeat in range(repeats)])
    # The sweep takes the place of the user's own weighting, but keeps its sources.
    sources = next(
        (item.sources for item in recipe.callbacks if isinstance(item, Weigher) and sources is None), sources
    )
    recipe.callbacks = [item for item in recipe.callbacks if not isinstance(item, Weigher)]
    options = Options(predict, task, ignore_index, groups, named_metrics(metrics))
    refit = recipe.refit(train, dev, options, Yardstick(costs=costs), equal_steps=True)

    with undisturbed():
        found = Ledger(refit.feed.train, Ranks(), sources).sources
    place = _target_among(found, target)
    is_extra = np.asarray(found.of_example != place)
    tried = choose_betas(betas, found.draws[place], found.draws.sum() - found.draws[place])
    rehearsal = recipe.rehearse(replace(refit, added=(Weigher([1, 0.5], is_extra),)))
    if "dev" in rehearsal.augmented:
        raise ValueError("The dev examples change from one read to the next. Take the random transform off dev.")

    work = _Fit(replace(rehearsal.refit, added=()), is_extra, seed)
    jobs = [Job(f"beta-{beta!r}.repeat-{repeat}", 1, (beta, repeat)) for beta in tried for repeat in range(repeats)]
    hired = crew.hire(work, recipe.devices, fits=len(jobs), weight_bytes=rehearsal.weight_bytes)
    store = recipe.store(resume_dir, _STEM)
    store.open_for(rehearsal, {"`seed`": repr(seed), "the sources": setting(is_extra)})
    sweep = Sweep(work, jobs, hired, store)
    sweep.load()
    sweep.run("Tuning weights", verbose=verbose, show_progress=recipe.show_progress)

    measure = rehearsal.measure
    result = Tuned("withheld", found.names, found.names[place], repeats, measure.name, measure.is_rate)
    result = _judged(
        sweep, replace(result, notes=rehearsal.notes, run_dir=store.folder), rehearsal.objection, dev, embed
    )
    with reporting("save its results"):
        files.write_document(store.folder / f"{_STEM}.json", {"result": result.to_dict()})
    return result


def _target_among(sources: Sources, target: Any) -> int:
    if np.count_nonzero(sources.examples) < 2:
        raise ValueError("There is only one source. Train on `ConcatDataset([target, extra])`, or give `sources=`.")
    if sources.of_example is None:
        raise TypeError("The collate function sorts or drops examples, so the target's can't be picked out.")
    if target is None and not sources.are_numbered:
        raise ValueError(f"Which of the sources ({sources.listed()}) is like dev? Name it with `target=`.")
    name = sources.names[0] if target is None else source_name(target)
    if name not in sources.names or not sources.examples[sources.names.index(name)]:
        raise ValueError(f"No training example is from the target source {name!r}. The sources are {sources.listed()}.")
    return sources.names.index(name)


@dataclass(frozen=True, eq=False)
class _Fit:
    refit: Refit
    is_extra: Array
    seed: int

    @property
    def extra_sample(self) -> Array:
        indices = self.refit.feed.indices
        return np.sort(np.random.default_rng(self.seed).permutation(indices[self.is_extra[indices]])[:_EXTRA_EXAMPLES])

    def __call__(self, arguments: tuple[float, int], device: torch.device, report: Report) -> dict[str, Any]:
        (beta, repeat), refit = arguments, self.refit.on(device)
        refit.settings.apply_torch_flags()
        part = refit.feed.indices
        # With a weight of 0 they would still take up the batches, and move BatchNorm's statistics.
        if beta == 0:
            part = part[~self.is_extra[part]]
        elif beta != 1:
            refit = replace(refit, added=(Weigher([1, beta], self.is_extra),))
        return refit.fit(part, seed_of(self.seed, repeat), partial(self._measure, beta), report)

    def _measure(self, beta: float, gauge: Gauge) -> dict[str, Any]:
        dev, costs = gauge.on_dev()
        if not np.isfinite(dev.outcomes.error).all():
            return {"errors": None}
        costs = np.ones(len(dev.split)) if costs is None else costs
        order = np.argsort(dev.split.ids)
        result = {
            "errors": (dev.outcomes.error * costs)[order].tolist(),
            "sizes": (dev.outcomes.count * costs)[order].tolist(),
            "groups": None if dev.groups is None else codes(dev.groups)[order].tolist(),
        }
        if beta == 0:
            extra = gauge.on_examples(self.extra_sample)
            outcomes, order = extra.outcomes, np.argsort(extra.split.ids)
            if np.isfinite(outcomes.error).all():
                result |= {
                    "extra_errors": outcomes.error[order].tolist(),
                    "extra_sizes": outcomes.count[order].tolist(),
                }
        return result


def _judged(sweep: Sweep, so_far: Tuned, objection: str | None, dev: Any, embed: Embed | None) -> Tuned:
    """A weight counts only if all its fits ended well: the survivors would flatter it."""
    work, by_beta, lost = sweep.work, dict[float, list[dict[str, Any]]](), {}
    assert isinstance(work, _Fit)
    for job in sweep.jobs:
        beta, fit = job.arguments[0], sweep.results.get(job.name, {})
        by_beta.setdefault(beta, []).append(fit)
        if not fit.get("errors"):
            cause = "diverged." if fit else f"failed: {sweep.failures[job.name]}"
            lost[beta] = f"The weight {beta:g} is left out, as a fit {cause}"
    so_far = replace(so_far, notes=(*filter(None, [objection]), *lost.values(), *so_far.notes))
    if 0 in lost or len(lost) == len(by_beta) - 1:
        return so_far
    first = by_beta[0][0]
    errors = {beta: np.array([fit["errors"] for fit in fits]) for beta, fits in by_beta.items() if beta not in lost}
    groups = None if first["groups"] is None else np.array(first["groups"])

    def like_dev() -> Estimate | str:
        if not all("extra_errors" in fit for fit in by_beta[0]):
            return "Some outputs on the extra data are not finite."
        loader = work.refit.feed.train
        extra = DataLoader(
            Subset(loader.dataset, work.extra_sample.tolist()), loader.batch_size, collate_fn=loader.collate_fn
        )
        try:
            with undisturbed(loader.dataset):
                likeness = importance_weights(extra, dev, embed=embed, seed=work.seed)
        except Exception as error:
            return str(error)
        if likeness.verdict == "too_little_overlap":
            return "Too few of the extra inputs look like dev's."
        totals, weights = np.mean([fit["extra_errors"] for fit in by_beta[0]], 0), likeness.weights
        return mean_estimate(totals * weights, first["extra_sizes"] * weights, is_rate=so_far.is_rate)

    result = judge(Fits(errors, np.array(first["sizes"]), groups, so_far.is_rate), so_far, work.seed, like_dev)
    return replace(result, verdict="withheld", notes=so_far.notes) if objection else result
