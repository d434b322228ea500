"""A small attention GRU learns to pronounce words. Are its mistakes the search's, or the model's?

From the repository's root: python -m examples.pronunciation FILE

FILE is the CMU Pronouncing Dictionary (Carnegie Mellon University): `cmudict.dict`, or a table with a header whose
first two columns, split by a tab, are a word and its phonemes.
"""

import argparse
import re
import string
from pathlib import Path

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import yearning as yn

PAD, START, END = range(3)
PHONEMES = "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH"
SYMBOLS = ["<pad>", "<s>", "</s>", *PHONEMES.split(), *string.ascii_lowercase]
IDS = {symbol: place for place, symbol in enumerate(SYMBOLS)}


class Symbols:
    """All that verification needs of a tokenizer."""

    def encode(self, text):
        return [IDS[symbol] for symbol in text.split()]

    def decode(self, ids):
        return " ".join(SYMBOLS[token] for token in ids if token != PAD)


class Pronouncer(L.LightningModule):
    def __init__(self, width: int = 96, learning_rate: float = 1e-2):
        super().__init__()
        self.embedding = nn.Embedding(len(SYMBOLS), 48)
        self.encoder = nn.GRU(48, width // 2, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(48, width, batch_first=True)
        self.query = nn.Linear(width, width)
        self.head = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.Tanh(), nn.Linear(2 * width, len(SYMBOLS)))
        self.tokenizer, self.learning_rate = Symbols(), learning_rate

    def encode(self, letters):
        """The decoder's first state. Every part has its rows first, so that beam search can reorder it."""
        memory, last = self.encoder(self.embedding(letters))
        return memory, letters != PAD, last.transpose(0, 1).flatten(1)

    def decode(self, tokens, state):
        memory, mask, hidden = state
        outputs, hidden = self.decoder(self.embedding(tokens), hidden[None])
        context = F.scaled_dot_product_attention(self.query(outputs), memory, memory, mask[:, None])
        return self.head(torch.cat([outputs, context], -1)), (memory, mask, hidden[0])

    def step(self, tokens, state):
        logits, state = self.decode(tokens[:, -1:], state)
        return logits[:, 0], state

    def search_model(self):
        return yn.search.Stepwise(self.encode, self.step, start=START, end=END, show_input=self.tokenizer.decode)

    def training_step(self, batch, batch_idx):
        letters, phonemes = batch
        phonemes = phonemes[:, : (phonemes != PAD).sum(1).max()]
        logits, _ = self.decode(F.pad(phonemes[:, :-1], (1, 0), value=START), self.encode(letters))
        return F.cross_entropy(logits.flatten(0, 1), phonemes.flatten(), ignore_index=PAD)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.learning_rate, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Dictionary(L.LightningDataModule):
    """Words of 3 to 10 letters, without stress marks. 2% of them are dev."""

    def __init__(self, path: str):
        super().__init__()
        self.path = Path(path)

    def setup(self, stage):
        entries = re.findall(r"^([a-z]{3,10})[ \t]([A-Z][A-Z0-9 ]*)", self.path.read_text(encoding="utf-8"), re.M)
        words = [[IDS[letter] for letter in word] for word, _ in entries]
        sounds = [[*Symbols().encode(re.sub(r"\d", "", phonemes)), END] for _, phonemes in entries]
        columns = (nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True) for rows in (words, sounds))
        self.train, self.dev = yn.hold_out(TensorDataset(*columns), 0.02)

    def train_dataloader(self):
        return DataLoader(self.train, 256, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.dev, 256)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    L.seed_everything(0)
    verification = yn.OptimizationVerification(
        generate={"num_beams": 1, "max_new_tokens": 20, "length_penalty": 0.0},
        dev_examples=2_000,
        widths=[2, 4, 16],
        exact=True,
    )
    trainer = L.Trainer(max_epochs=4, devices=1, callbacks=[verification])
    trainer.fit(Pronouncer(), Dictionary(parser.parse_args().file))
    print(*verification.result.mistakes[:3], sep="\n\n")
