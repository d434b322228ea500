"""Fifty digits from the scanner that matters, and 4,000 from another. How much should the others count?

The data and the module are those of `digits.py`. From the repository's root: python -m examples.weighting
"""

import argparse
import logging
import statistics

import lightning as L
from torch.utils.data import ConcatDataset

import yearning as yn
from examples.digits import DigitReader, Digits


class TwoSources(Digits):
    """The training set is 50 UCI digits and then the MNIST images. Dev is the other UCI digits."""

    def __init__(self, batch_size: int = 64, split_seed: int = 0):
        super().__init__(batch_size)
        self.split_seed = split_seed

    def setup(self, stage):
        super().setup(stage)
        self.dev, self.few = yn.hold_out(self.dev, 50, stratify=self.dev.tensors[1], seed=self.split_seed)
        self.train = ConcatDataset([self.few, self.train])

    def train_dev_dataloader(self):
        return None  # fifty examples leave none to spare


def dev_error(seed, weights, settings):
    L.seed_everything(seed, verbose=False)
    diagnosis = yn.ErrorDecomposition(verbose=False)
    callbacks = [diagnosis, yn.LossWeighting(weights, verbose=False)]
    trainer = L.Trainer(**settings, callbacks=callbacks, enable_progress_bar=False, enable_model_summary=False)
    trainer.fit(DigitReader(), TwoSources(split_seed=seed))
    return diagnosis.result.dev.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    settings = {"max_epochs": options.epochs, "devices": 1}
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    for title, weights in (("unweighted", [1, 1]), ("MNIST at 0", [1, 0]), ("balanced", "balanced")):
        errors = [dev_error(seed, weights, settings) for seed in range(options.seeds)]
        print(f"{title:<15}{statistics.mean(errors):6.1%}   ({', '.join(f'{error:.1%}' for error in errors)})")

    data = TwoSources()
    data.setup("fit")
    print(f"\n{yn.tune_weights(DigitReader, data.train_dataloader(), data.val_dataloader(), trainer=settings)}")
    print(f"\n{yn.importance_weights(data.train.datasets[1], data.dev)}")
