"""Write a model's policy as one file that runs without this package."""

import argparse
from pathlib import Path

from sb3_dreamer.cli.arguments import add_model, count, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "output", type=Path, metavar="FILE", help="a name that ends in .onnx, or in .pt2 for torch.export"
    )
    parser.add_argument("--opset", type=count, metavar="N", help="ONNX's opset (default: torch's)")


def run(arguments: argparse.Namespace) -> None:
    load_model(arguments, "cpu")[0].export(arguments.output, arguments.opset)
    print(f"The policy is in {arguments.output}.")
