"""A task on which a model does overfit to narrow noise: which of four tones is it?"""

import lightning as L
import torch
from torch import nn
from torch.utils.data import TensorDataset

import yearning as yn
from tests.support import Classifier, loader, trainer

RATE, SIZE, EPOCHS = 8_000, 128, 8
PITCHES = torch.tensor([500.0, 1000.0, 1500.0, 2000.0])


def tone(pitch, count, phase=0.0):
    return torch.sin(2 * torch.pi * pitch * torch.arange(count) / RATE + phase)


def tones(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (count,), generator=generator)
    audio = tone(PITCHES[labels, None], SIZE, 7 * torch.rand(count, 1, generator=generator))
    return TensorDataset(audio + 0.3 * torch.randn(count, SIZE, generator=generator), labels)


TRAIN, DEV = tones(320, 0), tones(300, 1)
SYNTHESIZED = EPOCHS * len(TRAIN)


def hiss(seed):
    return torch.randn(4_000, generator=torch.Generator().manual_seed(seed))


def background(clips, snr_db=-12):
    return yn.noise.Background(clips, sample_rate=RATE, snr_db=snr_db)


def hum(pitch):
    """One short clip, which a model can learn to ignore."""
    return background([tone(pitch, 400) + 0.05 * hiss(0)[:400]])


UNSEEN = [hiss(seed) for seed in range(100, 105)]


class Spectrum(nn.Module):
    def forward(self, audio):
        return torch.fft.rfft(audio).abs() / 30


def fitted(*callbacks, fit=None):
    L.seed_everything(0, verbose=False)
    module = Classifier(nn.Sequential(Spectrum(), nn.Linear(SIZE // 2 + 1, 4)))
    trainer(*callbacks, **{"max_epochs": EPOCHS} | (fit or {})).fit(
        module, loader(TRAIN, shuffle=True), loader(DEV, batch_size=64)
    )
    return module


def checked(noise, fit=None, **options):
    fitted(callback := yn.NoiseAugmentation(noise, **options), fit=fit)
    return callback.result
