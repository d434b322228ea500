"""What only a GPU has: cuDNN, TF32, fused kernels, a gradient scaler, pinned memory, NCCL."""

from functools import partial

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, TensorDataset
from torchmetrics.classification import MulticlassAUROC

import yearning as yn
from tests.contract import together
from tests.noise.test_kinds import KINDS, background, hiss, snr_db
from tests.search import models
from tests.support import ACCELERATOR, DEV, TRAIN, Classifier, loader, trainer

pytestmark = pytest.mark.skipif(ACCELERATOR != "cuda", reason="needs TEST_ACCELERATOR=cuda")


def pictures(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (count,), generator=generator)
    images = torch.randn(count, 3, 32, 32, generator=generator) + 0.1 * F.one_hot(labels, 3)[..., None, None]
    return TensorDataset(images, labels, torch.full((count,), seed))


PICTURES, DEV_PICTURES = ConcatDataset([pictures(64, 0), pictures(192, 1)]), pictures(150, 2)


def convolutional():
    blocks = [(nn.Conv2d(a, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for a in (3, *[64] * 7)]
    return nn.Sequential(*sum(blocks, ()), nn.AvgPool2d(32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 3))


class Recurrent(nn.Module):
    """cuDNN keeps the state of its dropout apart from torch's generator."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(96, 64, 2, batch_first=True, dropout=0.2), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(self.lstm(x.view(-1, 32, 96))[0].mean(1))


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(96, 3, 128, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False), nn.Linear(96, 3)

    def forward(self, x):
        return self.head(self.encoder(x.view(-1, 32, 96)).mean(1))


class Fused(Classifier):
    weights = None

    def loss(self, batch):
        images, labels, source = batch
        if self.weights is None or not self.training:
            return F.cross_entropy(self(images), labels)
        return (F.cross_entropy(self(images), labels, reduction="none") * images.new(self.weights)[source]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02, momentum=0.9, fused=True)


HALVES = {"16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}
every_net = pytest.mark.parametrize("net", [convolutional, Recurrent, Attentive])
every_precision = pytest.mark.parametrize("precision", ["32-true", "tf32", *HALVES])


@pytest.fixture
def fit(net, precision, monkeypatch):
    """Gives the module after a fit that can be repeated bit for bit."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")

    def fitted(*callbacks, weights=None):
        L.seed_everything(0, verbose=False)
        module = Fused(net())
        module.weights = weights
        options = {"precision": precision.replace("tf32", "32-true"), "deterministic": True}
        pinned = partial(loader, batch_size=32, pin_memory=True)
        trainer(*callbacks, **options).fit(module, pinned(PICTURES, shuffle=True), pinned(DEV_PICTURES))
        return module

    yield fitted
    torch.set_float32_matmul_precision("highest")
    torch.use_deterministic_algorithms(False)


@torch.no_grad()
def error_of(module, data, precision):
    module.eval().to(ACCELERATOR)
    with torch.autocast(ACCELERATOR, HALVES.get(precision), enabled=precision in HALVES):
        wrong = [module(x.to(ACCELERATOR)).argmax(1).cpu() != y for x, y, _ in loader(data, batch_size=32)]
    return torch.cat(wrong).double().mean().item()


@every_net
@every_precision
def test_observers_change_nothing_and_are_right(fit, precision):
    callbacks = (
        whole := yn.ErrorDecomposition(metrics=MulticlassAUROC(3)),
        mistakes := yn.ErrorAnalysis(),
        curve := yn.LearningCurve(sizes=[64, 128], repeats=1),
        yn.Scorecard(minimize="val_loss", satisfice={"latency_ms": "< 1e4"}),
    )
    module = fit(*callbacks)
    assert together.are_equal(module, fit())
    dev = error_of(module, DEV_PICTURES, precision)
    assert [whole.result.dev.value, mistakes.result.error.value, curve.result.dev[-1].value] == pytest.approx([dev] * 3)
    assert whole.result.train.value == pytest.approx(error_of(module, PICTURES, precision))
    assert [run.failure for run in curve.result.runs] == [None] * 3


@every_net
@every_precision
def test_weighting_is_as_by_hand(fit):
    def vector(module):
        return nn.utils.parameters_to_vector(module.parameters())

    plain, by_hand = vector(fit()), vector(fit(weights=[2, 2 / 3]))
    assert torch.equal(vector(fit(yn.LossWeighting([1, 1]))), plain)
    assert (vector(fit(yn.LossWeighting())) - by_hand).norm() <= 0.05 * (plain - by_hand).norm()


def test_every_callback_under_nccl(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    try:
        alone = together.fit(together.interventions(), strategy="ddp", devices=1)
        module = together.fit(callbacks := together.everything(seed=0), strategy="ddp", devices=1)
    finally:
        torch.distributed.destroy_process_group()
    assert together.are_equal(module, alone)
    together.check_figures(callbacks, module)


def test_fits_that_share_a_gpu_give_the_same_curve():
    def curve(**options):
        L.seed_everything(0, verbose=False)
        callback = yn.LearningCurve(sizes=[32, 64], repeats=2, **options)
        trainer(callback).fit(Classifier(), loader(TRAIN, shuffle=True), loader(DEV))
        return [list(errors) for errors in callback.result.dev_errors]

    assert curve(workers=2, devices=[0]) == curve()


def test_observers_leave_no_memory_on_the_gpu():
    def used(*callbacks):
        seen = []
        note = LambdaCallback(on_train_epoch_start=lambda *_: seen.append(torch.cuda.memory_allocated()))
        trainer(note, *callbacks, max_epochs=6).fit(Fused(convolutional()), loader(PICTURES), loader(DEV_PICTURES))
        return seen[-1] - seen[2]

    assert used(yn.ErrorDecomposition(metrics=MulticlassAUROC(3)), yn.ErrorAnalysis()) <= used() + 2**16


@pytest.mark.parametrize("name", [name for name in KINDS if name != "Typos"])
@pytest.mark.parametrize("place", ["cpu", ACCELERATOR])
def test_noise_stays_on_the_gpu_and_draws_from_its_generator_alone(name, place):
    kind, batch = KINDS[name][0](), KINDS[name][1]().to(ACCELERATOR)
    state = torch.cuda.get_rng_state()
    first, again, other = (kind(batch, generator=torch.Generator(place).manual_seed(seed)) for seed in (0, 0, 1))
    assert (first.device, first.dtype, first.shape) == (batch.device, batch.dtype, batch.shape)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("kind", [lambda: background([hiss(900)]), lambda: yn.noise.Colored(snr_db=5, exponent=1)])
def test_the_ratio_of_signal_to_noise_with_padding(kind):
    batch, lengths = torch.randn(3, 2_000, device=ACCELERATOR), torch.tensor([2_000, 700, 100], device=ACCELERATOR)
    noisy = kind()(batch, generator=torch.Generator(ACCELERATOR), lengths=lengths)
    for clean, made, length in zip(batch, noisy, lengths, strict=True):
        assert snr_db(clean[:length], made[:length]) == pytest.approx(5, abs=0.01)
        assert torch.equal(clean[length:], made[length:])


@pytest.mark.parametrize("kind", models.KINDS)
@pytest.mark.parametrize("settings", [{}, {"num_beams": 1}, {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2}])
def test_search_gives_what_generate_gives(kind, settings):
    model, inputs = models.tiny(kind), models.inputs_for(kind)
    options = {"num_beams": 3, "max_new_tokens": 9} | models.OWN_OPTIONS.get(kind, {}) | settings
    tokens, scores = zip(*(models.generated(model, item, options) for item in inputs), strict=True)
    cases = yn.verify_search(model.to(ACCELERATOR), inputs, [[12] * 30] * len(inputs), generate=options).cases
    found = yn.search.fast_generate(model, inputs, **options)
    assert [list(map(int, case.output_tokens.tokens)) for case in cases] == [item.tokens for item in found] == [*tokens]
    assert [case.output_score for case in cases] == pytest.approx(scores, abs=1e-2)


RANDOM = np.random.default_rng(0)
SCORES, MISTAKES = RANDOM.random((400, 3)), RANDOM.random((2, 400)) < 0.2
FUNCTIONS = {
    "decompose": lambda on: yn.decompose(train=on(MISTAKES[0]), dev=on(MISTAKES[1])).dev,
    "compare": lambda on: yn.compare(on(MISTAKES[0]), on(MISTAKES[1])).difference,
    "choose_threshold": lambda on: yn.choose_threshold(on(SCORES[:, 0]), on(MISTAKES[0])).threshold,
    "find_slices": lambda on: str(yn.find_slices(on(SCORES[:, 0] > 0.8), {"a": on(SCORES[:, 0])})),
    "find_label_errors": lambda on: str(
        yn.find_label_errors(on(MISTAKES[0].astype(int)), on(SCORES / SCORES.sum(1, keepdims=True)))
    ),
    "importance_weights": lambda on: str(yn.importance_weights(on(SCORES[:300]), on(SCORES[300:] + 0.1))),
    "forecast": lambda on: yn.forecast(on([100, 200, 400]), on([0.5, 0.375, 0.25]), at=800),
    "hold_out": lambda on: list(yn.hold_out(pictures(400, 0), 0.1, stratify=on(MISTAKES[0]))[1].indices),
    "beam_search": lambda on: decoded(on(models.table(0)), on([0, 1])),
}


def decoded(table, inputs):
    found = yn.beam_search(lambda tokens, state: (table[state, 0, tokens[:, -1]], state), inputs, start=0, end=1)
    return [item.tokens for item in found]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_take_tensors_on_the_gpu(name):
    assert FUNCTIONS[name](partial(torch.as_tensor, device=ACCELERATOR)) == FUNCTIONS[name](torch.as_tensor)
