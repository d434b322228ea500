"""Sweeps in programs of their own: with no `__main__` guard, in a notebook, interrupted, and killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
PRELUDE = """
import os, sys, time, pathlib, psutil, torch
import yearning as yn
from tests.support import *

class Own(Classifier):
    def on_train_end(self):
        pathlib.Path(f"{os.getpid()}.{self.global_step}.ran").touch()
        if pathlib.Path("slow").exists() and self.global_step < 16:
            time.sleep(60)

def draw(train=TRAIN, **options):
    options = {"sizes": [32, 64, 128], "workers": 2} | options
    return yn.learning_curve(Own, loader(train, shuffle=True), loader(DEV), trainer=QUIET, **options)
"""


def start(code):
    Path("script.py").write_text(PRELUDE + code)
    command = [sys.executable, "script.py"]
    return subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, start_new_session=True)


def output_of(code):
    output, _ = (process := start(code)).communicate(timeout=200)
    assert process.returncode == 0
    return output.splitlines()


def soon(condition):
    deadline = time.monotonic() + 100
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_script_with_no_main_guard_runs_once_and_its_workers_share_the_data():
    lines = output_of("""
print("started", flush=True)
big = TensorDataset(torch.randn(1_000, 100_000), torch.arange(1_000) % 3)  # 400 MB
DEV = TensorDataset(torch.randn(30, 100_000), torch.arange(30) % 3)

class Own(Classifier):
    def forward(self, x):
        return self.net(x[:, :6])

    def on_train_end(self):
        tensor = self.trainer.train_dataloader.dataset.tensors[0]
        tensor.sum()
        for mapping in psutil.Process().memory_maps(grouped=False):
            start, stop = (int(address, 16) for address in mapping.addr.split("-"))
            if start <= tensor.data_ptr() + 4096 < stop:
                own = mapping.private_dirty if mapping.path == "[anon]" else mapping.anonymous
                pathlib.Path(f"{own}.{os.getpid()}.own").touch()

curves = [draw(big, backend=backend, sizes=[32, 64], verbose=False) for backend in ("fork", "spawn")]
print(curves[0] == curves[1], all(run.has_errors for run in curves[0].runs))
""")
    assert lines == ["started", "True True"]
    own_bytes = [int(path.name.split(".")[0]) for path in Path.cwd().glob("*.own")]
    assert (len(own_bytes), max(own_bytes) < 100e6) == (4, True)


@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_a_stopped_sweep_leaves_no_worker_keeps_its_fits_and_resumes(how):
    Path("slow").touch()
    process = start("draw(resume_dir='sweep')")
    assert soon(lambda: len(list(Path.cwd().glob("*.ran"))) == 3)
    workers = psutil.Process(process.pid).children(recursive=True)
    count = sum("resource_tracker" not in " ".join(worker.cmdline()) for worker in workers)
    os.killpg(process.pid, signal.SIGINT) if how == "Ctrl-C" else process.kill()
    process.communicate(timeout=30)
    assert count == 2
    assert soon(lambda: all(map(is_gone, workers)))
    assert [path.name for path in Path("sweep").rglob("size*")] == ["size-128.repeat-0.json"]

    for path in (Path("slow"), *Path.cwd().glob("*.ran")):
        path.unlink()
    lines = output_of("print(draw(resume_dir='sweep').dev_errors)")
    assert "3 to fit, 1 done already" in lines[0]
    assert sorted(path.name.split(".")[1] for path in Path.cwd().glob("*.ran")) == ["4", "8"]
    assert "nan" not in lines[1]


def test_a_notebook(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    cells = [PRELUDE, "curve = draw(); curve", "assert draw(backend='spawn') == curve", "curve.plot().figure"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=200).execute()
    assert "training examples, at equal epochs" in notebook.cells[1].outputs[-1].data["text/html"]
    assert "image/png" in notebook.cells[3].outputs[-1].data
    assert len({path.name.split(".")[0] for path in Path.cwd().glob("*.ran")}) == 4
