"""Training steps as people write them, each beside the same loss weighted by hand."""

import random

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, TensorDataset

import yearning as yn
from tests.support import ACCELERATOR, blobs, loader, trainer

SIZES = (21, 60)  # with batches of 16, the last has one example
CLASS_WEIGHTS = torch.tensor([1.0, 3.0, 0.5], device=ACCELERATOR)


def with_ids(*sizes):
    """Parts whose examples are (x, y, index in the whole, source)."""
    starts = [sum(sizes[:place]) for place in range(len(sizes))]
    return [
        TensorDataset(*blobs(size, source, shift=source)[:], torch.arange(size) + start, torch.full((size,), source))
        for source, (start, size) in enumerate(zip(starts, sizes, strict=True))
    ]


DATA = ConcatDataset(with_ids(*SIZES))


def by_example(*values, sizes=SIZES):
    weights = torch.tensor(values, dtype=torch.float64).repeat_interleave(torch.tensor(sizes))
    return (weights / weights.mean()).float()


BALANCED = by_example(1 / SIZES[0], 1 / SIZES[1])


class Net(L.LightningModule):
    """Trains on `step(self, x, y)`; or, given `weights`, on `step(self, x, y, those of the batch)`."""

    def __init__(self, step, weights=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.Tanh())
        self.head, self.other_head, self.norm = nn.Linear(16, 3), nn.Linear(16, 1), nn.BatchNorm1d(16)
        self.scale = nn.Parameter(torch.zeros(()))
        self.step, self.weights, self.own = step, weights, random.Random(0)

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch, batch_idx):
        x, y, ids, _ = batch
        if self.weights is None:
            return self.step(self, x, y)
        weights = self.weights(self.current_epoch) if callable(self.weights) else self.weights
        return self.step(self, x, y, weights.to(ids.device)[ids])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)


def trained(module, *callbacks, data=None, **options):
    """Every weight after a seeded fit, in one vector. `module` and `data` are functions that make them."""
    L.seed_everything(0, verbose=False)
    built = module()
    trainer(*callbacks, **options).fit(built, data() if data else loader(DATA, shuffle=True))
    return torch.cat([parameter.detach().flatten() for parameter in built.parameters()]).double()


def each(logits, y, **options):
    return F.cross_entropy(logits, y, reduction="none", **options)


def plain(m, x, y):
    return F.cross_entropy(m(x), y)


def plain_by_hand(m, x, y, w):
    return (w * each(m(x), y)).mean()


def focal(logits, y):
    losses = each(logits, y)
    return (1 - (-losses).exp()) ** 2 * losses


def l2(m):
    return 0.01 * sum(parameter.square().sum() for parameter in m.parameters())  # one has as many rows as a batch


def two_heads(m, x, y, w=None):
    features = m.body(x)
    logits, value = m.head(features), m.other_head(features).squeeze()
    if w is None:
        return F.cross_entropy(logits, y) + 0.3 * F.mse_loss(value, x[:, 0].squeeze())
    return (w * (each(logits, y) + 0.3 * (value - x[:, 0]) ** 2)).mean()


def variational(m, x, y, w=None):
    """The second term is computed from what the first goes through, and the step is random."""
    mean = m.body(x)
    logits, divergence = m.head(mean + 0.1 * torch.randn_like(mean)), mean.square().sum(1)
    return F.cross_entropy(logits, y) + divergence.mean() if w is None else (w * (each(logits, y) + divergence)).mean()


def tokens(m, x, y, w=None):
    logits, labels = m(torch.stack([x, -x, 2 * x], 1)), torch.stack([y, y, y.masked_fill(x[:, 0] > 1, -100)], 1)
    if w is None:
        return F.cross_entropy(logits.view(-1, 3), labels.view(-1))
    return (w[:, None] * each(logits.transpose(1, 2), labels)).sum() / (labels >= 0).sum()


def regularised(m, x):
    features = m.body(x)
    return m.head(F.dropout(m.norm(features) if len(x) > 1 else features, 0.3))


def warming_up(m, x, y, w=None):
    extra = m.body(x).square().mean(1)
    loss = plain(m, x, y) if w is None else plain_by_hand(m, x, y, w)
    return loss + (extra if w is None else w * extra).mean() if m.current_epoch == 1 else loss


def reduced(losses, reduce=torch.mean):
    return lambda m, x, y, w=1: reduce(w * losses(m, x, y))


def paired(function, targets):
    return (
        lambda m, x, y: function(m(x), targets(x, y)),
        lambda m, x, y, w: (w[:, None] * function(m(x), targets(x, y), reduction="none")).mean(),
    )


def bypassing(m, x):
    return F.linear(m.body[1].forward(m.body[0].forward(x)), m.head.weight)


def seldom(x):
    return (x[:, 0] != DATA[70][0][0]) | (len(x) == 1)


def logging_only(m, x, y):
    losses = each(m(x), y)
    m.log("weighted", yn.weighted_mean(m, losses))
    return losses.mean()


