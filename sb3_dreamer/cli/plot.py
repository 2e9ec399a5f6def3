"""Draw the learning curves of runs. Runs that differ by their seed alone are one line: their interquartile mean."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="RUN", help="runs, folders of runs, or files of bench --learning")
    add("--metric", default="eval/mean_reward", help="any logged key (default: eval/mean_reward)")
    add("--against", choices=("steps", "seconds"), default="steps", help="the horizontal axis (default: steps)")
    add("--published", action="store_true", help="add the published scores on dm-control")
    add(
        "--output", type=Path, default=Path("plot.png"), metavar="FILE", help="a .png, .svg or .pdf (default: plot.png)"
    )


def run(arguments: argparse.Namespace) -> None:
    from sb3_dreamer.experiments.curves import figure, read_curves  # Only this command waits for Matplotlib.

    if arguments.published and arguments.against != "steps":
        raise ValueError("--published needs --against steps: the published scores have no times.")
    # A run that is named twice, or with a folder around it, must not pass for two seeds.
    given = {source.resolve(): source for source in arguments.sources}
    sources = [source for path, source in given.items() if path.is_file() or given.keys().isdisjoint(path.parents)]
    curves = [curve for source in sources for curve in read_curves(source, arguments.metric)]
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    figure(curves, arguments.metric, arguments.against, arguments.published).savefig(arguments.output, dpi=100)
    print(f"{len(curves)} runs are drawn in {arguments.output}.")
