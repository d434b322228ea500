import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import TensorBoardLogger
from sklearn.metrics import confusion_matrix
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F
from torch.utils.data import Subset, TensorDataset

import yearning as yn
from tests.review.helpers import analysed, ids_of, rows_of, saved, with_mistakes
from tests.support import TRAIN, Classifier, Echo, Examples, Stream, loader, outputs, trainer, with_loss
from yearning.analysis.review.eyeball import Division, seeded_order
from yearning.analysis.review.rules import Errors, judge

WRONG = range(0, 5_000, 5)
DEV = with_mistakes(5_000, WRONG)


def never_trained(dev, **options):
    stop = LambdaCallback(on_train_batch_start=lambda *_: pytest.fail("it trained"))
    trainer(yn.ErrorAnalysis(**options), stop).fit(Echo(), loader(dev), loader(dev, batch_size=500))


@pytest.mark.parametrize(("every", "eyeball"), [(5, 500), (20, 2_000)])
def test_a_hundred_mistakes_take_500_or_2000_examples(every, eyeball):
    wrong = seeded_order(np.arange(5_000), 0)[every - 1 :: every]
    callback = analysed(with_mistakes(5_000, wrong))
    assert callback.result.examples == {"all": 5_000, "eyeball": eyeball, "blackbox": 5_000 - eyeball}
    assert ids_of(callback.sheet) == wrong[:100].tolist()


def test_the_order_is_the_same_in_every_run_and_release():
    assert seeded_order(np.arange(10), 0).tolist() == [2, 4, 6, 8, 5, 1, 7, 0, 9, 3]
    first = analysed(DEV).result.eyeball_ids
    longer = analysed(loader(with_mistakes(5_000, WRONG[::2]), shuffle=True)).result.eyeball_ids
    assert longer[: len(first)] == first != analysed(DEV, seed=1).result.eyeball_ids


def test_a_small_dev_set_is_all_eyeball():
    result = analysed(with_mistakes(300, range(140))).result
    assert (result.blackbox, result.mistakes["eyeball"]) == (None, 140)


def test_no_view_shows_a_blackbox_example(capsys):
    dev = Examples(DEV, lambda x, y: (x, y, f"secret-{x[0]:.7f}-{x[1]:.7f}"))
    module = with_loss(lambda self, batch: F.cross_entropy(self(batch[0]), batch[1]), base=Echo)
    callback = analysed(dev, module, {"logger": TensorBoardLogger(".")}, train_labels=False)
    files = (path.read_bytes().decode("latin-1") for path in callback.run_dir.parent.rglob("*") if path.is_file())
    seen = capsys.readouterr().out + "".join(files)
    shown = {index for index in WRONG if dev[index][2] in seen}
    assert shown == set(WRONG) & set(callback.result.eyeball_ids)
    assert (
        seen.count("secret-") == 3 * len(shown) == 300
    )  # in the sheet, on the card, and in the sheet that the page saves


def tagged(callback):
    rows = rows_of(callback.sheet)
    return saved([row | {"blurry": "x" * (n < 60), "reviewed": "x", "notes": f"=n{n}"} for n, row in enumerate(rows)])


def test_a_later_run_carries_the_work_over_and_sees_overfitting():
    first = analysed(DEV)
    sheet, ids = tagged(first), ids_of(first.sheet)
    before, fresh = sheet.read_bytes(), next(index for index in first.result.eyeball_ids if index % 5)
    dev = with_mistakes(5_000, {*WRONG, fresh} - set(ids[:50]))
    second = analysed(dev, sheet=sheet)
    assert (second.result.verdict, second.result.eyeball_ids) == ("eyeball_overfit", first.result.eyeball_ids)
    rows = {int(row["id"]): row for row in rows_of(second.sheet)}
    assert [rows[index]["status"] for index in [*ids, fresh]] == ["fixed"] * 50 + ["still wrong"] * 50 + ["new"]
    assert [(rows[index]["blurry"], rows[index]["notes"]) for index in ids] == [
        ("x" * (n < 60), f"'=n{n}") for n in range(100)
    ]
    assert second.result.tally.counts["blurry"] == 10
    assert sheet.read_bytes() == before

    third = analysed(dev, sheet=second.sheet, draw=2)
    assert third.result.verdict == "mistakes_found"
    assert not set(third.result.eyeball_ids) & set(first.result.eyeball_ids)
    assert third.result.examples["blackbox"] == 5_000 - len(third.result.eyeball_ids) - len(first.result.eyeball_ids)
    assert sum(row["blurry"] == "x" for row in rows_of(third.sheet)) == 60
    assert analysed(dev, sheet=third.sheet, draw=2).result.eyeball_ids == third.result.eyeball_ids


