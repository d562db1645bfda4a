"""Shows how training goes: one line that updates on a terminal, and whole lines anywhere else."""

import shutil
import sys
import time
from typing import TextIO

from kelpdist import comm, console
from kelpdist.training.callbacks.base import Callback, Logs
from kelpdist.training.overview import figures

_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 5.0


class Progress(Callback):
    def __init__(self, within_epochs: bool = True, file: TextIO | None = None) -> None:
        self._within_epochs, self._file = within_epochs, file or sys.stderr
        # Under Open MPI a rank sees a terminal even when the job's output goes to a file.
        self._in_place = self._file.isatty() and comm.position().size == 1
        self._pause = _TERMINAL_SECONDS if self._in_place else _LOG_SECONDS

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._began = self._shown = time.monotonic()
        self._first_batch, self._first_row = self._loop.batch, self._loop.tally.rows
        self._trained = self._began

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._trained = time.monotonic()
        if self._within_epochs and self._trained - self._shown >= self._pause:
            self._shown = self._trained
            count = self._loop.batch_count
            place = f"batch {batch + 1}/{count}" if count else f"batch {batch + 1}"
            shown = {"loss": logs["loss"]} if "loss" in logs else logs
            self._show(f"{place}  {figures(shown)}", finished=False)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._show(figures(logs), finished=True)

    def _show(self, middle: str, finished: bool) -> None:
        from tqdm import tqdm

        loop = self._loop
        rate = (loop.tally.rows - self._first_row) / max(self._trained - self._began, 1e-9)
        epoch = f"epoch {loop.epoch + 1:{len(str(loop.epochs))}}/{loop.epochs}"
        count = loop.batch if finished else loop.batch_count
        done = loop.batch - self._first_batch
        left = (loop.epochs - loop.epoch) * count - loop.batch if count else 0
        is_passing = self._in_place and not finished  # The next line overwrites it.
        line = tqdm.format_meter(
            done,
            done + left,
            time.monotonic() - self._began,
            ncols=shutil.get_terminal_size().columns - 1 if is_passing else None,
            prefix=f"{epoch}  {middle}  {rate:,.0f} samples/s",
            bar_format="{desc}  {remaining} left" if done and left else "{desc}",
        )
        clear = "\r\033[K" if self._in_place else ""
        console.print(clear + line, end="" if is_passing else "\n", file=self._file)
