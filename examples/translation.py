"""t5-small translates news into German. Would a better search translate better?

From the repository's root: python -m examples.translation FILE

FILE is a table split by tabs, with the columns `en` and `de`, such as NTREX-128's (Federmann, Kocmi and Xin; CC BY-SA
4.0). The model is downloaded from the Hugging Face hub. It needs the extra `hf`.
"""

import argparse
import csv
from pathlib import Path

import lightning as L
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import yearning as yn

MODEL = "google-t5/t5-small"


def read_pairs(path):
    rows = csv.DictReader(
        Path(path).read_text(encoding="utf-8-sig").split("\n"), delimiter="\t", quoting=csv.QUOTE_NONE
    )
    return [(f"translate English to German: {row['en']}", row["de"]) for row in rows]


class Translator(L.LightningModule):
    """An ordinary fine-tune, for configs/translation.yaml. The callback finds its model and its tokenizer."""

    def __init__(self, name: str = MODEL):
        super().__init__()
        self.model, self.tokenizer = (
            AutoModelForSeq2SeqLM.from_pretrained(name).train(),
            AutoTokenizer.from_pretrained(name),
        )

    def training_step(self, batch, batch_idx):
        english, german = map(list, batch)
        encoded = self.tokenizer(english, text_target=german, padding=True, return_tensors="pt").to(self.device)
        labels = encoded.labels.masked_fill(encoded.labels == self.tokenizer.pad_token_id, -100)
        return self.model(encoded.input_ids, encoded.attention_mask, labels=labels).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4)


class News(L.LightningDataModule):
    def __init__(self, path: str):
        super().__init__()
        self.train, self.dev = yn.hold_out(read_pairs(path), 0.1)

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.dev, 8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    english, german = zip(*read_pairs(arguments.file)[::20], strict=True)
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(arguments.model),
        AutoTokenizer.from_pretrained(arguments.model),
    )
    options = {"num_beams": 4, "max_new_tokens": 128}
    result = yn.verify_search(model, english, german, tokenizer=tokenizer, generate=options, widths=[2, 8])
    print(result, min(result.mistakes, key=lambda case: len(case.input)), sep="\n\n")