def test_improving_everywhere_is_called_overfitting_in_at_most_five_percent():
    def alarm(generator):
        division, before = Division(np.arange(3_000), 0, 500), generator.random(3_000) < 0.2
        after = np.where(before, generator.random(3_000) < 0.5, generator.random(3_000) < 0.03)
        first, second = (Errors(item * 1.0, np.ones(3_000), item, None, "", True) for item in (before, after))
        gap = judge(first, division, "dev", 1, None, None).gap.value
        return judge(second, division, "dev", 1, gap, None).verdict == "eyeball_overfit"

    assert np.mean([alarm(np.random.default_rng(seed)) for seed in range(300)]) <= 0.05


def test_tags_made_during_the_fit_and_in_the_runs_own_sheet_are_kept():
    sheet = saved(rows_of((first := analysed(DEV)).sheet))
    callback, dev = yn.ErrorAnalysis(sheet=sheet), loader(DEV, batch_size=500)
    fitter = trainer(callback, LambdaCallback(on_train_epoch_end=lambda *_: tagged(first)), max_epochs=1)
    fitter.fit(module := Echo(), dev, dev)
    assert callback.result.tally.counts["blurry"] == 60
    (own := callback.sheet).write_text("mine")
    fitter.validate(module, dev, verbose=False)
    assert (own.read_text(), callback.sheet.name) == ("mine", "mistakes.validate.csv")


def test_another_datasets_sheet_is_refused_before_training():
    sheet = tagged(analysed(DEV))
    with pytest.raises(ValueError, match=r"another dataset: row \d+ has the label"):
        never_trained(with_mistakes(5_000, WRONG, seed=1), sheet=sheet)
    with pytest.raises(ValueError, match="`origin` column says 5,000 examples, but dev has 4,000"):
        never_trained(Subset(DEV, range(4_000)), sheet=sheet)
    with pytest.raises(ValueError, match="`draw=2`"):
        yn.ErrorAnalysis(sheet=sheet, seed=3)


def test_sorted_labels_prove_nothing():
    first, other = (Subset(data, data[:][1].argsort()) for data in (DEV, with_mistakes(5_000, WRONG, seed=1)))
    sheet = tagged(analysed(first))
    with pytest.raises(ValueError, match="same_examples=True"):
        never_trained(other, sheet=sheet)
    rescaled = Examples(first, lambda x, y: (2 * x, y))
    assert analysed(rescaled, sheet=sheet, same_examples=True).result.tally.reviewed == 100


def test_mostly_one_class_proves_nothing_either():
    def skewed(seed):
        scores = with_mistakes(3_000, [], seed)[:][0]
        return TensorDataset(scores, (torch.rand(3_000, generator=torch.Generator().manual_seed(seed)) < 0.02).long())

    sheet = saved([row | {"correct_label": "1" * (n < 3)} for n, row in enumerate(rows_of(analysed(skewed(0)).sheet))])
    with pytest.raises(ValueError, match="same_examples=True"):
        never_trained(skewed(1), sheet=sheet)
    with pytest.raises(ValueError, match="`check` column"):
        yn.apply_corrections(skewed(1), sheet)


def test_a_baseline_before_the_fit_freezes_nothing():
    fitter, dev = trainer(callback := yn.ErrorAnalysis(), max_epochs=1), loader(DEV, batch_size=500)
    fitter.validate(with_loss(lambda self, batch: F.cross_entropy(-self(batch[0]), batch[1]), base=Echo), dev)
    fitter.fit(Echo(), dev, dev)
    assert callback.result.mistakes["eyeball"] == 100


