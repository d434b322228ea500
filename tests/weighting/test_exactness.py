"""Training with `LossWeighting` is training on a loss that was weighted by hand, or it is refused."""

from functools import partial

import lightning as L
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader

import yearning as yn
from tests.support import loader, trainer
from tests.weighting.cases import (
    BALANCED,
    DATA,
    EXACT,
    INEXACT,
    Net,
    Slope,
    by_example,
    contrastive,
    each,
    gradients,
    plain,
    plain_by_hand,
    trained,
)

REFUSAL = r"(?s)can't weight this training_step exactly.*yearning\.weighted_mean\(self, "
# The mask drops a row, so the errors of that step can't be read. It is weighted all the same.
UNREAD = pytest.mark.filterwarnings("ignore:yearning skipped an evaluation")
every_exact_step = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[UNREAD] * ("mask" in name)) for name in EXACT]
)


def explicit(m, x, y):
    return yn.weighted_mean(m, each(m(x), y))


def assert_as_by_hand(step, by_hand, tolerance=1e-5, kind=Net, **options):
    expected = trained(partial(kind, by_hand, BALANCED), **options)
    unweighted = trained(partial(kind, step), **options)
    assert (trained(partial(kind, step), yn.LossWeighting(), **options) - expected).abs().max() <= tolerance
    assert (unweighted - expected).abs().max() > 0.01


@every_exact_step
def test_an_unchanged_step_trains_as_if_weighted_by_hand(name):
    assert_as_by_hand(*EXACT[name], max_epochs=3)


@every_exact_step
def test_weight_one_is_bit_identical(name):
    module = partial(Net, EXACT[name][0])
    assert torch.equal(trained(module, yn.LossWeighting([0.3, 0.3])), trained(module))


@pytest.mark.parametrize("step", [plain, explicit])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"accumulate_grad_batches": 3}, 1e-6),
        ({"gradient_clip_val": 0.3}, 1e-6),
        ({"precision": "bf16-mixed"}, 1e-6),
        ({"precision": "bf16-true"}, 1e-6),
        ({"precision": "64-true"}, 1e-6),
    ],
    ids=str,
)
def test_trainer_features(step, options, tolerance):
    assert_as_by_hand(step, plain_by_hand, tolerance, **options)
    module = partial(Net, step)
    assert torch.equal(trained(module, yn.LossWeighting([1, 1]), **options), trained(module, **options))


@pytest.mark.parametrize("name", INEXACT)
def test_a_loss_that_ties_examples_together_is_refused_before_any_update(name):
    fitter, module = trainer(yn.LossWeighting()), Net(INEXACT[name])
    before = {key: value.clone() for key, value in module.state_dict().items()}
    with pytest.raises(ValueError, match=REFUSAL):
        fitter.fit(module, loader(DATA, shuffle=True))
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert not {"training_step", "batch_to_device", "process_dataloader"} & set(vars(fitter.strategy))


def test_a_term_that_no_trial_showed_stops_the_fit_before_it_is_applied():
    fitter = trainer(yn.LossWeighting())
    module = Net(lambda m, x, y: plain(m, x, y) + contrastive(m, x, y) if m.global_step == 3 else plain(m, x, y))
    with pytest.raises(ValueError, match=REFUSAL):
        fitter.fit(module, loader(DATA))
    assert fitter.global_step == 3


def test_mixup_in_a_transfer_hook_is_refused():
    class Mixing(Net):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [(batch[0] + batch[0].roll(1, 0)) / 2, *batch[1:]]

    with pytest.raises(ValueError, match=REFUSAL):
        trained(partial(Mixing, plain), yn.LossWeighting())


def test_the_explicit_form_weights_what_is_refused():
    def root(m, x, y, w=None):
        squares = (m(x) - x[:, :3]) ** 2
        return (yn.weighted_mean(m, squares) if w is None else (w[:, None] * squares).mean()).sqrt()

    assert_as_by_hand(root, root)


def test_the_explicit_form_under_another_name():
    mean = yn.weighted_mean
    assert_as_by_hand(lambda m, x, y: mean(m, each(m(x), y)), plain_by_hand)


class Manual(Net):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


class SecondOrder(Net):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=2, line_search_fn="strong_wolfe")


@pytest.mark.parametrize("kind", [Manual, SecondOrder])
def test_manual_optimization_and_lbfgs_need_the_explicit_form(kind):
    fitter = trainer(yn.LossWeighting())
    with pytest.raises(ValueError, match=REFUSAL):
        fitter.fit(kind(plain), loader(DATA))
    assert fitter.global_step == 0
    assert_as_by_hand(explicit, plain_by_hand, 1e-4, kind, max_epochs=1)


