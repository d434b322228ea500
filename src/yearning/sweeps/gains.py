"""`ceiling_analysis` and `ablation`: change the parts of a system, and see what each is worth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from yearning._runtime.isolation import undisturbed
from yearning._runtime.refit import signature
from yearning._runtime.refit.description import setting
from yearning.analysis.arguments import check_count, parameters_of
from yearning.analysis.gains.design import Order, design
from yearning.analysis.gains.estimation import Score, Scores
from yearning.analysis.gains.result import Gains
from yearning.sweeps.crew import CrewRequest
from yearning.sweeps.jobs import Job, Report
from yearning.sweeps.runner import Sweep
from yearning.sweeps.store import Store

Evaluate = Callable[..., Any]
Trial = tuple[tuple[str, ...], int]  # the changed parts, and the seed

_MOST_PARTS, _MOST_VALUES = 200, 500_000_000


def ceiling_analysis(
    evaluate: Evaluate,
    stages: Sequence[str],
    *,
    maximize: bool,
    order: Order = "given",
    orders: int | None = None,
    repeats: int = 1,
    groups: Any = None,
    workers: int | None = None,
    resume_dir: str | Path | None = None,
    seed: int = 0,
) -> Gains:
    """What would the whole system win if a stage were perfect? Each configuration is evaluated once a repeat.

    Args:
        evaluate: from a frozenset of names to the score of the system with those stages made perfect: a number, an
            `Estimate`, or best of all a score for each example. If it has a parameter `seed`, it gets the repeat's.
        stages: their names, from the first of the pipeline to the last.
        maximize: whether a higher score is better.
        order: "given" changes one after another; "alone" each by itself; "average" gives Shapley values.
        orders: for "average", how many to sample. Default: exact for up to 8 parts, else 64.
        repeats: with other seeds, for an `evaluate` that trains. The global generators are seeded for it.
        groups: (n,) labels of examples that succeed or fail together.
        workers: processes to evaluate in. With this or `resume_dir`, it runs as a learning curve's fits do.
        resume_dir: keeps each score as it comes, so that a run that was cut short goes on.
        seed: of the first repeat, and of the sampled orders.

    >>> scores = {"": 85, "face": 91, "eyes face": 95}
    >>> ceiling_analysis(lambda names: scores[" ".join(sorted(names))], ["face", "eyes"], maximize=True).gains["face"]
    Estimate(value=6.0, low=None, high=None)
    """
    request = _Request("ceiling", evaluate, order, orders, repeats, workers, resume_dir, seed)
    return request.run(stages, "stages", groups, maximize=maximize)


def ablation(
    evaluate: Evaluate,
    components: Sequence[str],
    *,
    maximize: bool,
    order: Order = "given",
    orders: int | None = None,
    repeats: int = 1,
    groups: Any = None,
    workers: int | None = None,
    resume_dir: str | Path | None = None,
    seed: int = 0,
) -> Gains:
    """What does the system lose without a component? `evaluate` gets the names of those to remove.

    The other arguments are those of `ceiling_analysis`.

    >>> ablation(lambda removed: 99 - 4 * ("parser" in removed), ["spelling", "parser"], maximize=True).ranking
    ('parser', 'spelling')
    """
    request = _Request("ablation", evaluate, order, orders, repeats, workers, resume_dir, seed)
    return request.run(components, "components", groups, maximize=maximize)


@dataclass(frozen=True)
class _Request:
    kind: Literal["ceiling", "ablation"]
    evaluate: Evaluate
    order: Order
    orders: int | None
    repeats: int
    workers: int | None
    resume_dir: str | Path | None
    seed: int

    def __post_init__(self) -> None:
        if not callable(self.evaluate):
            raise TypeError("`evaluate` must be a function from a frozenset of names to a score.")
        if self.order not in get_args(Order):
            raise ValueError(f"`order` is {self.order!r}. Choose from {', '.join(get_args(Order))}.")
        if self.orders is not None and self.order != "average":
            raise ValueError("`orders` says how many to average over. Give `order='average'` too.")
        check_count(4 if self.orders is None else self.orders, "orders", least=4)
        check_count(self.repeats, "repeats")
        check_count(self.seed, "seed", least=0)

    def run(self, given: Sequence[str], option: str, groups: Any, *, maximize: bool) -> Gains:
        parts = self._checked(given, option)
        if not isinstance(maximize, bool | np.bool_):
            raise TypeError(f"`maximize` is {maximize!r}. Give True if a higher score is better, or else False.")
        plan = design(parts, self.order, self.orders, self.seed)
        changed = [tuple(part for part in parts if part in configuration) for configuration in plan.configurations]
        trials = [(names, self.seed + repeat) for names in changed for repeat in range(self.repeats)]
        scores: list[Score] = []
        for (names, _), score in zip(trials, self._scores(trials), strict=True):
            count = len((scores or [score])[0].values)
            if len(score.values) != count:
                raise ValueError(
                    f"`evaluate` returned {len(score.values):,} scores for {set(names)}, but {count:,} before. Score "
                    "the same examples, in the same order."
                )
            if count * len(trials) > _MOST_VALUES:
                raise ValueError(f"That is over {_MOST_VALUES:,} scores in all. Use fewer examples, or `orders`.")
            scores.append(score)
        rows = [scores[start : start + self.repeats] for start in range(0, len(scores), self.repeats)]
        table, sign = Scores(plan, rows, groups), 1 if (self.kind == "ceiling") == maximize else -1
        gains = [table.gain(row) for row in sign * np.eye(len(parts))]
        notes = {
            "Each row keeps the changes above it, so gains depend on the order. `order='average'` removes that.": (
                self.order == "given" and len(parts) > 1
            ),
            "Bare scores are taken as exact. For intervals, return one for each example, or give `repeats`.": (
                count == 1 and not table.has_seeds and not scores[0].variance
            ),
            "The repeats are identical, so `evaluate` must be fixing its own seed.": self.repeats > 1
            and not table.has_seeds,
            "If `evaluate` trains a model, another seed may move the gains: give `repeats`.": (
                self.kind == "ablation" and self.repeats == 1 and count > 1
            ),
        }
        return Gains(
            self.kind,
            self.order,
            bool(maximize),
            gains=dict(zip(parts, gains, strict=True)),
            leaders=tuple(parts[place] for place in table.leaders(gains, sign)),
            evaluated=tuple(zip(changed, table.means.mean(1).tolist(), strict=True)),
            notes=tuple(note for note, applies in notes.items() if applies),
        )

    def _checked(self, given: Sequence[str], option: str) -> list[str]:
        parts = [] if isinstance(given, str) else list(given)
        if not (0 < len(parts) <= _MOST_PARTS and all(isinstance(part, str) for part in parts)) or len(
            set(parts)
        ) < len(parts):
            raise ValueError(f"`{option}` is {given!r:.80}. Give a list of 1 to {_MOST_PARTS} different names.")
        if isinstance(given, set | frozenset):
            raise TypeError(f"`{option}` is a set, which has no order. Give a list.")
        return parts

    def _scores(self, trials: list[Trial]) -> Any:
        work = _Work(self.evaluate)
        if self.workers is None and self.resume_dir is None:
            return map(work.score, trials)
        jobs = [
            Job(f"{xxh3_64_hexdigest(repr(sorted(names)).encode())}.seed-{seed}", 1, (names, seed))
            for names, seed in trials
        ]
        crew = CrewRequest(self.workers or 1).hire(work, [torch.device("cpu")], fits=len(jobs), weight_bytes=0)
        with TemporaryDirectory(prefix="yearning-") as scratch:
            store, settings = (
                Store.to_resume(self.resume_dir or scratch, self.kind),
                {"`evaluate`": setting(self.evaluate)},
            )
            store.open({"settings": settings}, lambda stored: signature.difference(stored["settings"], settings))
            sweep = Sweep(work, jobs, crew, store)
            sweep.load()
            sweep.run(self.kind.capitalize(), verbose=self.resume_dir is not None, show_progress=True)
        if failed := next((job for job in jobs if job.name in sweep.failures), None):
            kept = (
                "The others are kept in `resume_dir`." if self.resume_dir else "To keep the others, give `resume_dir`."
            )
            raise RuntimeError(
                f"`evaluate` failed {len(sweep.failures)} of {len(jobs)} times, first for "
                f"{set(failed.arguments[0]) or '{}'}: {sweep.failures[failed.name]}\n{kept}"
            )
        return (Score(np.array((result := sweep.results[job.name])["values"]), result["variance"]) for job in jobs)


@dataclass(frozen=True)
class _Work:
    evaluate: Evaluate

    def score(self, trial: Trial) -> Score:
        names, seed = trial
        keywords = {"seed": seed} if "seed" in parameters_of(self.evaluate) else {}
        device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        try:
            with undisturbed(seed=seed, device=device):
                return Score.of(self.evaluate(frozenset(names), **keywords))
        except Exception as error:
            error.add_note(f"This was for evaluate({set(names) or 'frozenset()'}).")
            raise

    def __call__(self, trial: Trial, device: torch.device, report: Report) -> dict[str, Any]:
        score = self.score(trial)
        return {"changed": trial[0], "values": score.values.tolist(), "variance": score.variance}
