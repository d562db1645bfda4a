"""What predict, evaluate and encode share: their flags, and reading a run and its data."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

from kelpdist import comm, console
from kelpdist.cli import parsing
from kelpdist.cli.job import data_sets
from kelpdist.cli.job.data_sets import Examples
from kelpdist.cli.results import csv_output, trained
from kelpdist.cli.results.csv_output import Block
from kelpdist.errors import DataError


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", type=parsing.path, help=f"a run folder, or its {trained.MODEL}")
    source = "a table, arrays or pictures; or a built-in data set, for its test split"
    add("--data", metavar="PATH", type=data_sets.name_or_path, required=True, help=source)
    add(
        "--data-dir", metavar="DIR", type=parsing.path, help="where a built-in data set's files are"
    )
    add("--out", metavar="FILE", type=parsing.path, help="the CSV file (default: standard output)")
    add("--device", metavar="NAME", default="auto", help="as for train (default: auto)")


def open_run(options: argparse.Namespace) -> trained.Trained:
    comm.world()
    read = [options.run, options.run / trained.MODEL, options.data]
    csv_output.check_destination(options.out, (each for each in read if isinstance(each, Path)))
    return trained.load(options.run, options.device)


def read_examples(
    options: argparse.Namespace, run: trained.Trained, targets: bool = False
) -> Examples:
    examples = data_sets.for_using(options.data, options.data_dir, run.preparation, targets)
    for line in examples.notices:
        console.notice(line.strip())
    if not len(examples):
        raise DataError(f"{options.data} has no rows.")
    return examples


def with_names(blocks: Iterable[Block], examples: Examples) -> Iterator[Block]:
    """A row of results for a picture starts with the name of its file."""
    start = 0
    for block in blocks:
        stop = start + len(block[0][1])
        yield block if examples.names is None else [("file", examples.names[start:stop]), *block]
        start = stop
