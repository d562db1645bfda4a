"""Callbacks that write the logs down. Rank 0 alone writes."""

import functools
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from kelpdist import checks, comm, files
from kelpdist.checkpoint.archive import PathLike, cannot_write
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.summary import FileWriter
from kelpdist.training import unsupported as keras_only
from kelpdist.training.callbacks.base import Callback, Logs


class JSONLogger(Callback):
    """Writes a line of JSON for each epoch, with ``epoch`` (from 1), ``step`` and the logs.

    A figure that is not finite is written as ``null``. Rank 0 alone writes.

    Args:
        filename: The file, which is replaced. Training that resumes, or starts at an
            ``initial_epoch``, keeps the lines of the earlier epochs.
    """

    _state = ("lines",)

    def __init__(self, filename: PathLike) -> None:
        self.filename = Path(filename)
        self.lines: list[str] = []

    def on_train_begin(self, logs: Logs) -> None:
        if self._loop.epoch and not self.lines:  # An initial_epoch: the earlier ones stay.
            with suppress(FileNotFoundError):
                self.lines = self.filename.read_text("utf-8").splitlines()[: self._loop.epoch]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        figures = {name: _as_json(x) for name, x in logs.items()}
        self.lines.append(json.dumps({"epoch": epoch + 1, "step": self._loop.step, **figures}))
        self._write()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._write()  # A killed job may have logged an epoch that is now trained again.

    def _write(self) -> None:
        if comm.position().rank != 0:
            return
        try:
            self.filename.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(self.filename) as temporary:
                temporary.write_text("".join(f"{line}\n" for line in self.lines), encoding="utf-8")
        except OSError as error:
            raise cannot_write(self.filename, error) from None


def _as_json(figure: float) -> float | None:
    return figure if type(figure) is int else float(figure) if math.isfinite(figure) else None


class TensorBoard(Callback):
    """Writes each epoch's logs for TensorBoard, against the step count. Rank 0 alone writes.

    Args:
        log_dir: The folder for the event file.
        write_graph: Write the graph too.
        update_freq: With a number, also write ``batch_loss`` every so many steps: the mean loss
            since it was last written, or since the epoch began.
        **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
    """

    def __init__(
        self,
        log_dir: PathLike = "logs",
        *,
        write_graph: bool = True,
        update_freq: int | Literal["epoch"] = "epoch",
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, keras_only.TENSOR_BOARD)
        self.log_dir, self.write_graph = log_dir, write_graph
        by_epoch = update_freq == "epoch"
        self._every = 0 if by_epoch else checks.whole_number("update_freq", update_freq)
        self._before = (0.0, 0)

    @functools.cached_property
    def _writer(self) -> FileWriter:
        """Opened when there is something to write, so that a refused job leaves no file."""
        return self._loop.cleanups.enter_context(FileWriter(self.log_dir))

    def on_train_begin(self, logs: Logs) -> None:
        vars(self).pop("_writer", None)
        self._graph_is_due = self.write_graph

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        tally = self._loop.tally
        self._before = tally.logs().get("loss", 0.0) * tally.rows, tally.rows

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self._graph_is_due:  # Only now has it been built.
            self._writer.add_graph(self._loop.runner.graph)
            self._graph_is_due = False
        rows = self._loop.tally.rows
        is_due = self._every and self._loop.step % self._every == 0
        if is_due and rows > self._before[1] and "loss" in logs:
            total = logs["loss"] * rows
            recent = (total - self._before[0]) / (rows - self._before[1])
            self._writer.add_scalar("batch_loss", recent, self._loop.step)
            self._before = total, rows

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            self._writer.add_scalar(name, value, self._loop.step)
        self._writer.flush()
