import logging
import multiprocessing
import os

import pytest
import torch

# The tests run in several processes, and start more. Thread pools would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# As a script's own imports are, or every worker of a DataLoader would spend seconds on them.
multiprocessing.set_forkserver_preload(["lightning", "yearning._runtime.runtime"])
for namespace in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning"):
    logging.getLogger(namespace).setLevel(logging.ERROR)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def browser():
    from tests.browser import start

    with start() as driver:
        yield driver