def test_a_corrected_dataset_takes_the_same_sheet():
    rows = rows_of(analysed(DEV).sheet)
    sheet = saved([row | {"correct_label": row["prediction"] * (n < 30)} for n, row in enumerate(rows)])
    assert yn.tally(sheet).counts == {"mislabeled": 30}
    second = analysed(corrected := yn.apply_corrections(DEV, sheet), sheet=sheet)
    assert second.result.mistakes["eyeball"] == 70
    assert yn.apply_corrections(DEV, second.sheet).corrections == corrected.corrections
    with pytest.raises(ValueError, match=r"row 2: `correct_label` is '88'. Write a number below 2"):
        yn.apply_corrections(DEV, saved([rows[0] | {"correct_label": 88}]))


def test_slices_come_from_the_label_the_input_and_the_metadata():
    scores, labels = with_mistakes(4_000, [], classes=3)[:]
    site = pd.Series(np.arange(4_000) % 7, dtype="category")
    is_wrong = ((labels == 1) & torch.tensor(site == 3)) | (scores[:, 2] > 1.9)
    scores[is_wrong, 0] = 3
    options = {"class_names": ["a", "b", "c"], "feature_names": ["u", "v", "w"], "slices": {"first": range(9)}}
    dev = loader(TensorDataset(scores, labels), shuffle=True)
    found = analysed(dev, metadata=pd.DataFrame({"site": site}), **options).result.slices
    assert found.columns == ("site", "label", "u", "v", "w")
    assert found.slices[0].indices.tolist() == np.flatnonzero(is_wrong).tolist()
    assert found.named["first"].error.value == pytest.approx(is_wrong[:9].float().mean())


def test_tensorboard_gets_the_confusions():
    callback = yn.ErrorAnalysis(split="train")
    trainer(callback, logger=TensorBoardLogger(".")).fit(module := Classifier(), loader(TRAIN, shuffle=True))
    scores, labels = outputs(module, TRAIN)
    assert np.array_equal(callback.result.confusions.matrix, confusion_matrix(labels, scores.argmax(1)))
    assert sorted(ids_of(callback.sheet)) == np.flatnonzero(scores.argmax(1) != labels).tolist()
    tags = EventAccumulator(str(callback.run_dir.parent)).Reload().Tags()
    assert "yearning/train_mistakes/confusions" in tags["images"]
    assert "yearning/train_mistakes/top_confusions/text_summary" in tags["tensors"]
    assert "yearning/train_eyeball/error" in tags["scalars"]


def test_in_regression_a_tag_is_worth_the_error_that_it_is_on():
    targets = torch.randn(600, generator=torch.Generator().manual_seed(0))
    module = with_loss(lambda self, batch: F.mse_loss(self(batch[0]), batch[1]), base=Echo)
    rows = rows_of(analysed(TensorDataset(torch.zeros(600), targets), module).sheet)
    assert {int(row["id"]) for row in rows} == set(targets.abs().topk(60).indices.tolist())
    result = yn.tally(saved([row | {"reviewed": "x", "low": "x" * (float(row["label"]) < 0)} for row in rows]))
    low = targets[[int(row["id"]) for row in rows]].clamp(max=0)
    assert result.ceilings["low"].value == pytest.approx(low.square().sum().item() / 600, rel=1e-3)


def test_a_stream_shows_the_right_rows():
    dev = with_mistakes(700, [5, 650])
    rows = rows_of(analysed(Stream(dev), train_labels=False).sheet)
    assert {row["id"]: row["input"][:16] for row in rows} == {
        str(n): f"input[0]={dev[n][0][0]:.5g}, "[:16] for n in (5, 650)
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"age": [1, 2]}}, r"metadata\['age'\] for dev` has 2 values for 5,000"),
        ({"metadata": ["age"]}, r"metadata\['age'\]` could not be read"),
        ({"slices": {"old": [True]}}, r"slices\['old'\]` has 1 values"),
        ({"class_names": ["a"]}, "1 names, but the model has 2"),
        ({"feature_names": ["a"]}, "`feature_names` has 1"),
        ({"render": lambda x, y: x}, "missing 1 required"),
        ({"field": "image"}, "`field` is 'image'"),
        ({"tags": ["Label"]}, "another column"),
        ({"human_error": 5}, "not percents"),
        ({"draw": 2}, "Give `sheet=`"),
        ({"split": "test"}, "not for looking at"),
        ({"sheet": "nowhere.csv"}, "no sheet at"),
    ],
)
def test_bad_input_is_refused_before_training(options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        never_trained(DEV, **options)
