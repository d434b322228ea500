"""python -m benchmarks.advice DATA WORK [--all]

DATA holds the folders mnist_label_errors, wine_quality, sms_spam, fsdd, noise, cmudict and ntrex_en_de. WORK keeps the
fits, so that a change of the rules is scored again in seconds. The set-aside scenarios need --all, and
Debian's dataset-fashion-mnist.
"""

import argparse
import json
import logging
import multiprocessing
import warnings
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy import stats

import yearning as yn
from benchmarks.advice.scenarios import CAUSES, REMEDIES, SET_ASIDE, SHAPING
from benchmarks.advice.training import dev_errors, diagnose


def folder_of(work, scenario, seed):
    return Path(work, f"{zlib.crc32(repr((scenario, scenario.recipe)).encode()):08x}-{seed}")


def measure(case, data, work):
    """Fit the scenario under the callbacks, and apply each remedy."""
    (scenario, seed), folder = case, folder_of(work, *case)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "remedies.npz").exists():
        errors = cache(lambda recipe: dev_errors(recipe, seed, data).numpy())
        remedies = REMEDIES if scenario.faults else {}
        found = {name: errors(remedy(scenario.recipe)) for name, remedy in remedies.items()}
        np.savez(folder / "remedies.npz", nothing=errors(scenario.recipe), **found)
    if not (folder / "validation_loss.json").exists():
        (folder / "validation_loss.json").write_text(json.dumps(diagnose(scenario.recipe, seed, data, folder / "run")))


def good_remedies(work, scenario, seeds):
    """The one with the least dev error, and any others that help and that a paired t-test can't tell from it."""
    tried = [np.load(folder_of(work, scenario, seed) / "remedies.npz") for seed in seeds]
    errors = {name: np.array([run[name].mean() for run in tried]) for name in ("nothing", *REMEDIES)}
    best = min(REMEDIES, key=lambda name: errors[name].mean())
    # Each seed has a dev set of its own, shared by the remedies, so the seeds are the pairs.
    helpful = [name for name in REMEDIES if errors[name].mean() < errors["nothing"].mean()]
    good = {name for name in helpful if name == best or stats.ttest_rel(errors[name], errors[best]).pvalue >= 0.05}
    return best, good, {name: error.mean() for name, error in errors.items()}


def usual_reading(run, folder):
    """Validation loss far above the running train loss is overfitting. Otherwise train on while that is falling."""
    losses = [loss for _, loss in run.training_loss]
    if json.loads((folder / "validation_loss.json").read_text()) > 1.5 * losses[-1]:
        return "more_data"
    return "train_longer" if len(losses) < 2 or losses[-1] < 0.9 * losses[len(losses) // 2 - 1] else "bigger_model"


def report(title, scenarios, work, seeds):
    counts, misses = {}, []

    def count(name, is_hit):
        counts.setdefault(name, []).append(is_hit)
        return is_hit

    for scenario in scenarios:
        best, good, errors = good_remedies(work, scenario, seeds) if scenario.faults else (None, set(), {})
        for seed in seeds:
            run = yn.load((folder := folder_of(work, scenario, seed)) / "run")
            first = run.advice.items[0].key if run.advice.items else None
            if not scenario.faults:
                if run.decomposition.dev.value <= run.decomposition.target_error and count("false alarms", bool(first)):
                    misses.append((scenario.name, first, "a false alarm"))
                continue
            if len(scenario.faults) == 1 and not count("planted cause first", first in CAUSES[scenario.faults[0]]):
                misses.append((scenario.name, first, "not the planted cause"))
            if not count("best remedy first", first in good):
                advised = errors.get(first, errors["nothing"])
                gives = f"from {errors['nothing']:.1%} to {advised:.1%}; {best} to {errors[best]:.1%}"
                misses.append((scenario.name, first, gives))
            count("the very best remedy first", first is not None and errors.get(first) == errors[best])
            count('baseline: always "more data"', "more_data" in good)
            count("baseline: train against validation loss", usual_reading(run, folder) in good)
    print(f"\n{title}: {len(scenarios)} scenarios, {len(seeds)} seeds")
    for name, hits in sorted(counts.items()):
        print(f"  {name}: {sum(hits)} of {len(hits)}, {np.mean(hits):.1%}")
    for miss in dict.fromkeys(misses):
        print(f"  - {misses.count(miss)}x {miss[0]}: advised {miss[1]}, {miss[2]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("work")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="lightning")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    seeds = range(options.seeds)
    cases = [(scenario, seed) for seed in seeds for scenario in SHAPING + SET_ASIDE * options.all]
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(partial(measure, data=options.data, work=options.work), cases, chunksize=1)
    report("Used to shape the rules", SHAPING, options.work, seeds)
    if options.all:
        report("Set aside", SET_ASIDE, options.work, seeds)
