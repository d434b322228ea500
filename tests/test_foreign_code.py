"""Modules that were not written for us, under every callback, with no `predict=`."""

from dataclasses import dataclass
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.demos import boring_classes, lstm, transformer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchmetrics import Accuracy

import yearning as yn
from tests.support import DEV, TRAIN, VALUES, Classifier, blobs, diagnose, error_rate, errors_of, loader, trainer


@dataclass
class Foreign:
    module: L.LightningModule
    data: Dataset  # the last third is dev
    mistakes: callable  # of a batch: whether each target is missed, or its squared error
    noise: object
    collate: callable = None


class Offline:
    def prepare_data(self):
        """Lightning's language demos would download their text."""


def text():
    words = np.random.default_rng(0).integers(12, size=(150, 5)).cumsum(1) % 12
    Path("wikitext-2.txt").write_text("\n".join(" ".join(map(str, line)) for line in words))
    return transformer.WikiText2(Path(), block_size=7, download=False)


def masking():
    return yn.noise.TokenNoise(0.1, special_ids=[0], mask_id=1)


def boring():
    module = boring_classes.BoringModel()
    return Foreign(
        module, boring_classes.RandomDataset(32, 120), lambda x: (module(x) - 1) ** 2, yn.noise.Gaussian(0.1)
    )


def demo_transformer():
    module = type("Demo", (Offline, transformer.LightningTransformer), {})(13)
    module.model = transformer.Transformer(13, ninp=8, nhid=8, nlayers=1)
    return Foreign(module, text(), lambda batch: module(*batch).argmax(1) != batch[1].flatten(), masking())


def demo_lstm():
    """It carries its hidden state from batch to batch."""
    hooks = {"on_train_epoch_start": lstm.LightningLSTM.on_train_epoch_end, "on_train_epoch_end": lambda self: None}
    module = type("Demo", (Offline, lstm.LightningLSTM), hooks)(13)
    net = module.model = lstm.SimpleLSTM(13, 8, 8, 2)

    def mistakes(batch):
        return net(batch[0], net.init_hidden(len(batch[0])))[0].argmax(1) != batch[1].flatten()

    return Foreign(module, text(), mistakes, masking())


class Pretrained(L.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model, self.outputs = model, []

    def training_step(self, batch, batch_idx):
        return self.model(**batch)[0]

    def validation_step(self, batch, batch_idx):
        self.outputs.append(self.model(**batch).loss)

    def on_validation_epoch_end(self):
        self.log("val_loss", torch.stack(self.outputs).mean())
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def sentences():
    from tests.search.models import tokenizer

    generator, letters = np.random.default_rng(0), tokenizer()
    return letters, [letters("".join(generator.choice(list("abcd"), size))) for size in generator.integers(5, 12, 120)]


def distilbert():
    hf, (letters, rows) = pytest.importorskip("transformers"), sentences()
    config = hf.DistilBertConfig(vocab_size=len(letters), dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    model = hf.DistilBertForSequenceClassification(config)
    data = [dict(row, label=row["input_ids"][0] % 2) for row in rows]

    def mistakes(batch):
        return model(**batch).logits.argmax(1) != batch["labels"]

    return Foreign(Pretrained(model), data, mistakes, masking(), hf.DataCollatorWithPadding(letters))


def gpt():
    hf, (letters, rows) = pytest.importorskip("transformers"), sentences()
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=len(letters), n_embd=8, n_layer=1, n_head=2, n_positions=16))

    def mistakes(batch):
        targets = batch["labels"][:, 1:]
        return (model(**batch).logits[:, :-1].argmax(2) != targets)[targets != -100]

    return Foreign(Pretrained(model), rows, mistakes, masking(), hf.DataCollatorForLanguageModeling(letters, mlm=False))


