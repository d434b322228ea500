"""Noise beside audiomentations and kornia.

Run as `python -m benchmarks.noise`, with the extra `benchmarks`. The audio is random: time does not depend on it.
"""

import tempfile
from functools import partial
from pathlib import Path

import kornia.augmentation as kornia
import numpy as np
import soundfile
import torch

from benchmarks.timing import ACCELERATOR, medians, silence
from yearning import noise

RATE, CALLS = 16_000, 10


def compare(title, ours, theirs, rounds=9):
    def repeated(call):
        for _ in range(CALLS):
            call()

    seconds = medians({"ours": partial(repeated, ours), "theirs": partial(repeated, theirs)}, rounds)
    ours, theirs = (seconds[name] / CALLS * 1e3 for name in ("ours", "theirs"))
    print(f"{title:<58}{ours:8.2f} ms{theirs:9.2f} ms{theirs / ours:7.1f}x", flush=True)


def background(folder, generator):
    import audiomentations

    for number in range(20):
        samples = np.random.default_rng(number).normal(0, 0.1, 30 * RATE)
        soundfile.write(Path(folder, f"{number}.wav"), samples, RATE)
    peer = audiomentations.AddBackgroundNoise(folder, min_snr_db=0, max_snr_db=20, p=1)

    def one_by_one(batch):
        return torch.from_numpy(np.stack([peer(example, RATE) for example in batch.numpy()]))

    for where, memory_mb in (("in memory", 1024), ("from disk", 0)):
        ours = noise.Background(folder, sample_rate=RATE, snr_db=(0, 20), memory_mb=memory_mb)
        for examples, seconds in ((64, 1), (32, 4), (4, 1), (16, 20)):
            batch = torch.randn(examples, seconds * RATE)
            title = f"Background, {examples} x {seconds} s, {where} / audiomentations"
            compare(title, partial(ours, batch, generator=generator), partial(one_by_one, batch))


def images(generator):
    pairs = {
        "Gaussian": (noise.Gaussian(0.1), kornia.RandomGaussianNoise(std=0.1, p=1)),
        "MotionBlur": (noise.MotionBlur(7), kornia.RandomMotionBlur(7, 90.0, 0.0, border_type="replicate", p=1)),
    }
    for name, (ours, peer) in pairs.items():
        for shape in ((128, 3, 32, 32), (32, 3, 224, 224)):
            batch = torch.rand(shape, device=ACCELERATOR)
            compare(f"{name}, {shape} / kornia", partial(ours, batch, generator=generator), partial(peer, batch))


if __name__ == "__main__":
    silence()
    print(f"{'A batch of':<58}{'ours':>11}{'theirs':>12}")
    if ACCELERATOR == "cpu":  # audiomentations runs nowhere else
        with tempfile.TemporaryDirectory() as scratch:
            background(scratch, torch.Generator())
    images(torch.Generator(ACCELERATOR))