# By name: the unchanged step, and the step with the weights written in.
EXACT = {
    "mean": (plain, plain_by_hand),
    "sum": (
        lambda m, x, y: F.cross_entropy(m(x), y, reduction="sum") / 16,
        lambda m, x, y, w: (w * each(m(x), y)).sum() / 16,
    ),
    "class-weighted": (
        lambda m, x, y: F.cross_entropy(m(x), y, weight=CLASS_WEIGHTS),
        lambda m, x, y, w: (w * each(m(x), y, weight=CLASS_WEIGHTS)).sum() / CLASS_WEIGHTS[y].sum(),
    ),
    "label smoothing": (
        lambda m, x, y: F.cross_entropy(m(x), y, label_smoothing=0.1),
        lambda m, x, y, w: (w * each(m(x), y, label_smoothing=0.1)).mean(),
    ),
    "focal": (reduced(lambda m, x, y: focal(m(x), y)),) * 2,
    "an L2 term": (lambda m, x, y: plain(m, x, y) + l2(m), lambda m, x, y, w: plain_by_hand(m, x, y, w) + l2(m)),
    "two heads": (two_heads,) * 2,
    "calls that bypass forward": (
        lambda m, x, y: F.cross_entropy(bypassing(m, x), y),
        lambda m, x, y, w: (w * each(bypassing(m, x), y)).mean(),
    ),
    "a dict": (lambda m, x, y: {"loss": plain(m, x, y), "y": y}, plain_by_hand),
    "variational": (variational,) * 2,
    "flattened tokens with padding": (tokens,) * 2,
    "batch norm and dropout": (
        lambda m, x, y: F.cross_entropy(regularised(m, x), y),
        lambda m, x, y, w: (w * each(regularised(m, x), y)).mean(),
    ),
    "a term in the middle epoch": (warming_up,) * 2,
    "a mask that seldom drops a row": (
        lambda m, x, y: F.cross_entropy(m(x)[seldom(x)], y[seldom(x)]),
        lambda m, x, y, w: (w * each(m(x), y))[seldom(x)].mean(),
    ),
    "weighted_mean only for logging": (logging_only, plain_by_hand),
    "binary": paired(F.binary_cross_entropy_with_logits, lambda x, y: F.one_hot(y, 3).float()),
    "absolute": paired(F.l1_loss, lambda x, y: x[:, :3]),
    "huber": paired(F.huber_loss, lambda x, y: x[:, :3]),
    "input that leaves torch": (lambda m, x, y: plain(m, x.new_tensor(x.tolist()), y), plain_by_hand),
}


def permuted(m, x, y):
    order = torch.randperm(len(x))
    return plain(m, x[order], y[order])


def mixup(m, x, y):
    order = torch.randperm(len(x))
    logits = m(0.7 * x + 0.3 * x[order])
    return 0.7 * F.cross_entropy(logits, y) + 0.3 * F.cross_entropy(logits, y[order])


def soft_mixup(m, x, y, share):
    targets = F.one_hot(y, 3).float()
    return F.cross_entropy(m(share * x + (1 - share) * x.flip(0)), share * targets + (1 - share) * targets.flip(0))


def contrastive(m, x, y):
    return F.cross_entropy(m.body(x) @ m.body(x + 0.1).T, torch.arange(len(x), device=x.device))


def dice(m, x, y):
    scores, targets = m(x).softmax(1), F.one_hot(y, 3)
    return 1 - (2 * (scores * targets).sum(0) / (scores + targets).sum(0)).mean()


INEXACT = {
    "permuted rows": permuted,
    "sorted rows": lambda m, x, y: plain(m, x[x[:, 0].argsort()], y[x[:, 0].argsort()]),
    "mixup": mixup,
    "mixup on a third of the steps": lambda m, x, y: soft_mixup(m, x, y, 0.6 if random.random() < 0.33 else 1),
    "mixup in the last epoch": lambda m, x, y: soft_mixup(m, x, y, 0.6 if m.current_epoch else 1),
    "mixup by the module's own generator": lambda m, x, y: soft_mixup(m, x, y, 0.6 if m.own.random() < 0.5 else 1),
    "mixup only in train mode": lambda m, x, y: (mixup if m.training else plain)(m, x, y),
    "contrastive": contrastive,
    "a faint contrastive term": lambda m, x, y: plain(m, x, y) + 1e-6 * contrastive(m, x, y),
    "a contrastive term that starts at zero": lambda m, x, y: plain(m, x, y) + 0.0 * contrastive(m, x, y),
    "root-mean-square": lambda m, x, y: F.mse_loss(m(x), x[:, :3]).sqrt(),
    "a norm": lambda m, x, y: (m(x) - x[:, :3]).norm(),
    "divided by itself": lambda m, x, y: (loss := plain(m, x, y)) / loss.detach(),
    "clamped": lambda m, x, y: plain(m, x, y).clamp(max=99),
    "the hardest examples": lambda m, x, y: each(m(x), y).topk(len(x) * 15 // 16).values.mean(),
    "dice over the batch": dice,
    "a learned scale": lambda m, x, y: (-m.scale).exp() * plain(m, x, y) + m.scale,
    "a variance term": lambda m, x, y: plain(m, x, y) + m.body(x).var(0).mean(),
}


class Slope(L.LightningModule):
    """Its one weight moves by the gradient of a linear loss, so that gradients can be read off."""

    def __init__(self):
        super().__init__()
        self.line, self.gradients = nn.Linear(1, 1, bias=False), []

    def training_step(self, batch, batch_idx):
        return self.line(batch[0]).mean()

    def on_before_optimizer_step(self, optimizer):
        self.gradients.append(self.line.weight.grad.item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def gradients(inputs, weights, batch_size, module=Slope, **options):
    data = loader(TensorDataset(torch.tensor(inputs).view(-1, 1)), batch_size=batch_size)
    trainer(yn.LossWeighting(weights, verbose=False), max_epochs=1, **options).fit(built := module(), data)
    return built.gradients