class Frozen(L.LightningModule):
    def __init__(self, backbone, features):
        super().__init__()
        self.backbone, self.head = backbone.requires_grad_(False).eval(), nn.Linear(features, 3)
        self.accuracy = Accuracy("multiclass", num_classes=3)

    def forward(self, images):
        return self.head(self.backbone(images))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1], label_smoothing=0.1)

    def validation_step(self, batch, batch_idx):
        self.accuracy(self(batch[0]), batch[1])
        self.log("val_accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.head.parameters(), 0.01)


def frozen(backbone=None, features=4):
    small = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    module = Frozen(backbone or nn.Sequential(*small), features)
    data = [(x[:3, None, None] + torch.randn(3, 8, 8), y) for x, y in blobs(120, 0)]
    return Foreign(module, data, lambda batch: module(batch[0]).argmax(1) != batch[1], yn.noise.Gaussian(0.1))


def resnet():
    return frozen(pytest.importorskip("timm").create_model("resnet18", num_classes=0), 512)


@pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensor|eval mode)")
@pytest.mark.parametrize("make", [boring, demo_transformer, demo_lstm, distilbert, gpt, frozen, resnet])
def test_every_callback_reads_it_unaided(make):
    L.seed_everything(0)
    case = make()
    (train, train_dev), dev = yn.hold_out(Subset(case.data, range(80)), 16), Subset(case.data, range(80, 120))
    callbacks = (
        diagnosis := yn.ErrorDecomposition(train_dev=train_dev),
        analysis := yn.ErrorAnalysis(),
        curve := yn.LearningCurve(sizes=[16, 32], repeats=1, workers=1),
        yn.Scorecard(minimize="latency_ms"),
        yn.LossWeighting([1, 1], sources=np.arange(64) % 2),
        yn.NoiseAugmentation(case.noise),
    )
    loaders = (DataLoader(data, 8, shuffle=data is train, collate_fn=case.collate) for data in (train, dev))
    trainer(*callbacks).fit(case.module, *loaders)

    case.module.eval()
    with torch.no_grad():
        truth = {
            name: case.mistakes(next(iter(DataLoader(data, 99, collate_fn=case.collate)))).double().mean().item()
            for name, data in {"train": train, "train_dev": train_dev, "dev": dev}.items()
        }
    assert errors_of(diagnosis.result) == pytest.approx(truth, rel=1e-4)
    assert [analysis.result.error.value, curve.result.dev[-1].value] == pytest.approx([truth["dev"]] * 2, rel=1e-4)
    assert all(callback.result is not None for callback in callbacks)
    assert not any(run.failure for run in curve.result.runs)
    assert ("carries a state" in diagnosis.result.notes[0] and diagnosis.result.verdict == "withheld") == (
        make is demo_lstm
    )
    assert (yn.load(diagnosis.run_dir).frozen_share > 0.8) == (make in (frozen, resnet))


# Random transforms, in torchvision's manner.


@dataclass
class Compose:
    transforms: list

    def __call__(self, x):
        for step in self.transforms:
            x = step(x)
        return x


@dataclass
class Transformed(Dataset):
    examples: Dataset
    transform: Compose

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        return self.transform(self.examples[index][0]), self.examples[index][1]


def step(name, function):
    return type(name, (), {"__call__": staticmethod(function)})()


def padded(x):
    return F.pad(x, (2, 2))


JITTER, NORMALIZE = step("RandomJitter", lambda x: x + torch.randn_like(x)), step("Normalize", lambda x: x / 2)
JITTER_A_LITTLE = step("RandomJitter", lambda x: x + torch.randn_like(x) / 9)
PAD, BLUR = step("Lambda", padded), step("Smear", lambda x: x + x.roll(1))
CROP, CENTRE = step("RandomCrop", lambda x: x.roll(int(torch.randint(4, ())))[:6]), step("CenterCrop", lambda x: x[2:8])


@pytest.mark.parametrize(
    ("train_steps", "dev_steps"),
    [([JITTER, NORMALIZE], [NORMALIZE]), ([PAD, CROP, Compose([JITTER, NORMALIZE])], [PAD, CENTRE, NORMALIZE])],
)
def test_train_is_measured_without_its_random_transforms(train_steps, dev_steps):
    def fit(*callbacks):
        L.seed_everything(0)
        trainer(*callbacks).fit(module := Classifier(), loader(train, shuffle=True), loader(dev))
        return module

    whole, dev = Transformed(TRAIN, Compose(train_steps)), Transformed(DEV, Compose(dev_steps))
    train, train_dev = yn.hold_out(ConcatDataset([whole]), 40)
    module = fit(diagnosis := yn.ErrorDecomposition(train_dev=train_dev), curve := yn.LearningCurve(workers=1))
    for name, rows in zip(("train", "train_dev"), yn.hold_out(ConcatDataset([TRAIN]), 40), strict=True):
        inputs, labels = next(iter(DataLoader(rows, 999)))
        truth = error_rate(module, torch.utils.data.TensorDataset(inputs / 2, labels))
        assert diagnosis.result.errors[name].value == pytest.approx(truth)
    assert "withheld" not in (diagnosis.result.verdict, curve.result.verdict)
    assert curve.result.train[-1].value == pytest.approx(diagnosis.result.train.value)
    assert "measured without Random" in str(diagnosis.result)
    assert whole.transform.transforms == train_steps
    assert all(map(torch.equal, module.parameters(), fit().parameters(), strict=True))


