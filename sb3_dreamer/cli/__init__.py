"""The `sb3-dreamer` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence

from sb3_dreamer.cli import bench, enjoy, export, plot, push, report, train, zoo
from sb3_dreamer.cli.errors import explained
from sb3_dreamer.utils.version import __version__


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="sb3-dreamer")
    whole.add_argument("--version", action="version", version=__version__)
    whole.add_argument("--traceback", action="store_true", help="show where an error arose")
    commands = whole.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, enjoy, plot, report, export, push, bench, zoo):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return whole


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parser().parse_args(argv)
    # As under `python -m`, so that the user can name a module in the working directory. A command that only reads
    # files does without: it may run inside a downloaded folder, whose files would stand in for missing packages.
    given = vars(arguments)
    names_code = arguments.run in (bench.run, zoo.run) or given.get("env") or given.get("allow_pickle")
    if names_code and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with explained(arguments.traceback):
        arguments.run(arguments)
