"""The `sb3-dreamer` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
from collections.abc import Sequence

from sb3_dreamer.cli import bench
from sb3_dreamer.version import __version__


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="sb3-dreamer")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in {"bench": bench}.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    arguments.run(arguments)