@pytest.mark.parametrize(
    ("train_steps", "dev_steps"),
    [
        ([JITTER, NORMALIZE], [BLUR, NORMALIZE]),  # dev's own step may stand in for the random one
        ([PAD, CROP], [step("Lambda", lambda x: x)]),  # without the crop, the examples have another shape
        ([JITTER, step("Shake", JITTER)], [step("Shake", lambda x: x)]),  # a random step of no known name
        ([step("RandomTurn", lambda x: -x), JITTER_A_LITTLE], []),  # what training always does is no augmentation
        ([PAD, CROP], [PAD, step("CenterCrop", lambda x: x[4:])]),  # a framing that training never shows
    ],
)
def test_where_dev_does_not_show_how_the_verdict_is_withheld(train_steps, dev_steps):
    train, dev = Transformed(TRAIN, Compose(train_steps)), Transformed(DEV, Compose(dev_steps))
    assert diagnose(Classifier(), train, dev).result.verdict == "withheld"


def test_a_transform_that_is_replaced_during_the_fit_is_followed():
    class Rescaling(Classifier):
        def on_train_epoch_start(self):
            train.transform = Compose([JITTER, step("Normalize", lambda x, by=self.current_epoch + 1: x * by)])

    train = Transformed(TRAIN, Compose([JITTER, NORMALIZE]))
    result = diagnose(module := Rescaling(), train, Transformed(DEV, Compose([NORMALIZE]))).result
    assert result.train.value == pytest.approx(error_rate(module, TRAIN, lambda x: module(2 * x)))


def test_a_dev_set_that_only_the_callback_has_shows_how_too():
    train, dev = Transformed(TRAIN, Compose([JITTER])), Transformed(DEV, Compose([]))
    with pytest.warns(UserWarning, match="no `val_dataloader`"):
        result = diagnose(module := Classifier(), train, None, dev=dev).result
    assert result.train.value == pytest.approx(error_rate(module, TRAIN))


def test_a_dataset_that_a_copy_would_harm_is_not_copied():
    class Closing(Transformed):
        def __del__(self):
            closed.append(True)

    class Forwarding(Subset):
        transform = property(
            lambda self: self.dataset.transform, lambda self, new: setattr(self.dataset, "transform", new)
        )

    closed, inner = [], Transformed(TRAIN, Compose([JITTER]))
    for train in (kept := Closing(TRAIN, Compose([JITTER])), Forwarding(inner, range(99))):
        diagnose(Classifier(), train, Transformed(DEV, Compose([])))
    assert not closed
    assert kept.transform.transforms == inner.transform.transforms == [JITTER]


def test_a_validation_step_may_log_a_second_loss_in_other_units():
    class Regressor(Classifier):
        def loss(self, batch):
            return F.mse_loss(self(batch[0])[:, 0], batch[1] / 10)

        def validation_step(self, batch, batch_idx):
            guess = self(batch[0])[:, 0]
            self.log_dict({"loss": F.mse_loss(guess, batch[1] / 10), "mae": F.l1_loss((guess * 10).round(), batch[1])})

    result = diagnose(module := Regressor(), *VALUES).result
    assert result.dev.value == pytest.approx(module.eval().loss(VALUES[1][:]).item())


def test_a_random_sample_that_is_kept_for_logging_is_no_carried_state():
    class Sampling(Classifier):
        def __init__(self):
            super().__init__()
            self.sample = None

        def forward(self, x):
            self.sample = x + torch.randn_like(x)
            return self.net(x)

    assert diagnose(Sampling()).result.verdict != "withheld"
