"""The `yearning` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

_REPORT = "Rank what to do next from all of a run's results, and write them as one HTML page."
_TALLY = "Each tag's share of the mistakes, and the most that fixing it could win."
_COMPARE = "Compare two runs example by example. With several seeds a side, count the variance between them too."


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="yearning", description="Find out why a model falls short, and what to do next."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("fit", add_help=False, help="train from a config: yearning fit --config FILE")
    report = commands.add_parser("report", help="say what to do next, and write report.html", description=_REPORT)
    report.add_argument("folder", metavar="RUN", help="a run's folder, such as lightning_logs/version_0")
    report.add_argument("--sheet", help="a tagged sheet of the run's mistakes, to count in the advice")
    report.add_argument("--output", metavar="FILE", type=Path, help="write the page here, and nothing into RUN")
    report.add_argument("--json", action="store_true", help="print the advice as JSON")
    report.set_defaults(run=_report)
    tally = commands.add_parser("tally", help="count the tags on a sheet of mistakes", description=_TALLY)
    tally.add_argument("sheet", metavar="SHEET", help="a CSV file from ErrorAnalysis or its gallery, or your own")
    tally.add_argument("--error", type=float, help="the model's error as a fraction, if the sheet does not record it")
    tally.add_argument("--json", action="store_true", help="print JSON")
    tally.set_defaults(run=_tally)
    compare = commands.add_parser("compare", help="tell which of two runs is better", description=_COMPARE)
    compare.add_argument("runs", metavar="RUN", nargs="+", help="two runs' folders, A and B; or A's seeds, with --vs")
    compare.add_argument("--vs", metavar="RUN", nargs="+", help="B's seeds")
    compare.add_argument("--split", default="dev", help="dev (the default), test, or the name of a dev set")
    compare.add_argument("--same-examples", action="store_true", help="vouch that only the preprocessing differs")
    compare.add_argument("--json", action="store_true", help="print JSON")
    compare.set_defaults(run=_compare)
    options, rest = parser.parse_known_args(arguments)
    if options.command == "fit":
        return _fit(rest)
    options = parser.parse_args(arguments)
    try:
        result = options.run(options)
    except (OSError, ValueError) as error:
        sys.exit(f"yearning {options.command}: {error}")
    return print(json.dumps(result.to_dict()) if options.json else result)


def _report(options: argparse.Namespace) -> object:
    from yearning.report.loading import load
    from yearning.report.publishing import publish

    run = load(options.folder, sheet=options.sheet)
    print(f"Report: {publish(run, options.output)}", file=sys.stderr)
    return run.advice


def _tally(options: argparse.Namespace) -> object:
    from yearning.analysis.review.tally import tally

    return tally(options.sheet, error=options.error)


def _compare(options: argparse.Namespace) -> object:
    from yearning.report.comparing import compare

    if not options.vs and len(options.runs) != 2:
        raise ValueError("Give two runs, as `A B`; or several seeds a side, as `A1 A2 --vs B1 B2`.")
    sides = (options.runs, options.vs) if options.vs else options.runs
    return compare(*sides, split=options.split, same_examples=options.same_examples)


def _fit(arguments: list[str]) -> None:
    from lightning.pytorch.cli import LightningCLI

    sys.path.insert(0, str(Path.cwd()))  # a config names the user's classes as `python -m` would find them
    command_line, sys.argv = sys.argv, ["yearning", "fit", *arguments]
    try:
        LightningCLI(parser_kwargs={"prog": "yearning"})
    finally:
        sys.argv = command_line