def test_a_compiled_network_stays_in_one_graph_and_a_compiled_step_needs_the_explicit_form():
    def compiled(step, counter, *, whole):
        torch.compiler.reset()
        module = Net(step)
        if not whole:
            module.forward = torch.compile(module.forward, backend=counter)
        return torch.compile(module, backend=counter) if whole else module

    options = {"data": lambda: loader(DATA, shuffle=True, drop_last=True)}
    expected = trained(partial(Net, plain_by_hand, BALANCED), **options)
    for step, whole in ((plain, False), (explicit, True)):
        counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
        weights = trained(partial(compiled, step, counter, whole=whole), yn.LossWeighting(), **options)
        assert torch.allclose(weights, expected, atol=1e-5)
        assert counter.frame_count == 1
    with pytest.raises(ValueError, match="Compile the network rather than the LightningModule"):
        trained(partial(compiled, plain, "aot_eager", whole=True), yn.LossWeighting(), **options)
    visible = trained(partial(compiled, plain, CompileCounter(), whole=True), yn.LossWeighting(), **options)
    assert torch.allclose(visible, expected, atol=1e-5)


def test_a_lazy_module():
    class Lazy(Net):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.head = nn.LazyLinear(3)

    assert_as_by_hand(plain, plain_by_hand, kind=Lazy)


def test_a_transformer_that_computes_its_own_loss_on_padded_batches():
    class Tagger(L.LightningModule):
        def __init__(self, weights=None):
            super().__init__()
            config = transformers.DistilBertConfig(vocab_size=30, dim=16, n_layers=1, n_heads=2, hidden_dim=8)
            self.model, self.weights = transformers.DistilBertForTokenClassification(config), weights

        def training_step(self, batch, batch_idx):
            output = self.model(batch["ids"], batch["ids"] > 0, labels=batch["labels"])
            if self.weights is None:
                return output.loss
            losses = each(output.logits.transpose(1, 2), batch["labels"])
            return (self.weights[batch["index"], None] * losses).sum() / (batch["labels"] >= 0).sum()

        configure_optimizers = Net.configure_optimizers

    def collate(examples):
        ids = nn.utils.rnn.pad_sequence([words for words, _ in examples], batch_first=True)
        return {"ids": ids, "labels": (ids % 2).masked_fill(ids == 0, -100), "index": [index for _, index in examples]}

    texts = [(torch.randint(1, 30, (2 + index % 7,)), index) for index in range(81)]
    options = {"data": lambda: DataLoader(ConcatDataset([texts[:21], texts[21:]]), 8, True, collate_fn=collate)}
    expected = trained(partial(Tagger, BALANCED), **options)
    assert torch.allclose(trained(Tagger, yn.LossWeighting(), **options), expected, atol=1e-5)
    assert not torch.allclose(trained(Tagger, **options), expected, atol=1e-3)


def test_a_batch_of_one_keeps_its_weight():
    first, second = gradients([1.0, 1.0], [0.1, 1], 1)
    assert first / second == pytest.approx(0.1)


def test_one_batch_and_two_accumulated_ones_give_one_gradient():
    inputs, weights, expected = [1.0, 2.0, 3.0, 4.0], [1, 1, 1, 0.1], pytest.approx([6.4 / 3.1])
    assert gradients(inputs, weights, 4) == expected
    assert gradients(inputs, weights, 2, accumulate_grad_batches=2) == expected


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_column_of_weights_or_losses_makes_no_outer_product(shape):
    class Explicit(Slope):
        def training_step(self, batch, batch_idx):
            return yn.weighted_mean(self, self.line(batch[0]).view(shape))

    column = torch.tensor([[1], [1], [1], [0.1]])
    assert gradients([1.0, 2.0, 3.0, 4.0], column, 4, Explicit) == pytest.approx([6.4 / 3.1])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 4)), min_size=1, max_size=9), st.integers(1, 5))
def test_each_steps_gradient_is_the_mean_of_weight_times_loss(examples, batch_size):
    inputs, weights = (torch.tensor(column, dtype=torch.float32) for column in zip(*examples, strict=True))
    weights[0] += 1
    expected = [batch.mean().item() for batch in (inputs * weights / weights.mean()).split(batch_size)]
    assert gradients(inputs.tolist(), weights, batch_size) == pytest.approx(expected, abs=1e-5)


def test_weighted_mean_is_the_plain_mean_outside_training_and_refuses_reduced_losses():
    class Validating(Net):
        def validation_step(self, batch, batch_idx):
            losses = each(self(batch[0]), batch[1])
            checks.append(yn.weighted_mean(self, losses) == losses.mean())

    checks = []
    trainer(yn.LossWeighting()).fit(Validating(explicit), loader(DATA), loader(DATA, batch_size=99))
    assert checks
    assert all(checks)
    with pytest.raises(ValueError, match="reduction='none'"):
        trained(partial(Net, lambda m, x, y: yn.weighted_mean(m, F.cross_entropy(m(x), y))), yn.LossWeighting())
    with pytest.raises(ValueError, match=r"16 examples, but its losses have shape \(48,\)"):
        trained(partial(Net, lambda m, x, y: yn.weighted_mean(m, m(x).flatten())), yn.LossWeighting())
    with pytest.raises(TypeError, match="needs the LightningModule itself"):
        trained(partial(Net, lambda m, x, y: yn.weighted_mean(m.body, each(m(x), y))), yn.LossWeighting())


def test_a_schedule():
    expected = trained(partial(Net, plain_by_hand, lambda epoch: by_example(1, 0.5**epoch)), max_epochs=4)
    weights = trained(partial(Net, plain), yn.LossWeighting(lambda epoch: [1, 0.5**epoch]), max_epochs=4)
    assert torch.allclose(weights, expected, atol=1e-5)
