"""Write a run's curves, videos, dreams and diagnostics as one HTML page."""

import argparse
from pathlib import Path

from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.io.files import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: report.html in that folder")


def run(arguments: argparse.Namespace) -> None:
    from sb3_dreamer.experiments.page import page  # Only this command waits for Matplotlib.

    path, text = arguments.output or arguments.folder / "report.html", page(RunFolder(arguments.folder))
    with replacing(path) as file:
        file.write(text.encode())
    print(f"The report is in {path}.")
