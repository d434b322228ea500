"""A run's summary, page and folder."""

import base64
import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import yearning as yn
from tests.browser import open_page
from tests.contract.subjects import SUBJECTS
from tests.review.helpers import analysed, rows_of, saved, with_mistakes
from tests.support import DEV, QUIET, TEST, TRAIN, TRAIN_DEV, Classifier, Echo, loader, planted, trainer, with_loss
from yearning.cli import main
from yearning.report.page.page import markup

HOSTILE = "<script>document.title='run'</script>$^$"


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    callbacks = [subject.make() for name, subject in SUBJECTS.items() if name != "ErrorAnalysis"]
    callbacks += [
        yn.ErrorAnalysis(class_names=[HOSTILE, "b", "c"]),
        yn.LossWeighting([1.0] * len(TRAIN)),
        yn.NoiseAugmentation(yn.noise.Gaussian(0.1)),
    ]
    fitter = trainer(*callbacks, logger=TensorBoardLogger(tmp_path_factory.mktemp("logs")))
    fitter.fit(Classifier(), loader(TRAIN, shuffle=True), loader(DEV))
    return callbacks


def test_load_gives_back_every_result_and_the_views_agree(everything, capsys):
    folder = everything[0].run_dir
    run, written = yn.load(folder.parent), (folder / "report.html").read_bytes()
    assert len(run.results) == len(everything) == 7
    assert all(callback.result in run.results.values() for callback in everything)
    assert run.error_analysis.train_label_errors.scores == pytest.approx(
        everything[-3].result.train_label_errors.scores
    )
    assert json.loads((folder / "advice.json").read_text())["advice"] == run.advice.to_dict()
    (event,) = EventAccumulator(str(folder.parent)).Reload().Tensors("yearning/advice/text_summary")
    assert run.advice.items[0].action.encode() in event.tensor_proto.string_val[0]
    assert "<script>" not in run._repr_html_() + run.advice._repr_html_()
    main(["report", str(folder), "--json"])
    assert (json.loads(capsys.readouterr().out), (folder / "report.html").read_bytes()) == (
        run.advice.to_dict(),
        written,
    )


def test_the_page_is_whole_on_a_phone_and_in_print(everything, browser):
    run = yn.load(everything[0].run_dir)
    open_page(browser, shutil.copy(run.run_dir / "report.html", "mailed.html"))
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    )
    first = browser.find_element("css selector", ".advice h2")
    assert (first.text, first.rect["y"] < 700) == (run.advice.items[0].action, True)
    assert len(browser.find_elements("css selector", ".diagnostic")) == 7
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    images = browser.execute_script("return [...document.images].map(image => image.naturalWidth && image.alt)")
    assert len(images) >= 5
    assert all(images)
    cells = [cell.get_property("textContent") for cell in browser.find_elements("css selector", "td")]
    assert f"{run.decomposition.dev.value:.1%}" in cells
    assert any(cell.startswith("<script>") for cell in cells)
    assert not browser.execute_script(
        "return performance.getEntriesByType('resource').length + document.scripts.length"
    )
    assert base64.b64decode(browser.print_page()).startswith(b"%PDF")
    assert not browser.get_log("browser")


def test_all_the_callbacks_share_one_short_summary(capsys):
    callbacks = (
        yn.ErrorDecomposition(train_dev=planted(400, 2, 0.05), target_error=0.06),
        yn.ErrorAnalysis(),
        yn.Scorecard(minimize="val_loss"),
    )
    trainer(*callbacks).fit(Echo(), loader(planted(400, 1, 0.05)), loader(planted(400, 3, 0.3)))
    printed = capsys.readouterr().out
    assert (printed.count("yearning ─"), printed.count("\n1. Train on data that is like dev")) == (1, 1)
    assert len(printed.splitlines()) < 35
    assert f"Report: {callbacks[0].run_dir / 'report.html'}" in printed


def test_a_killed_or_failed_run_reports_what_it_has():
    def interrupt(fitter, _):
        if fitter.current_epoch == 1:
            shutil.copytree("yearning", "killed")  # what a kill would leave
            raise KeyError("the user's own")

    with pytest.raises(KeyError):
        trainer(yn.ErrorDecomposition(), yn.ErrorAnalysis(), LambdaCallback(on_train_epoch_start=interrupt)).fit(
            Classifier(), loader(TRAIN), loader(DEV)
        )
    for _ in range(2):
        main(["report", "killed"])
    for folder in ("killed", "yearning"):
        assert (yn.load(folder).decomposition.step, yn.load(folder).is_finished) == (10, False)
        assert "did not finish" in Path(folder, "report.html").read_text()


def test_the_latest_stage_is_advised_on_and_the_fits_result_is_kept():
    fitter = trainer(callback := yn.ErrorDecomposition(train_dev=TRAIN_DEV))
    fitter.fit(module := Classifier(), loader(TRAIN), loader(DEV))
    fitted = callback.result
    fitter.test(module, loader(TEST), verbose=False)
    run = yn.load(callback.run_dir)
    assert (run.decomposition, run.results["decomposition"], list(run.history)) == (
        callback.result,
        fitted,
        callback.history,
    )
    assert "from trainer.test" in (callback.run_dir / "report.html").read_text()


