"""``kelpdist evaluate``: how well a trained model does on data whose answers are known."""

import argparse

import numpy as np

from kelpdist import console
from kelpdist.cli.results import csv_output, scores, using


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write CSV with the columns target, metric and value. The metrics are rows and:\n\n"
        "  classification  accuracy, balanced_accuracy (the mean over classes), cross_entropy\n"
        "  regression      rmse, mae, and r2 unless the target is constant\n"
        "  reconstruction  mse\n\n"
        "Rows whose target is missing, or is a label that no training row had, are left out, and\n"
        "a notice says how many."
    )
    parser.set_defaults(command=evaluate)
    using.declare(parser)


def evaluate(options: argparse.Namespace) -> int:
    run = using.open_run(options)
    examples = using.read_examples(options, run, targets=True)
    labelled = examples.labelled()
    if left_out := len(examples) - len(labelled):
        console.notice(
            f"The figures leave out {left_out:,} of {len(examples):,} rows, whose target is "
            "missing or is a label that the model was not trained on."
        )
    lines = [
        (score.target, name, value)
        for score in scores.measure(run, labelled)
        for name, value in {"rows": len(labelled), **score.figures()}.items()
    ]
    targets, names, values = zip(*lines, strict=True)
    block = [("target", targets), ("metric", names), ("value", np.array(values, np.float64))]
    csv_output.write([block], options.out)
    return 0
