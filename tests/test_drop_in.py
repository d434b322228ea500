"""Modules that were not written for yearning are read correctly, or refused before training."""

import collections
import dataclasses

import lightning as L
import pytest
import pytorch_lightning
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset, default_collate
from torchmetrics.classification import MulticlassAccuracy

import yearning as yn
from tests.support import (
    DEV,
    QUIET,
    TEST,
    TRAIN,
    TRAIN_DEV,
    Classifier,
    Examples,
    diagnose,
    errors_of,
    loader,
    outputs,
    trainer,
    true_errors,
    with_loss,
)


def assert_read_correctly(module, forward=None, wrap=lambda data: data, **options):
    callback = diagnose(module, wrap(TRAIN), wrap(DEV), train_dev=wrap(TRAIN_DEV), **options)
    assert errors_of(callback.result) == pytest.approx(true_errors(module, forward))


def focal(logits, y):
    losses = F.cross_entropy(logits, y, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


LOSSES = {
    "functional": F.cross_entropy,
    "keywords": lambda logits, y: F.cross_entropy(target=y, input=logits),
    "module": nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2, 3]), label_smoothing=0.1, reduction="sum"),
    "nll": lambda logits, y: F.nll_loss(logits.log_softmax(1), y),
    "one-hot": lambda logits, y: F.cross_entropy(logits, F.one_hot(y, 3).float()),
    "focal": focal,
    "penalised": lambda logits, y: F.cross_entropy(logits, y) + F.mse_loss(logits, torch.zeros_like(logits)),
    "twice": lambda logits, y: F.cross_entropy(logits, y) + F.cross_entropy(logits, y, label_smoothing=0.5),
    "gathered": lambda logits, y: -logits.log_softmax(1).gather(1, y[:, None]).mean(),
    "indexed": lambda logits, y: -logits.softmax(1)[range(len(y)), y].log().mean(),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_classification_losses(loss):
    assert_read_correctly(with_loss(lambda self, batch: loss(self(batch[0]), batch[1])))


def test_no_forward_and_no_validation_step():
    class Bare(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Dropout(), nn.Linear(6, 3))

        def training_step(self, batch):
            return {"loss": F.cross_entropy(self.net(batch[0]), batch[1])}

        configure_optimizers = Classifier.configure_optimizers

    module = Bare()
    with pytest.warns(UserWarning, match="no `validation_step`"):
        assert_read_correctly(module, module.net)


@pytest.mark.parametrize("wrap", [lambda data: data, Examples])
def test_a_step_that_normalises_its_input_in_place(wrap):
    def loss(self, batch):
        return F.cross_entropy(self(batch[0].sub_(2).div_(-3).view(-1, 2, 3).flatten(1)), batch[1])

    module = with_loss(loss)
    assert_read_correctly(module, lambda x: module((x - 2) / -3), wrap)


def test_a_step_that_shifts_its_labels():
    module = with_loss(lambda self, batch: F.cross_entropy(self(batch[0]), batch[1] - 1))
    assert_read_correctly(module, wrap=lambda data: Examples(data, lambda x, y: (x, y + 1)))


def test_parameters_used_without_a_module():
    assert_read_correctly(
        with_loss(lambda self, b: F.cross_entropy(b[0] @ self.net.weight.T, b[1]), nn.Linear(6, 3, False))
    )


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="only older versions of torch can script")
@pytest.mark.filterwarnings("ignore:.*script:DeprecationWarning")
def test_a_scripted_net():
    assert_read_correctly(Classifier(torch.jit.script(Classifier().net)))


def test_a_last_layer_that_differs_from_batch_to_batch():
    class Routed(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Linear(6, 3)

        def forward(self, x):
            return self.weight(x)

    def loss(self, batch):
        x, y = batch
        return F.cross_entropy(self(x) if len(x) == 16 else F.linear(x, *self.net.parameters()), y)

    assert_read_correctly(with_loss(loss, Routed()))


Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Record:
    x: torch.Tensor
    y: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x, y: {"label": y, "name": "a", "image": x}, lambda batch: (batch["image"], batch.pop("label"))),
        (lambda x, y: (int(y), {"x": x}, 0.5), lambda batch: (batch[1]["x"], batch[0])),
        (Pair, lambda batch: (batch.x, batch.y)),
    ],
)
def test_batch_structures(pack, unpack):
    module = with_loss(lambda self, batch: Classifier.loss(self, unpack(batch)))
    assert_read_correctly(module, wrap=lambda data: Examples(data, pack))


