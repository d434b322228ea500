"""A digit recogniser trained on clean speech meets noise. Does synthesis help, and has it only learned its noise?

From the repository's root: python -m examples.spoken_digits SPEECH NOISE [--seeds N]

SPEECH is the Free Spoken Digit Dataset (Jackson, Souza, Weweler and others; CC BY-SA 4.0): its `recordings` folder of
files such as 7_theo_12.wav, or one flac file a speaker with an index.tsv of speaker, digit, take, start and stop.
NOISE is a folder of four or more recordings, such as the sounds of the Blanket app.
"""

import argparse
import csv
import logging
from pathlib import Path

import lightning as L
import soundfile
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import yearning as yn

RATE, LONGEST, SNR_DB = 8_000, 6_000, 5


class Listener(L.LightningModule):
    def __init__(self, width: int = 64, learning_rate: float = 3e-3):
        super().__init__()
        blocks = [(nn.Conv1d(size, width, 5, 2), nn.BatchNorm1d(width), nn.ReLU()) for size in (65, width)]
        head = nn.Conv1d(width, width, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(width, 10)
        self.net = nn.Sequential(nn.BatchNorm1d(65), *blocks[0], *blocks[1], *head)
        self.register_buffer("window", torch.hann_window(128))
        self.learning_rate = learning_rate

    def forward(self, audio):
        spectra = torch.stft(audio / audio.std(1, keepdim=True), 128, 96, window=self.window, return_complex=True)
        return self.net((spectra.abs() + 0.1).log())

    def training_step(self, batch, batch_idx):
        audio, _, digits = batch
        return F.cross_entropy(self(audio), digits)

    def validation_step(self, batch, batch_idx):
        audio, _, digits = batch
        self.log("val_loss", F.cross_entropy(self(audio), digits))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.learning_rate, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class SpokenDigits(L.LightningDataModule):
    """Batches are (padded audio, lengths, digits). Each speaker's first ten takes are dev."""

    def __init__(self, folder: str):
        super().__init__()
        self.folder = Path(folder)

    def setup(self, stage):
        clips, digits, takes = zip(*self.read(), strict=True)
        audio = nn.utils.rnn.pad_sequence([torch.tensor(clip[:LONGEST]).float() for clip in clips], batch_first=True)
        columns = audio, torch.tensor([min(len(clip), LONGEST) for clip in clips]), torch.tensor(digits)
        is_dev = torch.tensor(takes) < 10
        self.train, self.dev = (TensorDataset(*(column[rows] for column in columns)) for rows in (~is_dev, is_dev))

    def read(self):
        for path in sorted(self.folder.glob("*_*_*.wav")):
            digit, _, take = path.stem.split("_")
            yield soundfile.read(path)[0], int(digit), int(take)
        speakers = {path.stem: soundfile.read(path)[0] for path in self.folder.glob("*.flac")}
        if speakers:
            for row in csv.DictReader((self.folder / "index.tsv").read_text().splitlines(), delimiter="\t"):
                yield (
                    speakers[row["speaker"]][int(row["start"]) : int(row["stop"])],
                    int(row["digit"]),
                    int(row["take"]),
                )

    def train_dataloader(self):
        return DataLoader(self.train, 64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.dev, 64)


def fit(speech, seed, *callbacks, epochs=15):
    L.seed_everything(seed, verbose=False)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = L.Trainer(max_epochs=epochs, devices=1, callbacks=list(callbacks), **quiet)
    trainer.fit(model := Listener(), SpokenDigits(speech))
    return model


def compare(speech, folder, seed, epochs):
    """Train without noise, with a varied library, and with one second of it. All meet the same unseen recordings."""
    clean = fit(speech, seed, epochs=epochs)

    library = yn.noise.Background(folder, sample_rate=RATE, snr_db=SNR_DB)
    varied = yn.NoiseAugmentation(library, lengths=1, seed=seed, control=clean, name="varied")
    fit(speech, seed, varied, epochs=epochs)

    seen, unseen = varied.result.seen_recordings, varied.result.unseen_recordings
    recording = next(item for item in library.recordings if item.name == seen[seed % len(seen)])
    second = yn.noise.Background([recording.read(0, RATE)], sample_rate=RATE, snr_db=SNR_DB)
    reused = yn.NoiseAugmentation(second, lengths=1, unseen=unseen, control=clean, name="one_clip")
    fit(speech, seed, reused, epochs=epochs)
    return varied.result, reused.result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech")
    parser.add_argument("noise")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    runs = [compare(arguments.speech, arguments.noise, seed, arguments.epochs) for seed in range(arguments.seeds)]
    print("Error under unseen noise, after training with\nseed  no noise  a varied library         one second")
    for seed, (varied, reused) in enumerate(runs):
        cells = [f"{result.unseen.value:6.1%} {result.verdict:<18}" for result in (varied, reused)]
        print(f"{seed:>4}  {varied.errors['control_unseen'].value:8.1%} {''.join(cells)}".rstrip())
