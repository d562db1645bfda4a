"""Checks of the command line that the benchmarks share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path


def positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not 0 < (value := convert(text)) < math.inf:
            raise ValueError
        return value

    parse.__name__ = f"positive {convert.__name__}"  # argparse shows it in its error.
    return parse


def check_json_file(parser: argparse.ArgumentParser, file: Path | None) -> None:
    """Before the measuring, and not after it."""
    if file and (file.is_dir() or not file.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, not {file}")
