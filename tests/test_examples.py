"""The quick start, as a user runs it."""

import doctest
import inspect
import itertools
import json
import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import yearning as yn
from tests.search.models import tiny, tokenizer

ROOT = Path(__file__).parents[1]


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr[-5000:]
    return " ".join(process.stdout.split())  # wherever its lines are wrapped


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


def test_the_weighting_config_beats_no_weighting():
    for arguments in ([], ["--trainer.callbacks=[yearning.ErrorDecomposition]"]):
        run("-m", "yearning", "fit", "--config", ROOT / "configs/weighting.yaml", "--trainer.max_epochs=8", *arguments)
    balanced, unweighted = (
        json.loads(path.read_text())["result"] for path in sorted(Path.cwd().rglob("decomposition.json"))
    )
    assert balanced["errors"]["dev"]["high"] < unweighted["errors"]["dev"]["low"]


def test_the_weighting_script_tunes_the_weight_and_sees_the_shift():
    printed = run("-m", "examples.weighting", "--seeds=1", "--epochs=1")
    assert all(words in printed for words in ("balanced", "weight on half of dev", "AUC"))


def test_the_spoken_digits_script_and_config_run_on_stand_ins():
    generator = np.random.default_rng(0)
    for folder in ("data/fsdd", "data/noise"):
        Path(folder).mkdir(parents=True)
    for digit, take in itertools.product(range(4), range(5, 15)):
        tone = np.sin(np.arange(6_000) * (digit + 1) / 3) / 2 + generator.normal(0, 0.01, 6_000)
        soundfile.write(f"data/fsdd/{digit}_nobody_{take}.wav", tone, 8_000)
        soundfile.write(f"data/noise/{digit}.flac", generator.normal(0, 0.1, 9_000), 8_000)
    assert "a varied library" in run(
        "-m", "examples.spoken_digits", "data/fsdd", "data/noise", "--seeds=1", "--epochs=4"
    )
    printed = run("-m", "yearning", "fit", "--config", ROOT / "configs/spoken_digits.yaml")
    assert "unseen noise" in Path(re.search(r"Report: (\S+)", printed)[1]).read_text()


def test_the_pronunciation_script_and_config_agree_on_a_stand_in():
    sounds = {"a": "AA1", "b": "B", "d": "D", "k": "K", "s": "S"}
    words = map("".join, itertools.product(sounds, repeat=5))
    Path("words.dict").write_text("".join(f"{word} {' '.join(map(sounds.get, word))}\n" for word in words))
    assert "wider beam" in run("-m", "examples.pronunciation", "words.dict")
    run("-m", "yearning", "fit", "--config", ROOT / "configs/pronunciation.yaml", "--data.path=words.dict")
    script, config = (json.loads(path.read_text())["result"] for path in Path.cwd().rglob("verification.json"))
    assert script["cases"] == config["cases"]


def test_the_translation_script_and_config_run_on_a_stand_in():
    for part in (tiny("T5"), tokenizer()):
        part.save_pretrained("tiny")
    Path("pairs.tsv").write_text("en\tde\n" + "".join(f"{'c' * size}\tab{'d' * size}\n" for size in range(1, 41)))
    assert "2 outputs, beam 4" in run("-m", "examples.translation", "pairs.tsv", "--model=tiny")
    options = "--data.path=pairs.tsv", "--model.name=tiny"
    assert "report.html" in run("-m", "yearning", "fit", "--config", ROOT / "configs/translation.yaml", *options)


def test_the_planted_faults_of_two_learners_and_of_a_controller_are_found():
    assert re.findall(r"The (\w+) is at fault", run("-m", "examples.two_learners")) == ["optimizer", "objective"]
    assert "The reward is at fault" in run("-m", "examples.hovering")


def messages():
    """A stand-in, in which one message in twenty has the other class's words."""
    generator, words = np.random.default_rng(0), {"ham": "see you home later love", "spam": "win free prizes call now"}
    lines = ["label\ttext"]
    for number in range(600):
        label = "spam" if number % 5 == 0 else "ham"
        like = label if generator.random() > 0.05 else generator.choice(list(words))
        lines.append(f"{label}\t{' '.join(generator.choice(words[like].split(), 7))} {number}")
    Path("sms.tsv").write_text("\n".join(lines))
    return "sms.tsv"


def test_the_spam_script_and_config_show_the_same_mistakes_on_a_stand_in():
    assert "Tag the mistakes" in run("-m", "examples.spam", messages())
    run("-m", "yearning", "fit", "--config", ROOT / "configs/spam.yaml", "--data.path=sms.tsv")
    script, config = (path.read_text() for path in Path.cwd().rglob("mistakes.csv"))
    assert script == config
    assert script.count("\n") > 2


def test_the_decisions_about_spam_and_its_scorecard_run_on_a_stand_in():
    printed = run("-m", "examples.spam_decisions", messages(), "--seeds=1")
    assert all(words in printed for words in ("Threshold", "'words' is worth the most", "A minus B"))
    options = "--config", ROOT / "configs/scorecard.yaml", "--data.path=sms.tsv"
    assert "The best model that meets every limit" in run("-m", "yearning", "fit", *options)


def test_the_pipelines_finder_deserves_the_work():
    assert "A perfect 'finder' would win the most." in run("-m", "examples.pipeline")


def test_help_and_import_need_no_torch():
    assert "fit" in run("-m", "yearning", "--help")
    assert run("-c", "import sys, yearning.cli; print('torch' in sys.modules)").strip() == "False"


@pytest.mark.parametrize(
    "name", [name for name in yn.__all__ if ">>>" in (getattr(yn, name).__doc__ or "")] + ["noise.Background"]
)
def test_docstring_examples(name):
    results = doctest.testmod(inspect.getmodule(operator.attrgetter(name)(yn)))
    assert results.attempted
    assert not results.failed
