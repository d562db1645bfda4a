"""``kelpdist train``: a model on some data, into a run folder."""

import argparse
import math
import sys
import time

from kelpdist import console
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.assembly import Job, assemble
from kelpdist.cli.results import run_folder
from kelpdist.cli.results.recording import Recording
from kelpdist.cli.results.trained import CHECKPOINTS
from kelpdist.training.callbacks import Checkpoint, EarlyStopping, JSONLogger, TensorBoard, Timing
from kelpdist.training.callbacks.base import Logs
from kelpdist.training.fingerprinting import fingerprint
from kelpdist.training.progress import Progress

_FEW_EPOCHS, _SECONDS_BETWEEN_LINES = 30, 1.0


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Train a model. Under `mpirun -n N` the result is the same."
    parser.set_defaults(command=train)
    flags.declare(parser)
    timeline = "write a timeline of all ranks to trace.json in the run folder, for Perfetto"
    parser.add_argument("--profile", action="store_true", help=timeline)


def train(given: argparse.Namespace) -> int:
    began = time.monotonic()
    job = assemble(options := config.merged(given))
    hardware = job.hardware()
    folder = run_folder.claim(options.out, job.model_name)
    console.print(*job.data.report, hardware, _overview(job), f"run folder: {folder}", sep="\n")

    checkpoint = Checkpoint(
        folder / CHECKPOINTS,
        every=options.checkpoint_every,
        time_limit=options.time_limit
        and max(options.time_limit - (time.monotonic() - began), 1e-9),
        settings=job.settings(),
        check_data=False,  # The settings hold a checksum of the files.
    )
    log, watcher = JSONLogger(folder / "metrics.jsonl"), _watcher(options)
    callbacks = [
        checkpoint,
        log,
        TensorBoard(folder, update_freq=20),
        *([watcher] if watcher else []),
        _SparseProgress(file=sys.stdout),
        Timing(folder / "trace.json" if given.profile else None),
        Recording(folder, job, log, watcher),
    ]
    held_out, size, flat = job.data.validation, job.trained.batch_size, job.trained.takes_vectors
    job.model.fit(
        job.training_batches(),
        epochs=options.epochs,
        verbose=0,
        callbacks=callbacks,
        validation_data=None if held_out is None else held_out.labelled().loader(size, flat=flat),
        on_nonfinite=options.on_nonfinite,
    )
    console.print(f"done: {folder}", f"fingerprint: {fingerprint(job.model.weights)}", sep="\n")
    return 0


def _overview(job: Job) -> str:
    options, data = job.options, job.data
    held_out = "none" if data.validation is None else f"{len(data.validation):,}"
    return (
        f"{job.model_name} ({job.model.count_params():,} weights) for {options.task} on "
        f"{options.data} ({len(data.train):,} rows, {held_out} to validate), in batches of "
        f"{options.batch_size}"
    )


def _watcher(options: argparse.Namespace) -> EarlyStopping | None:
    if not options.patience and options.keep == "last":
        return None
    never = options.epochs + 1
    return EarlyStopping(
        patience=options.patience or never, restore_best_weights=options.keep == "best"
    )


class _SparseProgress(Progress):
    """Hundreds of quick epochs would push the report on the data off the screen."""

    _last_line = -math.inf

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        epochs, now = self._loop.epochs, time.monotonic()
        is_last = epoch + 1 == epochs or self.model.stop_training
        if epochs <= _FEW_EPOCHS or is_last or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            super().on_epoch_end(epoch, logs)
