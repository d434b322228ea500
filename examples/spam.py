"""A spam filter's mistakes, ready to tag; where they gather; and the labels that look wrong.

From the repository's root: python -m examples.spam FILE [--sheet TAGGED.csv]

FILE is the SMS Spam Collection (Almeida, Gómez Hidalgo and Yamakami; UCI data set 228): on each line `ham` or `spam`,
a tab, and a message.
"""

import argparse
import re
import zlib
from functools import cache
from pathlib import Path

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import yearning as yn

CLASSES = ["ham", "spam"]
BUCKETS = 2**14
FEATURES = {
    "words": lambda text: re.findall(r"[a-z']+", text.lower()),
    "numbers": lambda text: [str(len(digits)) for digits in re.findall(r"\d+", text)],
    "symbols": lambda text: sorted(set(re.findall(r"[^\w\s]", text))),
    "length": lambda text: [str(min(len(text) // 20, 9))],
}


@cache
def encoded(text, features, stem):
    """A bucket for each token. Bucket 0 is padding."""
    tokens = [f"{name}:{token}" for name in features for token in FEATURES[name](text)]
    tokens = [re.sub(r"(?<=[a-z]{3})(ing|ed|ly|e?s)$", "", token) for token in tokens] if stem else tokens
    return torch.tensor([1 + zlib.crc32(token.encode()) % (BUCKETS - 1) for token in tokens] or [0])


class SpamFilter(L.LightningModule):
    """Logistic regression on a bag of tokens."""

    def __init__(self, learning_rate: float = 0.03):
        super().__init__()
        self.weights = nn.EmbeddingBag.from_pretrained(torch.zeros(BUCKETS, 1), False, mode="sum", padding_idx=0)
        self.bias = nn.Parameter(torch.zeros(()))
        self.learning_rate = learning_rate

    def forward(self, tokens):
        return self.weights(tokens).squeeze(1) + self.bias

    def training_step(self, batch, batch_idx):
        tokens, labels = batch
        return F.binary_cross_entropy_with_logits(self(tokens), labels)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)


class Messages(L.LightningDataModule):
    def __init__(self, path: str, features: tuple[str, ...] = ("words",), stem: bool = False):
        super().__init__()
        self.features, self.stem = tuple(features), stem
        lines = (line.partition("\t") for line in Path(path).read_text(encoding="utf-8").split("\n"))
        labels = {text: CLASSES.index(label) for label, _, text in lines if label in CLASSES}  # each text once
        self.train, self.dev = yn.hold_out(list(labels.items()), 0.4, stratify=list(labels.values()))

    def collate(self, examples):
        texts, labels = zip(*examples, strict=True)
        tokens = [encoded(text, self.features, self.stem) for text in texts]
        return pad_sequence(tokens, batch_first=True), torch.tensor(labels, dtype=torch.float32)

    def train_dataloader(self):
        return DataLoader(self.train, 64, shuffle=True, collate_fn=self.collate)

    def val_dataloader(self):
        return DataLoader(self.dev, 256, collate_fn=self.collate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--sheet", help="one that you have tagged, to carry its tags over")
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=["words"])
    options = parser.parse_args()
    L.seed_everything(0)
    data = Messages(options.file, options.features)
    analysis = yn.ErrorAnalysis(
        sheet=options.sheet,
        class_names=CLASSES,
        tags=["phone number", "text speak", "chain message"],
        metadata={"has digits": [bool(re.search(r"\d", text)) for text, _ in data.dev]},
    )
    L.Trainer(max_epochs=5, devices=1, callbacks=[analysis]).fit(SpamFilter(), data)
