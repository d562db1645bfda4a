"""What each rank of ``kelpdist verify`` runs: a few steps of a job, recorded in a file."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kelpdist import comm
from kelpdist.checkpoint import archive
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.assembly import Job, assemble
from kelpdist.graph.dtypes import Array
from kelpdist.training.callbacks.base import Callback, Logs
from kelpdist.training.fingerprinting import fingerprint

# Where ranks change the rounding, only these steps are judged. A true difference shows at once,
# while rounding needs some steps to grow: in a ResNet, ten.
JUDGED_STEPS = 2


def length(parts: Iterable[Array]) -> float:
    return sum(float(np.sum(np.square(part, dtype=float))) for part in parts) ** 0.5


class _Record(Callback):
    """Each step's loss, time and fingerprints, and the weights after the judged steps and all."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.weights: dict[str, Array] = {}
        self.moved: dict[int, float] = {}
        # Each tensor's name and fingerprint, at the start and after each step.
        self.fingerprints: list[list[tuple[str, str]]] = []

    def on_train_begin(self, logs: Logs) -> None:
        self.fingerprints.append([(w.name, fingerprint([w])) for w in self.model.weights])
        self._first, self._began = self.model.get_weights(), time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.seconds.append(time.perf_counter() - self._began)
        self.losses.append(logs.get("loss", 0.0))  # A skipped step may leave none.
        assert self.model.optimizer is not None
        variables = [*self.model.weights, *self.model.optimizer.variables]
        found = [(variable.name, fingerprint([variable])) for variable in variables]
        found += [(f"the {name}", float(value).hex()) for name, value in logs.items()]
        self.fingerprints.append(found)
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


def _cause_of_rounding(job: Job) -> str | None:
    """What lets the number of ranks change this job's bits, if anything does."""
    if (device := job.model._runner.session.device) != "cpu":
        return f"the device {device}"
    return None if job.options.transport == "exact" else f"--transport {job.options.transport}"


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
    of_weights = fingerprint(job.model.weights)
    if comm.rank() == 0:
        # The median, as the first step and any with a new batch size are compiled first.
        seconds = float(np.median(record.seconds[1:]))
        details = {"hardware": hardware, "seconds": seconds}
        details |= {"losses": record.losses, "moved": record.moved}
        details |= {"fingerprints": record.fingerprints, "fingerprint": of_weights}
        details |= {"rounding": _cause_of_rounding(job)}
        archive.write(given.file, archive.Archive(record.weights, details))
    return 0
