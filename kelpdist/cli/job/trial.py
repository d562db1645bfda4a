"""What each rank of ``kelpdist verify`` runs: a few steps of a job, recorded in a file."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kelpdist import comm
from kelpdist.checkpoint import archive
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.assembly import assemble
from kelpdist.graph.dtypes import Array
from kelpdist.training.callbacks.base import Callback, Logs

# A true difference shows at once, while rounding needs some steps to grow: in a ResNet, ten.
JUDGED_STEPS = 2


def length(parts: Iterable[Array]) -> float:
    return sum(float(np.sum(np.square(part, dtype=float))) for part in parts) ** 0.5


class _Record(Callback):
    """Each step's loss and time, and the weights after the judged steps and after all."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.weights: dict[str, Array] = {}
        self.moved: dict[int, float] = {}

    def on_train_begin(self, logs: Logs) -> None:
        self._first, self._began = self.model.get_weights(), time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.seconds.append(time.perf_counter() - self._began)
        self.losses.append(logs.get("loss", 0.0))  # A skipped step may leave none.
        if (step := len(self.losses)) in (JUDGED_STEPS, self._steps):
            now = {f"{step}/{weight.name}": weight.numpy() for weight in self.model.weights}
            pairs = zip(self._first, now.values(), strict=True)
            self.moved[step] = length(after - before.astype(float) for before, after in pairs)
            self.weights |= now
        self.model.stop_training, self._began = step == self._steps, time.perf_counter()


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path)
    parser.add_argument("steps", type=int)
    parser.set_defaults(command=_try_out)
    flags.declare(parser)


def _try_out(given: argparse.Namespace) -> int:
    job, record = assemble(config.merged(given)), _Record(given.steps)
    hardware = job.hardware()
    job.model.fit(
        job.training_batches(),
        epochs=given.steps,
        verbose=0,
        callbacks=[record],
        on_nonfinite=job.options.on_nonfinite,
    )
    if comm.rank() == 0:
        # The median, as the first step and any with a new batch size are compiled first.
        seconds = float(np.median(record.seconds[1:]))
        details = {"hardware": hardware, "seconds": seconds}
        details |= {"losses": record.losses, "moved": record.moved}
        archive.write(given.file, archive.Archive(record.weights, details))
    return 0
