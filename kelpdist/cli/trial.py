"""A few steps of a job, for ``kelpdist verify``: ``python -m kelpdist.cli.trial FILE STEPS FLAGS``."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from kelpdist import comm
from kelpdist.checkpoint import archive
from kelpdist.cli import parsing, run
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.assembly import assemble
from kelpdist.training.callbacks.base import Callback, Logs


class _Steps(Callback):
    def __init__(self, count: int) -> None:
        self._count = count
        self.losses: list[float] = []
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.losses.append(logs.get("loss", 0.0))  # A skipped step may leave none.
        self.ends.append(time.perf_counter())
        self.model.stop_training = len(self.losses) == self._count


def _try_out(given: argparse.Namespace) -> int:
    job, steps = assemble(config.merged(given)), _Steps(given.steps)
    hardware, before = job.hardware(), job.model.get_weights()
    job.model.fit(
        job.training_batches(),
        epochs=given.steps,
        verbose=0,
        callbacks=[steps],
        on_nonfinite=job.options.on_nonfinite,
    )
    if comm.rank() == 0:
        weights = {weight.name: weight.numpy() for weight in job.model.weights}
        moves = (after - x.astype(float) for x, after in zip(before, weights.values(), strict=True))
        details = {
            "hardware": hardware,
            "ranks": comm.size(),
            "losses": steps.losses,
            "moved": sum(float(np.sum(move**2)) for move in moves) ** 0.5,
            # The median, as a step with a new batch size has to be compiled first.
            "seconds": float(np.median(np.diff(steps.ends))),
        }
        archive.write(given.file, archive.Archive(weights, details))
    return 0


if __name__ == "__main__":
    parser = parsing.Parser(prog="kelpdist verify")
    parser.add_argument("file", type=Path)
    parser.add_argument("steps", type=int)
    parser.set_defaults(command=_try_out)
    flags.declare(parser)
    sys.exit(run(parser, None))
