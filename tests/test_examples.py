"""The quick start, as a user runs it."""

import doctest
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from yearning.analysis import splitting
from yearning.analysis.decomposition import function

ROOT = Path(__file__).parents[1]


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr[-5000:]
    return process.stdout


def test_the_script_and_the_config_find_the_same_mismatch():
    assert "because of data mismatch" in run(ROOT / "examples/digits.py")
    run("-m", "yearning", "fit", "--config", ROOT / "configs/digits.yaml")
    script, config = (json.loads(path.read_text()) for path in Path.cwd().rglob("decomposition.json"))
    assert script == config
    errors = [script["result"]["errors"][split]["value"] for split in ("train", "train_dev", "dev")]
    assert errors == pytest.approx([0.04, 0.08, 0.35], abs=0.04)


def test_help_and_import_need_no_torch():
    assert "fit" in run("-m", "yearning", "--help")
    assert run("-c", "import sys, yearning.cli; print('torch' in sys.modules)").strip() == "False"


@pytest.mark.parametrize("module", [splitting, function])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed
