"""Every callback on one Trainer."""

import collections
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torchmetrics import MeanMetric

import yearning as yn
from tests.contract.subjects import as_one_token, labels_as_sequences
from tests.contract.together import (
    WHOLE,
    Reseeded,
    are_equal,
    check_figures,
    everything,
    fit,
    fit_on_a_full_disk,
    interventions,
)
from tests.support import DEV


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_the_training_and_the_figures_are_the_same(seed, capsys):
    module = fit(callbacks := everything(seed))
    assert capsys.readouterr().out.count("Report:") == 1
    assert are_equal(module, fit(interventions()))
    check_figures(callbacks, module)
    assert len(yn.load(callbacks["Scorecard"].run_dir).results) == 7


def test_each_split_is_evaluated_once_a_step_and_without_noise():
    seen = collections.Counter()

    class Counting(Reseeded):
        def forward(self, x):
            if not self.training and self.trainer.max_epochs == 4 and self.current_epoch == 2:
                seen.update(x[:, 0].tolist())
            return super().forward(x)

    callbacks = everything(0)
    del callbacks["OptimizationVerification"], callbacks["LearningCurve"]  # they decode, and train copies
    fit(callbacks, module=Counting)
    splits = [*WHOLE.datasets, DEV]
    assert set(seen) == {value for split in splits for value in split[:][0][:, 0].tolist()}
    assert seen.total() - len(seen) <= 3 * 16  # one batch a split is read again, to check that joining is harmless


class Spy(Reseeded):
    steps = collections.defaultdict(list)  # noqa: RUF012

    def training_step(self, batch, batch_idx):
        self.inputs = batch[0]
        return super().training_step(batch, batch_idx)

    def on_before_optimizer_step(self, optimizer):
        is_clean = torch.isin(self.inputs, torch.cat([source[:][0] for source in WHOLE.datasets])).all()
        self.steps[self.trainer.num_training_batches].append(bool(is_clean))


def test_the_fits_of_the_curve_inherit_the_noise_and_the_weights():
    def smaller_fits(**changed):
        fit(callbacks := everything(0) | changed, module=Spy)
        return callbacks["LearningCurve"].result.runs[:2]

    weighted = smaller_fits()
    assert {4, 8, 15} <= set(Spy.steps)
    assert not any(map(any, Spy.steps.values()))
    assert [run.metrics["dev"] for run in weighted] != [
        run.metrics["dev"] for run in smaller_fits(LossWeighting=yn.LossWeighting([1, 1]))
    ]


def test_a_killed_fit_reports_what_it_has_and_resumes_to_the_same_end():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    killed = subprocess.run([sys.executable, "-m", "tests.contract.together"], env=environment, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "did not finish" in yn.load("yearning").advice.notes[0]

    resumed = fit(after := everything(1), ckpt_path=next(Path().glob("*.ckpt")))
    assert are_equal(resumed, fit(unbroken := everything(2)))
    check_figures(after, resumed)
    for name in ("ErrorDecomposition", "ErrorAnalysis"):
        assert [str(old) for old in after[name].history] == [str(old) for old in unbroken[name].history]
    for name in ("LearningCurve", "LossWeighting", "NoiseAugmentation"):
        assert str(after[name].result) == str(unbroken[name].result)


def test_a_full_disk_costs_neither_the_training_nor_the_results(capsys):
    with pytest.warns(UserWarning, match="yearning could not"):
        module = fit_on_a_full_disk(callbacks := everything(0))
    assert "The error rate on dev is" in capsys.readouterr().out
    assert not any(map(Path.is_file, Path().rglob("*")))  # no half-written file
    assert are_equal(module, fit(interventions()))
    check_figures(callbacks, module)


def test_diagnostics_that_all_fail_midway_cost_no_training():
    broken = []

    def fragile(function):
        return lambda *arguments: 1 / 0 if broken else function(*arguments)

    class Fragile(MeanMetric):
        def update(self, predictions, targets):
            fragile(super().update)(predictions.float())

    generate = {"num_beams": 2, "max_new_tokens": 1}
    callbacks = everything(0) | {
        "ErrorDecomposition": yn.ErrorDecomposition(metrics=Fragile()),
        "ErrorAnalysis": yn.ErrorAnalysis(render=fragile(str)),
        "LearningCurve": yn.LearningCurve(workers=1, model_factory=fragile(Reseeded)),
        "OptimizationVerification": yn.OptimizationVerification(
            model=fragile(as_one_token), pairs=labels_as_sequences, generate=generate
        ),
    }
    with pytest.warns(UserWarning, match="yearning"):
        module = fit(callbacks, LambdaCallback(on_train_epoch_end=lambda *_: broken.append(True)))
    assert are_equal(module, fit(interventions()))
    assert "A later evaluation failed" in str(callbacks["ErrorDecomposition"].result)
