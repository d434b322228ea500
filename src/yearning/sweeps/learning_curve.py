"""`learning_curve`: the curve of a recipe, with no main fit."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader
from torchmetrics import Metric

from yearning._runtime.options import Options, Yardstick
from yearning._runtime.ranks import Ranks
from yearning._runtime.refit.feed import LoaderFactory
from yearning.analysis.curves.plan import Budget, Plan
from yearning.analysis.curves.result import Curve
from yearning.analysis.metrics import Metrics, named_metrics
from yearning.analysis.tasks import TaskName
from yearning.report import curves as views
from yearning.report.failures import reporting
from yearning.sweeps.crew import Backend, CrewRequest
from yearning.sweeps.curve import CurveRequest, CurveSweep
from yearning.sweeps.standalone import Standalone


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
    recipe = Standalone(model_factory, trainer, request.seeds)
    feeding: dict[str, Any] = {"clean_train": clean_train, "loader_factory": loader_factory}
    refit = recipe.refit(train, dev, options, yardstick, equal_steps=budget == "steps", **feeding)
    sweep = CurveSweep(request, recipe.rehearse(refit), recipe.devices, Ranks(), has_main_fit=False)
    store = recipe.store(resume_dir, views.STEM)
    sweep.open(store)
    sweep.run(verbose=verbose, show_progress=recipe.show_progress)
    curve = sweep.curve()
    with reporting("save its results"):
        views.save(store.folder, views.STEM, curve)
    return curve
