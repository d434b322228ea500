"""The quick start, as a user runs it."""

import doctest
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from yearning.analysis import splitting
from yearning.analysis.curves import forecast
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


def test_the_learning_curve_script_finds_bias_and_variance_and_the_config_the_same_curve():
    run(ROOT / "examples/learning_curve.py")
    run("-m", "yearning", "fit", "--config", ROOT / "configs/learning_curve.yaml")
    linear, wide, config = (json.loads(path.read_text()) for path in sorted(Path.cwd().rglob("learning_curve.json")))
    assert (linear["result"]["verdict"], wide["result"]["verdict"]) == ("high_bias", "high_variance")
    assert wide == config


def test_help_and_import_need_no_torch():
    assert "fit" in run("-m", "yearning", "--help")
    assert run("-c", "import sys, yearning.cli; print('torch' in sys.modules)").strip() == "False"


@pytest.mark.parametrize("module", [splitting, function, forecast])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed
