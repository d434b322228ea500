"""Three decisions about the spam filter of examples/spam.py: its threshold, its features, and whether to stem.

From the repository's root: python -m examples.spam_decisions FILE
"""

import argparse
import logging
import warnings

import lightning as L
import torch

import yearning as yn
from examples.spam import FEATURES, Messages, SpamFilter

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False, "logger": False}


def trained(data, seed, callbacks=()):
    L.seed_everything(seed, verbose=False)
    model = SpamFilter()
    L.Trainer(max_epochs=5, devices=1, callbacks=list(callbacks), default_root_dir="lightning_logs", **QUIET).fit(
        model, data
    )
    return model


@torch.no_grad()
def dev_scores(model, data):
    tokens, labels = data.collate(list(data.dev))
    return model(tokens).sigmoid(), labels


def threshold(path):
    """A real message lost in the spam folder is worse than a spam that gets through."""
    data = Messages(path, FEATURES)
    return yn.choose_threshold(*dev_scores(trained(data, seed=0), data), min_precision=0.99)


def features(path, seeds):
    def errors_without(removed, seed):
        data = Messages(path, [name for name in FEATURES if name not in removed])
        scores, labels = dev_scores(trained(data, seed), data)
        return (scores > 0.5) != labels

    return yn.ablation(errors_without, list(FEATURES), maximize=False, order="average", repeats=seeds, workers=2)


def stemming(path, seeds):
    def run(stem, seed):
        trained(Messages(path, stem=stem), seed, [diagnosis := yn.ErrorDecomposition(verbose=False)])
        return diagnosis.run_dir

    return yn.compare(*([run(stem, seed) for seed in range(seeds)] for stem in (False, True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    print(threshold(options.file), end="\n\n")
    print(features(options.file, options.seeds), end="\n\n")
    print("A is without stemming, and B with it.", stemming(options.file, options.seeds), sep="\n")
