"""The manual: its snippets run, its links lead somewhere, and its reference is current."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

import yearning as yn
from tests import stand_ins
from tests.api_reference import reference
from yearning import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"(?ms)^ *```(python|sh)\n(.*?)^ *```", page.read_text())


@pytest.mark.filterwarnings("ignore:.*no `validation_step`")
@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.stem)
def test_snippets_run(page):
    names = {} if page.stem == "README" else stand_ins.common() | stand_ins.PAGES.get(page.stem, dict)()
    for language, code in snippets(page):
        if language == "python":
            exec(compile(textwrap.dedent(code), page.name, "exec"), names)
        for line in re.findall(r"(?m)^yearning (.*)", code):
            cli.main(
                [str(path) for word in shlex.split(line, comments=True) for path in sorted(Path().glob(word)) or [word]]
            )
    if page.stem == "README":
        assert yn.load("lightning_logs/version_0").advice.items[0].key == "more_data"  # as in its picture


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], target


def test_the_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == f"{reference()}\n", "Run `make api`."


def test_every_example_and_config_is_run_by_a_test():
    tests = (ROOT / "tests/test_examples.py").read_text()
    for path in (*ROOT.glob("examples/[!_]*.py"), *ROOT.glob("configs/*.yaml")):
        assert re.search(rf"{path.parent.name}[./]{path.stem}\b", tests), path
