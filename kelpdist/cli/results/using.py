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
    source = (
        "a table, arrays or pictures, like those that the model was trained on. A model of a "
        "built-in data set takes picture files, or the set's name for its test split; its target "
        "is label, with the classes' numbers"
    )
    add("--data", metavar="PATH", type=data_sets.name_or_path, required=True, help=source)
    add(
        "--data-dir", metavar="DIR", type=parsing.path, help="where a built-in data set's files are"
    )
    destination = (
        "the file to write, which is replaced whole or not at all, and may not be the data or the "
        "model (default: standard output)"
    )
    add("--out", metavar="FILE", type=parsing.path, help=destination)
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