def test_dataclass_batches():
    module = with_loss(lambda self, batch: Classifier.loss(self, (batch.x, batch.y)))
    assert_read_correctly(module, wrap=lambda data: loader(data, collate_fn=lambda e: Record(*default_collate(e))))


class AccuracyOnly(Classifier):
    def __init__(self):
        super().__init__()
        self.accuracy = MulticlassAccuracy(3, average="micro")

    def validation_step(self, batch, batch_idx):
        self.accuracy(self(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)


def test_a_validation_step_with_no_loss():
    assert_read_correctly(AccuracyOnly())


def test_a_validation_step_that_needs_its_epoch_hook():
    class Collecting(Classifier):
        def on_validation_epoch_start(self):
            self.losses = []

        def validation_step(self, batch, batch_idx):
            loss = self.loss(batch)
            self.losses.append(loss)

    module = Collecting()
    assert_read_correctly(module, fit={"num_sanity_val_steps": 0})
    assert len(module.losses) == 5


def test_the_model_that_validation_uses_is_the_one_measured():
    class Averaged(Classifier):
        def __init__(self):
            super().__init__()
            self.average = nn.Linear(6, 3)

        def validation_step(self, batch, batch_idx):
            self.log("val_loss", F.cross_entropy(self.average(batch[0]), batch[1]))

    module = Averaged()
    assert_read_correctly(module, module.average)


def test_a_model_that_needs_full_batches():
    module = with_loss(lambda self, batch: F.cross_entropy(self(batch[0].view(16, 6)), batch[1]))
    assert_read_correctly(module, wrap=lambda data: loader(data, drop_last=True))


@pytest.mark.parametrize("wrap", [lambda data: data, Examples])
def test_batches_are_never_joined_for_a_step_that_depends_on_its_batch(wrap):
    def centred(x):
        return module(x - x.mean(0))

    module = with_loss(lambda self, batch: F.cross_entropy(centred(batch[0]), batch[1]), nn.Linear(6, 3))
    nn.init.zeros_(module.net.weight)  # so that nothing shows before training
    result = diagnose(module, loader(wrap(TRAIN))).result
    expected = true_errors(module, lambda x: torch.cat([centred(part) for part in x.split(16)]), train=TRAIN, dev=DEV)
    assert errors_of(result) == pytest.approx(expected)
    assert expected["train"] != true_errors(module, centred)["train"]


def test_a_datamodule_with_transfer_hooks():
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            return loader(TRAIN, shuffle=True)

        def train_dev_dataloader(self):
            return loader(TRAIN_DEV)

        def val_dataloader(self):
            return loader(DEV)

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return -batch[0], batch[1]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] + self.trainer.training * torch.randn_like(batch[0]), batch[1]

    module, callback = Classifier(), yn.ErrorDecomposition()
    trainer(callback, max_epochs=3, check_val_every_n_epoch=2).fit(module, Data())
    assert errors_of(callback.result) == pytest.approx(true_errors(module, lambda x: module(-x)))


