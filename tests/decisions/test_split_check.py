import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Subset, SubsetRandomSampler, TensorDataset

import yearning as yn
from tests.support import Examples, Stream, blobs, loader

POOL = blobs(900, 0)
FORMS = {
    "datasets": lambda rows: Subset(POOL, rows),
    "copies with other labels": lambda rows: TensorDataset(POOL[rows][0], torch.randint(3, (len(rows),))),
    "dicts in a loader": lambda rows: loader(Examples(Subset(POOL, rows), lambda x, y: {"label": y, "row": x})),
    "arrays": lambda rows: POOL[rows][0].numpy(),
    "tables": lambda rows: pd.DataFrame(POOL[rows][0].numpy(), columns=list("abcdef")),
    "texts": lambda rows: [f"message {row}" for row in rows],
    "tokens": lambda rows: [(torch.tensor([row, *[7] * (row % 4)]), row % 2) for row in rows],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_shared_inputs_are_listed(form):
    result = yn.check_splits(train=form([*range(100)]), dev=form([*range(100, 130), 5]), test=form([*range(128, 160)]))
    assert result.shared == {"dev": {"train": (30,)}, "test": {"train": (), "dev": (0, 1)}}
    assert result.verdict == "shared"
    assert "2 of the 32 examples of test" in str(result)


@pytest.mark.parametrize("dev", ["arrays", "tables", "dicts in a loader"])
def test_copies_are_found_in_another_container_or_precision(dev):
    assert yn.check_splits(train=POOL[:50][0].double(), dev=FORMS[dev]([60, 49])).shared["dev"]["train"] == (1,)


def test_a_tables_field_and_a_loaders_sampler_say_what_to_compare():
    table = pd.DataFrame({"text": ["a", "b"], "label": 0})
    assert yn.check_splits(train=["b"], dev=table.assign(label=1), field="text").shared["dev"]["train"] == (1,)
    train, dev = (loader(POOL, sampler=SubsetRandomSampler(rows)) for rows in (range(50), range(50, 90)))
    assert yn.check_splits(train=train, dev=dev).verdict == "fine"


def test_augmentation_hides_no_shared_index():
    noisy = Examples(POOL, lambda x, y: (x + torch.randn(6), y))
    assert yn.check_splits(train=Subset(noisy, range(50)), dev=Subset(noisy, [60, 49])).shared["dev"]["train"] == (1,)


def test_a_shift_in_inputs_or_labels_is_found_and_a_random_split_is_fine():
    dev, test = yn.hold_out(POOL, 0.5)
    assert yn.check_splits(dev=dev, test=test).verdict == "fine"
    shifted = yn.check_splits(dev=dev, test=Examples(test, lambda x, y: (x + torch.eye(6)[4], y)))
    assert (shifted.verdict, shifted.features, shifted.labels_differ) == ("different", ("[4]",), False)
    relabelled = yn.check_splits(dev=dev, test=Examples(test, lambda x, y: (x, y.clamp(max=1))))
    assert (relabelled.inputs_differ, relabelled.labels_differ) == (False, True)
    words = np.random.default_rng(0).choice(list("abcdefgh"), (200, 9))
    texts = [" ".join(row) + " wow" * (number > 150) for number, row in enumerate(words)]
    assert yn.check_splits(dev=texts[:100], test=texts[100:]).inputs_differ


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"dev": POOL}, "two or more"),
        ({"dev": POOL, "train": ["a"]}, "texts in train, numbers in dev"),
        ({"dev": POOL, "test": Stream(POOL)}, "not a stream"),
        ({"dev": [torch.ones(2, size) for size in range(1, 30)], "test": [torch.zeros(2, 2)] * 30}, "embed="),
    ],
)
def test_bad_input(splits, message):
    with pytest.raises(ValueError, match=message):
        yn.check_splits(**splits)
