"""The names that each page's snippets take for granted, as small generated things."""

from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import soundfile
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader
from torchmetrics.text import WordErrorRate

import yearning as yn
from tests.search.models import tiny, tokenizer
from tests.support import DEV, QUIET, TEST, TRAIN, Classifier, Examples, blobs, loader, trainer


def quick_trainer(**options):
    return L.Trainer(**QUIET | {"enable_checkpointing": True, "devices": 1} | options | {"max_epochs": 2})


def common():
    libraries = {"yn": yn, "torch": torch, "F": F, "L": SimpleNamespace(Trainer=quick_trainer)}
    classes = {item.__name__: item for item in (ConcatDataset, DataLoader, ModelCheckpoint, WordErrorRate)}
    loaders = {"train_loader": loader(TRAIN, batch_size=64, shuffle=True), "dev_loader": loader(DEV)}
    return libraries | classes | loaders | {"model": Classifier(), "MyModule": Classifier, "train": TRAIN, "dev": DEV}


def wrong(count, seed=0):
    return np.random.default_rng(seed).random(count) < 0.2


def run_in(folder, callback=yn.ErrorDecomposition):
    trainer(made := callback(), default_root_dir=folder).fit(Classifier(), loader(TRAIN), loader(DEV))
    return made


def ceiling_and_ablation():
    inputs, labels = DEV[:]
    pipeline = nn.Sequential()
    pipeline.finder, pipeline.reader = nn.Linear(6, 6), nn.Linear(6, 3)
    truth = {"finder": inputs, "reader": F.one_hot(labels).float()}
    return {"pipeline": pipeline, "truth": truth, "inputs": inputs, "labels": labels}


def comparing():
    for folder in ("lightning_logs/version_", "base/seed_", "new/seed_"):
        run_in(f"{folder}0"), run_in(f"{folder}1")
    return {"errors_a": wrong(99), "errors_b": wrong(99, 1), "test": TEST}


def decomposition():
    errors = {f"{split}_wrong": wrong(99) for split in ("train", "train_dev", "dev")}
    augmented = Examples(TRAIN, lambda x, y: (x + torch.randn(6), y))
    return errors | {"dataset": TRAIN, "augmented": augmented, "clean": TRAIN, "dev_speakers": np.arange(len(DEV)) % 9}


def two_classes():
    class Logging(Classifier):
        def validation_step(self, batch, batch_idx):
            self.log_dict({"val_loss": self.loss(batch), "val_acc": 0.9, "val_recall": 0.9})

    data = {"train_loader": loader(blobs(99, 0, classes=2)), "dev_loader": loader(blobs(99, 1, classes=2))}
    return data | {"model": Logging(nn.Linear(6, 2))}


def metrics():
    scores = np.linspace(0, 1, 500)
    return two_classes() | {"scores": scores, "new_scores": scores, "labels": scores + wrong(500) / 4 > 0.7}


def noise():
    class Listener(Classifier):
        def loss(self, batch):
            return F.cross_entropy(self(batch["audio"]), batch["label"])

    Path("noise_folder").mkdir()
    for number in range(4):
        soundfile.write(f"noise_folder/{number}.wav", torch.randn(4_000) / 9, 16_000)
    clips = ([{"audio": torch.randn(400), "lengths": 300, "label": row % 2} for row in range(32)] for _ in range(2))
    train, dev = (DataLoader(split, 16) for split in clips)
    return {"model": Listener(nn.Linear(400, 2)), "train_loader": train, "dev_loader": dev}


def report():
    run_in("lightning_logs/version_0")
    return {}


def slices_and_labels():
    Path("suspect_labels.csv").write_text("id,correct_label\n3,spam\n")
    lengths, labels = np.linspace(0, 3, 999), np.arange(999) % 2
    columns = {"microphones": np.where(labels, "phone", "studio"), "lengths": lengths, "is_night": lengths > 2}
    probabilities = np.eye(2)[labels ^ wrong(999)]
    return columns | {
        "errors": (lengths < 1.2) & (labels == 1),
        "dev_table": columns,
        "labels": labels,
        "probabilities": probabilities,
        "train": blobs(9, 0, classes=2),
    }


def verification():
    embedding, cell, head = nn.Embedding(9, 128), nn.GRUCell(128, 128), nn.Linear(128, 9)

    def decoder(tokens, hidden, memory):
        return head(hidden := cell(embedding(tokens) + memory, hidden)), hidden

    net = SimpleNamespace(encoder=lambda inputs: embedding(inputs).mean(1), decoder=decoder)
    plain = {"net": net, "BOS": 1, "EOS": 2, "PAD": 0, "inputs": torch.randint(9, (4, 3)), "references": [[3, 4]] * 4}
    texts = {"model": tiny("T5"), "tokenizer": tokenizer(), "sentences": ["ab", "cd"], "translations": ["ba", "dc"]}
    return plain | texts | {"my_loss": np.square, "my_weights": np.ones(9), "better_weights": np.zeros(9)}


def weighting():
    parts = {"few_like_dev": blobs(40, 5, shift=0.4), "many_others": TRAIN}
    train, model = ConcatDataset(parts.values()), Classifier()
    model.backbone = nn.Identity()
    in_a_step = {"self": Classifier(), "logits": DEV[:][0], "y": DEV[:][1]}
    return (
        parts
        | in_a_step
        | {
            "model": model,
            "train_loader": loader(train, batch_size=99),
            "train_dataset": train,
            "dev_inputs": DEV[:][0],
        }
    )


PAGES = {
    "ceiling-and-ablation": ceiling_and_ablation,
    "comparing": comparing,
    "decomposition": decomposition,
    "error-analysis": two_classes,
    "metrics": metrics,
    "noise": noise,
    "report": report,
    "slices-and-labels": slices_and_labels,
    "verification": verification,
    "weighting": weighting,
}