def test_the_pytorch_lightning_namespace():
    class Old(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(6, 3)

        forward, loss, configure_optimizers = Classifier.forward, Classifier.loss, Classifier.configure_optimizers
        training_step, validation_step = Classifier.training_step, Classifier.validation_step

    module, callback = Old(), yn.ErrorDecomposition(train_dev=TRAIN_DEV)
    stopping = pytorch_lightning.callbacks.EarlyStopping("yearning/dev/error")
    pytorch_lightning.Trainer(callbacks=[callback, stopping], **QUIET).fit(module, loader(TRAIN), loader(DEV))
    assert errors_of(callback.result) == pytest.approx(true_errors(module))


def test_a_hugging_face_classifier():
    config = transformers.BertConfig(
        vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, num_labels=3
    )
    module = with_loss(lambda self, batch: self.net(**batch).loss, transformers.BertForSequenceClassification(config))

    def tokens(x):
        return x.round().clamp(-4, 4).long() + 4

    def wrap(data):
        examples = Examples(data, lambda x, y: {"input_ids": tokens(x), "labels": y})
        return loader(examples, collate_fn=lambda rows: transformers.BatchEncoding(default_collate(rows)))

    assert_read_correctly(module, lambda x: module.net(tokens(x)).logits, wrap)


def counting(n, seed):
    """Sequences that count up, padded on the right: easy after a shift, impossible without."""
    generator = torch.Generator().manual_seed(seed)
    ids = (torch.randint(10, (n, 1), generator=generator) + torch.arange(8)) % 10
    return TensorDataset(
        ids, ids.masked_fill(torch.arange(8) >= torch.randint(3, 9, (n, 1), generator=generator), -100)
    )


def test_a_causal_language_model_that_shifts_its_labels_inside():
    config = transformers.GPT2Config(vocab_size=10, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    module = with_loss(lambda self, b: self.net(b[0], labels=b[1]).loss, transformers.GPT2LMHeadModel(config))
    result = diagnose(module, counting(100, 0), dev := counting(40, 1)).result
    logits, labels = outputs(module, dev, lambda ids: module.net(ids).logits)
    wrong = (logits[:, :-1].argmax(-1) != labels[:, 1:])[labels[:, 1:] != -100]
    assert (result.dev.value, result.error_name) == (pytest.approx(wrong.double().mean()), "error rate per token")


def refusals():
    def logits(self, batch):
        return self(batch[0])

    def mixup(self, batch):
        order = torch.randperm(len(batch[0]))
        mixed = self((batch[0] + batch[0][order]) / 2)
        return F.cross_entropy(mixed, batch[1]) + F.cross_entropy(mixed, batch[1][order])

    def masked(self, batch):
        scores, labels = logits(self, batch)[:, :, None].expand(-1, -1, 4), batch[1][:, None].expand(-1, 4)
        return (F.cross_entropy(scores, labels, reduction="none") * (batch[0][:, :4] > 0)).mean()

    def premasked(self, batch):
        mask = (batch[0][:, 3:] > 0).float()
        return F.mse_loss(logits(self, batch) * mask, batch[0][:, :3] * mask, reduction="sum") / mask.sum()

    def rescaled(self, batch):
        mask = (batch[0][:, 3:] > 0).float()
        return (F.l1_loss(logits(self, batch), batch[0][:, :3], reduction="none") * (mask / mask.mean())).mean()

    def side_loss(self, batch):
        hinge = (1 - logits(self, batch) * F.one_hot(batch[1], 3)).relu().mean()
        return hinge + F.mse_loss(logits(self, batch), batch[0][:, :3])

    def contrastive(self, batch):
        return F.cross_entropy(logits(self, batch) @ logits(self, batch).T, torch.arange(len(batch[0])))

    yield pytest.param(lambda self, batch: logits(self, batch).square().mean(), "no loss that we know", id="unknown")
    yield pytest.param(lambda s, b: F.cross_entropy(s(b[0]) - F.one_hot(b[1], 3), b[1]), "on the labels", id="margin")
    yield pytest.param(premasked, "masks its loss by hand", id="masked before the loss")
    yield pytest.param(rescaled, "masks its loss by hand", id="scaled mask")
    yield pytest.param(mixup, "2 losses", id="mixup")
    yield pytest.param(masked, "masks its loss by hand", id="masked")
    yield pytest.param(side_loss, "more of the batch", id="side loss")
    yield pytest.param(contrastive, "depends on the other examples", id="contrastive")
    yield pytest.param(lambda s, b: F.mse_loss(s(b[0]), s(-b[0])), "come from a model", id="consistency")
    yield pytest.param(lambda s, b: F.mse_loss(s(b[0]), torch.randn(len(b[0]), 3)), "on chance", id="diffusion")
    yield pytest.param(lambda s, b: F.cross_entropy(s(b[0])[b[1] > 0], b[1][b[1] > 0]), "same number", id="filtered")


@pytest.mark.parametrize(("loss", "reason"), list(refusals()))
def test_what_would_be_misread_is_refused_before_training(loss, reason):
    module = with_loss(loss)
    with pytest.raises(
        ValueError, match=rf"(?s){reason}.*def predict\(module, batch\):.*return module\(x\), y"
    ) as error:
        diagnose(module)
    assert ("counted = ..." in str(error.value)) == (reason in ("masks its loss by hand", "same number"))
    assert module.trainer.global_step == 0
    assert_read_correctly(module, predict=lambda module, batch: (module(batch[0]), batch[1]))


def test_a_validation_step_that_runs_another_model_without_a_loss_is_refused():
    class Flipping(AccuracyOnly):
        def validation_step(self, batch, batch_idx):
            self.accuracy(self(batch[0].flip(1)), batch[1])

    with pytest.raises(ValueError, match="runs the model its own way"):
        diagnose(Flipping())


def test_augmentation_inside_the_only_step_is_refused():
    class Noisy(Classifier):
        validation_step = L.LightningModule.validation_step

        def loss(self, batch):
            return super().loss((batch[0] + torch.randn_like(batch[0]), batch[1]))

    with pytest.raises(ValueError, match="different outputs each time"):
        diagnose(Noisy(), val=None, dev=DEV)


def test_the_predict_to_write_fits_dict_batches():
    module = with_loss(lambda self, batch: self(batch["image"]).sum())
    train, dev = (Examples(data, lambda x, y: {"image": x, "label": y}) for data in (TRAIN, DEV))
    with pytest.raises(ValueError, match=r"return module\(batch\['image'\]\), batch\['label'\]"):
        diagnose(module, train, dev)


def raw(data):
    return TensorDataset(data[:][0] * 50 + 100, data[:][1])


def scaled(batch):
    return (batch[0] - 100) / 50, batch[1]


def test_each_split_is_prepared_by_the_step_written_for_it():
    class Scaling(Classifier):
        def training_step(self, batch, batch_idx):
            return self.loss(scaled(batch))

        def test_step(self, batch, batch_idx):
            self.loss((-batch[0], batch[1]))

    callback = diagnose(module := Scaling(), raw(TRAIN), train_dev=raw(TRAIN_DEV))
    module.trainer.test(module, loader(TensorDataset(-TEST[:][0], TEST[:][1])), verbose=False)
    assert errors_of(callback.result) == pytest.approx(true_errors(module) | true_errors(module, test=TEST))


def test_dev_batches_with_a_field_that_training_batches_lack():
    class Named(Classifier):
        def validation_step(self, batch, batch_idx):
            x, y, _ = batch
            self.loss((x, y))

    result = diagnose(module := Named(), val=Examples(DEV, lambda x, y: (x, y, "name")), train_dev=TRAIN_DEV).result
    assert errors_of(result) == pytest.approx(true_errors(module))


def test_scaling_that_only_training_batches_get_is_refused():
    class Hooked(Classifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return scaled(batch) if self.trainer.training else batch

    with pytest.raises(ValueError, match="reach dev's scale only in training"):
        diagnose(Hooked(), raw(TRAIN))
    trainer(callback := yn.ErrorDecomposition(train=TRAIN)).fit(module := Hooked(), loader(raw(TRAIN)), loader(DEV))
    assert errors_of(callback.result) == pytest.approx(true_errors(module, train=TRAIN, dev=DEV))


def test_any_other_fixed_change_to_training_batches_withholds_the_verdict():
    class Hooked(Classifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0].flip(1) if self.trainer.training else batch[0], batch[1]

    result = diagnose(Hooked()).result
    assert result.verdict == "withheld"
    assert "only in training, and not at random" in result.notes[0]


def test_a_prior_that_only_training_adds_is_refused():
    class Adjusted(AccuracyOnly):
        def loss(self, batch):
            return F.cross_entropy(self(batch[0]) + torch.tensor([3.0, 0, -3]), batch[1])

    with pytest.raises(ValueError, match="runs the model its own way"):
        diagnose(Adjusted())


def test_augmentation_that_begins_after_a_warm_up_gives_no_number():
    class Warming(Classifier):
        validation_step = L.LightningModule.validation_step

        def loss(self, batch):
            return super().loss((batch[0] + self.current_epoch * torch.randn_like(batch[0]), batch[1]))

    with pytest.warns(UserWarning, match="different outputs each time"):
        assert len(diagnose(Warming(), val=None, dev=DEV).history) == 1


@pytest.mark.parametrize("pool", [nn.MaxPool2d(3, 2, 1), lambda x: F.max_pool2d(x, 2, return_indices=True)[0]])
def test_pooling_in_another_layout_gives_the_same_outputs(pool):
    def loss(self, batch):
        pooled = pool(self.net[0](batch[0]).view(-1, 8, 4, 4))
        return F.cross_entropy(self.net[1](pooled.view(-1, 32)), batch[1])

    def forward(x):
        return module.net[1](pool(module.net[0](x).view(-1, 8, 4, 4)).flatten(1))

    module = with_loss(loss, nn.Sequential(nn.Linear(6, 128), nn.Linear(32, 3)))
    assert errors_of(diagnose(module, train_dev=TRAIN_DEV).result) == pytest.approx(true_errors(module, forward))
