"""What reaches TensorBoard, the terminal and the disk."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import yearning as yn
from tests.support import DEV, TRAIN, TRAIN_DEV, Classifier, Echo, Examples, diagnose, loader, outputs, planted, tagged
from yearning._runtime import tally
from yearning.callbacks import _observer


def events(logger):
    return EventAccumulator(logger.log_dir).Reload()


def document(callback):
    return json.loads((callback.run_dir / "decomposition.json").read_text())


def test_tensorboard():
    logger = TensorBoardLogger(".")
    callback = diagnose(Classifier(), train_dev=TRAIN_DEV, optimal_error=0.01, fit={"logger": logger, "max_epochs": 3})
    board = events(logger)
    for tag, name in (("train/error", "train"), ("dev/error", "dev"), ("variance", "variance")):
        estimates = [getattr(result, name) for result in callback.history]
        for full_tag, part in ((f"yearning/{tag}", "value"), (f"yearning_interval/{tag}/low", "low")):
            assert [e.value for e in board.Scalars(full_tag)] == pytest.approx([getattr(e, part) for e in estimates])
        assert [e.step for e in board.Scalars(f"yearning/{tag}")] == [e.step for e in board.Scalars("val_loss")]

    (config,) = board.Tensors("custom_scalars__config__")
    charts = {
        c.title: c for group in Layout.FromString(config.tensor_proto.string_val[0]).category for c in group.chart
    }
    for title, tags in (
        ("errors", ["train/error", "train_dev/error", "dev/error"]),
        ("gaps", ["avoidable_bias", "variance", "data_mismatch"]),
    ):
        shown = [t for pattern in charts[title].multiline.tag for t in board.Tags()["scalars"] if re.match(pattern, t)]
        assert shown == [f"yearning/{tag}" for tag in tags]

    picture = Image.open(io.BytesIO(board.Images("yearning/decomposition")[-1].encoded_image_string))
    assert np.asarray(picture).std() > 10
    text = board.Tensors("yearning/verdict/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert text.split() == str(callback.result).split()


def test_a_users_names_stay_text(capsys):
    name, logger = "[red]<img src=x>*$^$*\x1b[2J", TensorBoardLogger(".")
    diagnose(Classifier(), dev={name: DEV}, fit={"logger": logger})
    assert "Dev set: [red]<img src=x>*$^$*\\x1b[2J" in capsys.readouterr().out
    text = events(logger).Tensors("yearning/verdict/text_summary")[-1].tensor_proto.string_val[0]
    assert "[red]&lt;img src=x&gt;*$^$*" in markdown_to_safe_html(text)


def test_a_diverged_model_has_gaps_of_nan_for_whatever_monitors_them():
    module = Classifier()
    module.net[0].weight.data.fill_(np.nan)
    diagnose(module, train_dev=TRAIN_DEV)
    assert module.trainer.callback_metrics["yearning/variance"].isnan()


def test_csv_has_one_row_of_ours_an_epoch():
    callback = diagnose(Classifier(), fit={"logger": (logger := CSVLogger("."))})
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")["yearning/dev/error"].dropna()
    assert logged.tolist() == pytest.approx([result.dev.value for result in callback.history])


@pytest.mark.parametrize("verbose", [True, False])
def test_the_terminal_gets_the_summary_once(capsys, verbose):
    callback = diagnose(Classifier(), verbose=verbose)
    assert capsys.readouterr().out.count(str(yn.load(callback.run_dir))) == verbose


def test_the_files_hold_what_later_analyses_need():
    callback = diagnose(module := Classifier(), train_dev=TRAIN_DEV, train_examples=40)
    saved = document(callback)
    assert (saved["format_version"], saved["task"]) == (1, "multiclass")
    assert [yn.results.Decomposition.from_dict(result) for result in saved["history"]] == callback.history
    assert saved["splits"]["train"] | {"fingerprint": ""} == {
        "fingerprint": "",
        "examples": 40,
        "sampled_from": 150,
        "ids": "dataset index",
    }
    assert {path.name for path in callback.run_dir.iterdir()} == {
        "decomposition.json",
        "advice.json",
        "report.html",
        *saved["outcomes"].values(),
    }
    table = pd.read_parquet(callback.run_dir / saved["outcomes"]["train"])
    logits, labels = (part[table.id.tolist()] for part in outputs(module, TRAIN))
    np.testing.assert_array_equal(table.prediction, logits.argmax(1))
    np.testing.assert_array_equal(table.error, logits.argmax(1) != labels)
    np.testing.assert_allclose(table.confidence, logits.softmax(1).amax(1), rtol=1e-5)
    np.testing.assert_allclose(table.label_probability, logits.softmax(1)[range(40), labels], rtol=1e-5)


def test_a_fingerprint_depends_on_the_examples_alone():
    def fingerprint(dev):
        return document(diagnose(Classifier(), val=dev))["splits"]["dev"]["fingerprint"]

    relabelled = TensorDataset(DEV[:][0], DEV[:][1].index_fill(0, DEV[:][1].argmax(), 0))
    assert fingerprint(DEV) == fingerprint(loader(Examples(DEV), batch_size=7)) != fingerprint(relabelled)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_training_loss_history(accumulation):
    data = planted(64, 0, 0.3)
    callback = diagnose(Echo(), data, planted(9, 1, 0), fit={"accumulate_grad_batches": accumulation})
    loss = pytest.approx(F.cross_entropy(*data[:]).item())
    assert document(callback)["training_loss"] == [
        {"step": n * 4 // accumulation, "loss": loss, "learning_rate": 0.01} for n in (1, 2)
    ]


def test_a_long_fit_saves_as_it_goes(monkeypatch):
    class Looking(Classifier):
        def on_train_epoch_start(self):
            seen.append(len(list(self.trainer.callbacks[0].run_dir.glob("*.parquet"))))

    seen = []
    monkeypatch.setattr(_observer, "_SECONDS_BETWEEN_SAVES", 0)
    diagnose(Looking())
    assert seen == [0, 2]


def test_long_outputs_are_scored_whole_and_stored_in_part(monkeypatch):
    def run():
        module = Echo()
        train, dev = (
            TensorDataset(F.one_hot(data[:][0] % 4).float().mT, data[:][1]) for data in (tagged(40, 0), tagged(50, 1))
        )
        callback = diagnose(module, train, dev)
        return callback.result.dev, pd.read_parquet(callback.run_dir / "decomposition.dev.parquet").label.count()

    whole, stored = run()
    monkeypatch.setattr(tally, "_MOST_STORED_VALUES", 100)
    monkeypatch.setattr(tally, "_CHUNK_VALUES", 70)
    assert (stored, run()) == (50, (whole, 20))
