"""What each released format stored still opens, whole."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import yearning as yn
from yearning.analysis.advice.result import Advice
from yearning.analysis.curves.runs import Run
from yearning.analysis.weighting.tuned import Tuned
from yearning.sweeps.store import Store

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name
)


def test_a_result_folder(folder):
    document = json.loads((folder / "decomposition.json").read_text())
    result = yn.results.Decomposition.from_dict(document["result"])
    assert document["result"].items() <= result.to_dict().items()
    for split, file in document["outcomes"].items():
        assert pd.read_parquet(folder / file).error.mean() == pytest.approx(result.errors[split].value)


def test_callback_state(folder):
    callback = yn.ErrorDecomposition()
    callback.load_state_dict(json.loads((folder / "callback_state.json").read_text()))
    stored, restored = (
        json.loads((folder / "decomposition.json").read_text()),
        json.loads(callback.state_dict()["json"]),
    )
    assert callback.history == [yn.results.Decomposition.from_dict(result) for result in stored["history"]]
    assert (restored["training_loss"], restored["splits"]) == (stored["training_loss"], stored["splits"])


def test_a_learning_curve_its_fits_and_its_callback_state(folder):
    stored = json.loads((folder / "learning_curve.json").read_text())["result"]
    curve = yn.results.Curve.from_dict(stored)
    again = curve.to_dict()
    assert all(old.items() <= new.items() for old, new in zip(stored.pop("runs"), again["runs"], strict=True))
    assert stored.items() <= again.items()
    assert curve.forecast(600).high <= 1
    assert Run.from_dict(Store(folder, "learning_curve").load("size-32.repeat-0")) == curve.runs[0]
    (callback := yn.LearningCurve()).load_state_dict(json.loads((folder / "learning_curve_state.json").read_text()))
    assert callback.result == curve


@pytest.mark.parametrize(
    ("name", "callback"),
    [
        ("weighting", yn.LossWeighting()),
        ("noise", yn.NoiseAugmentation(yn.noise.Gaussian(1))),
        ("verification", yn.OptimizationVerification()),
    ],
)
def test_the_other_callbacks_results_and_states(folder, name, callback):
    callback.load_state_dict(json.loads((folder / "other_callback_states.json").read_text())[type(callback).__name__])
    assert json.loads((folder / f"{name}.json").read_text())["result"].items() <= callback.result.to_dict().items()


def test_tuned_weights_and_a_table_of_mistakes(folder):
    stored = json.loads((folder / "tuned_weights.json").read_text())["result"]
    assert stored.items() <= Tuned.from_dict(stored).to_dict().items()
    cases = json.loads((folder / "verification.json").read_text())["result"]["cases"]
    mistakes = [case["id"] for case in cases if case["verdict"] != "correct"]
    assert pd.read_parquet(folder / "verification.mistakes.parquet").id.tolist() == mistakes


def test_an_error_analysis_its_sheet_and_a_scorecard(folder):
    states = json.loads((folder / "review_and_scorecard_states.json").read_text())
    run = yn.load(folder)
    for stem, callback in (("error_analysis", yn.ErrorAnalysis()), ("scorecard", yn.Scorecard(minimize="val_loss"))):
        callback.load_state_dict(states[type(callback).__name__])
        assert json.loads((folder / f"{stem}.json").read_text())["result"].items() <= callback.result.to_dict().items()
        assert replace(run.results[stem], **({"tally": None} if stem == "error_analysis" else {})) == callback.result
        assert json.loads(callback.state_dict()["json"]) == json.loads(states[type(callback).__name__]["json"])
    assert run.error_analysis.tally.counts == yn.tally(folder / "mistakes.csv").counts == {"blurry": 4, "mislabeled": 0}
    assert len(run.error_analysis.train_label_errors.scores) == 150
    yn.ErrorAnalysis(sheet=folder / "mistakes.csv")
    assert Advice.from_dict(json.loads((folder / "advice.json").read_text())["advice"]).headline
