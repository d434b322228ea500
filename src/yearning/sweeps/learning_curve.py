"""`learning_curve`: the curve of a recipe, with no main fit."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric

from yearning._runtime.kinds import callbacks_of, is_kind, namespace_of
from yearning._runtime.options import Options, Yardstick
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit import freshness, inheritance
from yearning._runtime.refit.blueprint import Copy, Factory, Rebuild, call_factory
from yearning._runtime.refit.containment import contained
from yearning._runtime.refit.feed import Feed, LoaderFactory
from yearning._runtime.refit.refit import Refit
from yearning._runtime.refit.rehearsal import rehearse
from yearning._runtime.refit.settings import Settings
from yearning.analysis.curves.plan import Budget, Plan
from yearning.analysis.curves.result import Curve
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.tasks import TaskName
from yearning.report import curves as views
from yearning.report import files
from yearning.report.failures import reporting
from yearning.sweeps.crew import Backend, CrewRequest
from yearning.sweeps.curve import CurveRequest, CurveSweep
from yearning.sweeps.store import Store

_REFUSED_ARGUMENTS = {
    "fast_dev_run": "It would make every fit one step long.",
    "max_time": "It would give the smaller fits more epochs, and a busy machine fewer. Give `max_epochs`.",
}


def learning_curve(
    model_factory: Callable[[], LightningModule] | LightningModule,
    train: DataLoader[Any],
    dev: DataLoader[Any],
    *,
    trainer: Mapping[str, Any],
    sizes: Sequence[int | float] | None = None,
    repeats: int | None = None,
    workers: int | None = None,
    target_error: float | None = None,
    seed: int = 0,
    resume_dir: str | Path | None = None,
    budget: Budget = "epochs",
    clean_train: Any = None,
    groups: Any = None,
    loader_factory: LoaderFactory | None = None,
    predict: Callable[[Any, Any], Any] | None = None,
    metrics: Metrics | None = None,
    error: Metric | str | None = None,
    costs: Any = None,
    task: TaskName | None = None,
    ignore_index: int | None = None,
    train_examples: int | Literal["all"] = 2_000,
    threads: int | None = None,
    backend: Backend = "auto",
    verbose: bool = True,
) -> Curve:
    """Train on nested subsets of `train`, and tell whether more data will help and how much is needed.

    Args:
        model_factory: builds a new module; each repeat seeds it differently. Or an untrained module, to be copied.
        train, dev: loaders.
        trainer: the Trainer's arguments. Each fit runs on one device; several GPUs run several fits at once.

    The other arguments are those of `LearningCurve`.
    """
    request = CurveRequest(
        Plan(sizes, repeats, budget, seed), CrewRequest(workers, threads, backend), target_error, resume_dir
    )
    options = Options(predict, task, ignore_index, groups, named_metrics(metrics))
    yardstick = Yardstick(error, costs, train_examples)
    if isinstance(dev, Dataset):
        raise TypeError("`dev` is a dataset. Give a loader: `DataLoader(dev, batch_size=...)`.")
    is_module = isinstance(model_factory, torch.nn.Module)
    factory = cast(Factory, (lambda: model_factory) if is_module else model_factory)
    module = call_factory(factory, request.seeds[0])
    freshness.refuse_trained(module)
    model = _model_trainer(trainer, module)

    own = module.configure_callbacks() or []
    callbacks: list[Any] = [*callbacks_of(model), *(own if isinstance(own, Sequence) else [own])]
    inheritance.refuse_tuners(callbacks)
    options = options.completed_by([item.options for item in callbacks if is_kind(item, "Observer")])
    kept = inheritance.inherited(module, callbacks)
    blueprint = Copy(module, kept) if is_module else Rebuild(factory, request.seeds, module, kept)
    settings = Settings.of(model, is_single=True)
    feed = Feed([train], [dev], settings, Ranks(), loader_factory=loader_factory)
    refit = Refit(blueprint, settings, feed, options, yardstick, clean_train, None, budget == "steps")
    rehearsal = rehearse(refit, request.seeds[0], original=module, audit=True)
    devices = getattr(model.strategy, "parallel_devices", None) or [settings.device]
    sweep = CurveSweep(request, rehearsal, devices, Ranks(), has_main_fit=False)

    if resume_dir is None:
        store = Store(files.claim_folder(files.log_dir_of(model)), views.STEM)
    else:
        store = Store.to_resume(resume_dir, views.STEM)
    sweep.open(store)
    sweep.run(verbose=verbose, show_progress=model.progress_bar_callback is not None)
    curve = sweep.curve()
    with reporting("save its results"):
        views.save(store.folder, views.STEM, curve)
    return curve


def _model_trainer(arguments: Mapping[str, Any], module: LightningModule) -> Trainer:
    """A Trainer that never runs: Lightning checks the arguments and fills in its defaults, and the fits copy it."""
    if not isinstance(arguments, Mapping):
        raise TypeError(
            f"`trainer` is a {type(arguments).__name__}. Give a dict of Trainer arguments, such as "
            "`{'max_epochs': 10}`, or add the `LearningCurve` callback to your Trainer."
        )
    for name, reason in _REFUSED_ARGUMENTS.items():
        if arguments.get(name):
            raise ValueError(f"`trainer` can't have `{name}`. {reason}")
    if arguments.get("strategy", "auto") != "auto" or arguments.get("num_nodes", 1) != 1:
        raise ValueError(
            "`learning_curve` runs each fit on one device, so `trainer` takes no `strategy` or `num_nodes`. "
            "For the curve of a DDP fit, use the `LearningCurve` callback."
        )
    callbacks = arguments.get("callbacks") or []
    with contained(torch.device("cpu")):
        trainer = import_module(namespace_of(module)).Trainer(
            **{**arguments, "callbacks": list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]}
        )
    if trainer.num_devices > 1 and trainer.strategy.root_device.type == "cpu":
        raise ValueError("`trainer` has several CPU `devices`. To run several fits at once, give `workers=`.")
    return cast(Trainer, trainer)
