"""A recipe's data; its dev error from a plain loop; and its fit under yearning's callbacks."""

import math
import shutil
from functools import cache
from pathlib import Path

import lightning as L
import torch
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import yearning as yn
from benchmarks.advice.tasks import TASKS

BATCH, LEARNING_RATE, TRAIN_DEV = 64, 3e-3, 400
RATE, SNR_DB, UNSEEN = 8_000, 5, ("boat", "coffee-shop", "storm")
CODE_LENGTH, CODES = 4, 60


class World:
    """The splits of a recipe. Dev is the same for every recipe of a scenario and seed."""

    def __init__(self, recipe, seed, data):
        self.recipe, self.seed, self.data, self.task = recipe, seed, data, TASKS[recipe.task]
        inputs, labels = self.task.load(data)
        self.classes, generator = int(labels.max()) + 1, torch.Generator().manual_seed(seed)
        order, self.chance = (
            torch.randperm(len(labels), generator=generator),
            torch.rand(len(labels), generator=generator),
        )
        self.inputs, self.labels = inputs, labels
        dev, pool = order[: self.task.dev], order[self.task.dev :]
        self.dev, self.is_shifted = TensorDataset(*self.drawn(dev, recipe.shifted)), self.chance[dev] < recipe.shifted
        if recipe.noise:
            self.dev = TensorDataset(self.noise(UNSEEN)(self.dev[:][0], generator=generator), self.dev[:][1])

        count = recipe.examples + TRAIN_DEV
        if recipe.other_source:  # it is the larger, so the target has fewer
            count = min(count, len(pool) * 2 // 5)
        parts = [self.drawn(pool[:count], 0)]
        if recipe.added is not None:
            parts.append(self.drawn(pool[-max(recipe.examples // 3, 1) :], recipe.added))
        inputs, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        is_flipped = (torch.rand(labels.shape, generator=generator) < recipe.flipped) & (labels >= 0)
        others = (labels + torch.randint(1, self.classes, labels.shape, generator=generator)) % self.classes
        whole = TensorDataset(inputs, torch.where(is_flipped, others, labels))
        if recipe.other_source:
            inputs, labels = self.drawn(pool[count : count * 5 // 2], 0)
            if recipe.other_source == "conflicting":  # it has no odd classes: they go with the class before
                labels = torch.where(labels > 0, labels - labels % 2, labels)
            whole = ConcatDataset([whole, TensorDataset(inputs, labels)])
        self.train, self.train_dev = yn.hold_out(whole, TRAIN_DEV, seed=seed)

    def drawn(self, rows, shifted):
        inputs, is_shifted = self.inputs[rows], self.chance[rows] < shifted
        inputs[is_shifted] = self.task.shift(inputs[is_shifted])
        return inputs, self.labels[rows]

    def noise(self, names=None):
        return background(self.data, names or self.recipe.noise)

    def postal_codes(self):
        """Codes from a known list, each as dev's pictures or sounds of its digits."""
        generator, (inputs, labels) = torch.Generator().manual_seed(self.seed), self.dev[:]
        known = torch.randint(10, (CODES, CODE_LENGTH), generator=generator)
        codes = known[torch.randint(CODES, (300,), generator=generator)]
        rows = torch.multinomial((codes.reshape(-1, 1) == labels).float(), 1, generator=generator).view(codes.shape)
        return known, TensorDataset(inputs[rows], codes)


@cache
def background(data, which):
    paths = sorted(Path(data, "noise").glob("*.flac"))
    if isinstance(which, tuple) or which == "varied":
        paths = [path for path in paths if (path.stem in UNSEEN) == (which != "varied")]
        return yn.noise.Background(paths, sample_rate=RATE, snr_db=SNR_DB)
    whole = yn.noise.Background([Path(data, "noise", f"{which}.flac")], sample_rate=RATE, snr_db=SNR_DB)
    return yn.noise.Background([whole.recordings[0].read(0, RATE)], sample_rate=RATE, snr_db=SNR_DB)


def code_reader(network, known):
    """A beam search for the known code whose digits the network finds likeliest."""

    def beliefs(inputs):
        return network(inputs.flatten(0, 1)).log_softmax(1).view(len(inputs), CODE_LENGTH, 10)

    def score(inputs, codes):
        return beliefs(inputs).gather(2, torch.tensor(codes)[..., None]).sum((1, 2))

    def decode(inputs, num_beams):
        by_code = beliefs(inputs)[:, torch.arange(CODE_LENGTH), known].cumsum(2)
        is_alive = torch.ones(len(inputs), len(known), dtype=torch.bool)
        for place in range(CODE_LENGTH):
            prefixes = known[:, : place + 1].unique(dim=0, return_inverse=True)[1]
            scores = by_code[..., place].masked_fill(~is_alive, -math.inf)
            by_prefix = scores.new_full((len(inputs), CODES), -math.inf).scatter(1, prefixes.expand_as(scores), scores)
            is_alive &= scores >= by_prefix.topk(num_beams).values[:, -1:]
        return known[scores.masked_fill(~is_alive, -math.inf).argmax(1)]

    return yn.search.Custom(score=score, decode=decode)


def loss_of(network, inputs, labels):
    return F.cross_entropy(network(inputs).flatten(0, -2), labels.flatten())


def dev_errors(recipe, seed, data):
    """Each example's share of the dev error, with no part of yearning in the training or the scoring."""
    world, generator = World(recipe, seed, data), torch.Generator().manual_seed(seed)
    torch.manual_seed(seed)
    network = world.task.network(recipe.width, recipe.dropout)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE / recipe.slowness, fused=True)
    inputs, labels = next(iter(DataLoader(world.train, len(world.train))))
    batches = []
    for _ in range(recipe.steps):
        batches = batches or list(torch.randperm(len(labels)).split(BATCH))
        batch = inputs[rows := batches.pop(0)]
        optimizer.zero_grad()
        loss_of(network, world.noise()(batch, generator=generator) if recipe.noise else batch, labels[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        if recipe.beams:
            known, dev = world.postal_codes()
            return (code_reader(network.eval(), known).decode(dev[:][0], recipe.beams) != dev[:][1]).any(1).float()
        inputs, labels = world.dev[:]
        is_wrong = (network.eval()(inputs).argmax(-1) != labels) & (labels >= 0)
    return is_wrong.view(len(labels), -1).sum(1) * len(labels) / (labels >= 0).sum()


class Module(L.LightningModule):
    def __init__(self, network, learning_rate):
        super().__init__()
        self.network, self.learning_rate = network, learning_rate

    def training_step(self, batch, batch_idx):
        return loss_of(self.network, *batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", loss_of(self.network, *batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)


def diagnose(recipe, seed, data, folder):
    """Fit with the callbacks that a user in this setting would attach. Returns the last validation loss."""
    world, quiet = World(recipe, seed, data), {"verbose": False}
    goals = {"optimal_error": world.task.optimal_error, "target_error": world.task.target_error}
    site = torch.randint(4, (len(world.dev),), generator=torch.Generator().manual_seed(seed))
    callbacks = [
        yn.ErrorDecomposition(train_dev=world.train_dev, **goals, **quiet),
        yn.ErrorAnalysis(metadata={"elsewhere": world.is_shifted, "site": site}, render=lambda example: "", **quiet),
    ]
    if recipe.noise:
        callbacks.append(yn.NoiseAugmentation(world.noise(), unseen=world.noise(UNSEEN), **quiet))
    elif recipe.other_source:
        callbacks.append(yn.LossWeighting([1, 1], **quiet))
    else:
        callbacks.append(yn.LearningCurve(target_error=goals["target_error"], workers=1, **quiet))
    if recipe.beams:
        known, dev = world.postal_codes()
        options = {"generate": {"num_beams": recipe.beams}, "dev": DataLoader(dev, 300), "dev_examples": "all"}
        model = {"model": lambda module: code_reader(module.network, known), "every_n_epochs": 1_000}
        callbacks.append(yn.OptimizationVerification(**model, **options, **quiet))
    shutil.rmtree(folder, ignore_errors=True)
    L.seed_everything(seed, verbose=False)
    train = DataLoader(world.train, BATCH, shuffle=True)
    limits = (
        {"max_epochs": round(recipe.steps / len(train))}
        if recipe.steps >= 2 * len(train)
        else {"max_steps": recipe.steps}
    )
    off = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False, "logger": False}
    trainer = L.Trainer(accelerator="cpu", callbacks=callbacks, default_root_dir=folder, **limits, **off)
    module = Module(world.task.network(recipe.width, recipe.dropout), LEARNING_RATE / recipe.slowness)
    trainer.fit(module, train, DataLoader(world.dev, 1_000))
    with torch.no_grad():
        return loss_of(module.network.eval(), *world.dev[:]).item()