def test_the_first_callback_and_the_last_stage_count_whatever_their_names():
    main_one, other = (yn.ErrorDecomposition(name=name, dev=dev) for name, dev in (("main", DEV), ("aux", TEST)))
    (fitter := trainer(main_one, other)).fit(module := Classifier(), loader(TRAIN), loader(DEV))
    fitter.test(module, loader(TEST), verbose=False)
    fitter.validate(Classifier(), loader(DEV), verbose=False)
    assert yn.load(main_one.run_dir).decomposition == main_one.result != other.result
    with pytest.raises(SystemExit, match=r"ends in \.html"):
        main(["report", "yearning", "--output", "yearning/decomposition-main.json"])


def test_a_model_that_never_finds_the_rare_class_is_told_of_its_metric_and_threshold():
    def data(seed):
        labels = torch.arange(1_000) % 40 == 0
        return loader(
            TensorDataset(torch.rand(1_000, generator=torch.manual_seed(seed)) + 0.8 * labels - 3, labels.float()),
            batch_size=250,
        )

    module = with_loss(lambda self, batch: F.binary_cross_entropy_with_logits(self(batch[0]), batch[1]), base=Echo)
    trainer(yn.ErrorDecomposition(target_error=0.05), yn.ErrorAnalysis()).fit(module, data(0), data(1))
    run = yn.load("yearning")
    keys = [item.key for item in run.advice.items]
    assert (keys[0], "move_threshold" in keys) == ("better_metric", True)
    assert not len(run.error_analysis.train_label_errors.indices)


def test_the_page_keeps_names_and_sentences_whole(everything):
    run = yn.load(everything[0].run_dir)
    note = "Two  spaces part no columns, " + "nor does a train-dev hyphen end a word, " * 9
    errors = np.arange(2_000) % 4 == 0
    slices = yn.find_slices(errors, {"wide  name": np.arange(2_000) % 2 == 0, "other": np.arange(2_000) % 4 < 2})
    review = replace(run.error_analysis, slices=slices, notes=(note,))
    page = markup(replace(run, results={"error_analysis": review}))
    assert f"<p>{note}</p>" in page
    assert " and " in slices.slices[0].description
    assert f"<td>{slices.slices[0].description}</td><td>500</td>" in page.replace("\n  ", " ")
    assert "-\n" not in str(review)


def test_a_functions_folder_has_a_report_too():
    curve = yn.learning_curve(Classifier, loader(TRAIN), loader(DEV), trainer=QUIET, sizes=[0.3, 0.6, 1.0], workers=1)
    main(["report", str(curve.run_dir), "--output", "curve.html"])
    assert (yn.load(curve.run_dir).learning_curve, yn.load(curve.run_dir).is_finished) == (curve, True)
    assert "Will more data help?" in Path("curve.html").read_text()


def test_tags_join_the_advice():
    callback = analysed(with_mistakes(200, range(20)))
    rows = [row | {"blurry": "x"} for row in rows_of(callback.sheet)]
    assert yn.load(callback.run_dir, sheet=saved(rows)).advice.items[0].action.endswith("tagged 'blurry'")
    with pytest.raises(ValueError, match="not of this run's examples"):
        yn.load(analysed(with_mistakes(200, range(20), seed=1)).run_dir, sheet="tagged.csv")
    saved(rows, callback.sheet)
    callback._runtime.trainer.validate(Echo(), loader(with_mistakes(200, range(20))), verbose=False)
    assert yn.load(callback.run_dir).advice.items[0].gain.value == pytest.approx(0.1)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def edited(change):
    return lambda content: json.dumps(change(json.loads(content))).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("decomposition.json", lambda content: content[:99], r"decomposition\.json can't be read"),
        ("noise.json", lambda content: pickle.dumps(Trap()), r"noise\.json can't be read"),
        ("error_analysis.dev.parquet", lambda content: pickle.dumps(Trap()), r"dev\.parquet can't be read"),
        (
            "scorecard.json",
            edited(lambda document: document | {"format_version": 99}),
            r"scorecard\.json has format 99",
        ),
        (
            "verification.json",
            edited(lambda document: document | {"result": {"cases": 1}}),
            r"verification\.json is damaged",
        ),
        ("decomposition.json", edited(lambda document: document | {"history": [3]}), r"decomposition\.json is damaged"),
    ],
)
def test_damage_is_named_and_nothing_is_executed(everything, name, damage, message):
    path = Path(shutil.copytree(everything[0].run_dir, "run"), name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        main(["report", "run"])
    assert not Path("executed").exists()


@pytest.mark.parametrize(("folder", "message"), [("nowhere", "nowhere does not exist"), (".", "holds no results")])
def test_a_missing_run(folder, message):
    with pytest.raises(ValueError, match=message):
        yn.load(folder)


def test_a_run_knows_its_schedule_and_whether_its_callbacks_share_a_dev_set():
    class Decaying(Classifier):
        def configure_optimizers(self):
            return [optimizer := super().configure_optimizers()], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    for module, dev in ((Classifier(), None), (Decaying(), {"a": TRAIN_DEV, "b": TEST})):
        trainer(diagnosis := yn.ErrorDecomposition(dev=dev), yn.ErrorAnalysis()).fit(module, loader(TRAIN), loader(DEV))
        run = yn.load(diagnosis.run_dir)
        assert (run.has_decayed, run.is_one_dev) == (dev is not None, dev is None)
    assert [set(own.sure_errors) for own in run.decomposition.dev_sets.values()] == [{"train", "dev"}] * 2
