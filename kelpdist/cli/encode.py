"""``kelpdist encode``: what a trained model makes of every row, as a few numbers."""

import argparse

from kelpdist.cli.job.own_model import CODE
from kelpdist.cli.results import csv_output, using
from kelpdist.errors import ArgumentError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write CSV with a line for every row of the data, in its order: an autoencoder's code,\n"
        "the last hidden layer of any other built-in model, or the layer named code of your own.\n"
        "The columns are code_1, code_2 and so on. For pictures, a column named file comes first.\n"
        "Targets in the data are ignored."
    )
    parser.set_defaults(command=encode)
    using.declare(parser)


def encode(options: argparse.Namespace) -> int:
    run = using.open_run(options)
    if run.code is None:
        raise ArgumentError(
            f"The model in {options.run} has no layer named {CODE!r}. Give name={CODE!r} to the "
            "layer whose output you want, and run the train command again."
        )
    examples = using.read_examples(options, run)
    blocks = (
        [(f"code_{n}", column) for n, column in enumerate(codes.reshape(len(codes), -1).T, 1)]
        for codes in run.batches_of(run.code, examples)
    )
    csv_output.write(using.with_names(blocks, examples), options.out)
    return 0
