"""The `yearning` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="yearning", description="Find out why a model falls short, and what to do next."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("fit", add_help=False, help="train from a config: yearning fit --config FILE")
    _, rest = parser.parse_known_args(arguments)
    _fit(rest)


def _fit(arguments: list[str]) -> None:
    from lightning.pytorch.cli import LightningCLI

    sys.path.insert(0, str(Path.cwd()))  # a config names the user's classes as `python -m` would find them
    command_line, sys.argv = sys.argv, ["yearning", "fit", *arguments]
    try:
        LightningCLI(parser_kwargs={"prog": "yearning"})
    finally:
        sys.argv = command_line
