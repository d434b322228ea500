"""The answer first, and then a section for each diagnostic."""

from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from yearning.analysis.blocks import Block, Remedies
from yearning.report.kinds import KINDS
from yearning.report.page.charts import Chart, charts_of

if TYPE_CHECKING:
    from yearning.report.loading import Run


class Section(NamedTuple):
    anchor: str
    title: str
    blocks: list[Block]
    charts: list[Chart]


def markup(run: "Run") -> str:
    latest = {stem.partition(".")[0]: stem for stem in reversed(run.latest)}  # each callback's
    sections = [_section(stem, result, run) for stem, result in run.results.items() if stem in latest.values()]
    name = run.run_dir and "/".join(run.run_dir.absolute().parts[-3:]).removesuffix("/yearning")
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    pages.filters["prose"] = _prose
    template = pages.get_template("report.html")
    return template.render(
        advice=run.advice, sections=sections, name=name, pages={quote(page): page for page in run.pages}
    )


def _prose(text: str) -> Markup:
    """What is between backticks is code."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in enumerate(text.split("`"))
    )


def _section(stem: str, result: Any, run: "Run") -> Section:
    callback, _, stage = stem.partition(".")
    kind, _, label = callback.partition("-")
    details = ", ".join(filter(None, [label, stage and f"from trainer.{stage.partition('-')[0]}"]))
    blocks = [block for block in result.blocks() if str(block) and not isinstance(block, Remedies)]
    return Section(callback, KINDS[kind].title + f" ({details})" * bool(details), blocks, charts_of(result, run))
