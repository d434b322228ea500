"""Writing a run's report and advice."""

from pathlib import Path

from yearning.report import files
from yearning.report.loading import ADVICE, Run

REPORT = "report.html"


def publish(run: Run, page: Path | None = None) -> Path:
    """Into the run's folder, unless the page is to go elsewhere."""
    from yearning.report.page.page import markup

    if page is not None and (page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir()):
        raise ValueError(
            f"The page can't be written to {page}. Give a name that ends in .html, in a folder that exists."
        )
    if page is None:
        assert run.run_dir
        files.write_document(
            run.run_dir / ADVICE,
            {"advice": run.advice.to_dict(), "is_finished": run.is_finished, "latest": run.latest},
            indent=1,
        )
    files.write_text(page := page or Path(run.run_dir or "", REPORT), markup(run))
    return page
