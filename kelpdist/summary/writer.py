"""The writer of a TensorBoard log folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist import comm
from kelpdist.errors import ArgumentError, DTypeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.summary import values
from kelpdist.summary.events import EventFile
from kelpdist.summary.graph_view import graph_def
from kelpdist.summary.library import tensorboardx


class FileWriter:
    """Writes summaries, and ``graph`` if given, to a new event file in the folder ``logdir``.

    On ranks other than 0 it checks its arguments and touches no file. It never communicates, so
    rank 0 may use it alone. What was added is in the file, even if the writer is never closed.
    """

    def __init__(self, logdir: str | os.PathLike[str], graph: Graph | None = None) -> None:
        if not isinstance(logdir, (str, os.PathLike)) or re.match(r"\w+://", os.fspath(logdir)):
            raise ArgumentError(f"logdir must be the path of a local folder, got {logdir!r}.")
        if graph is not None:
            _check_graph(graph)
        self._logdir = os.fspath(logdir)
        self._file: EventFile | None = None
        if comm.position().rank == 0:
            try:
                self._file = EventFile(Path(logdir).expanduser().absolute())
            except OSError as error:
                raise ArgumentError(
                    f"Cannot write summaries to {self._logdir}: {error.strerror}. Choose another "
                    "folder."
                ) from None
        if graph is not None:
            self.add_graph(graph)

    def get_logdir(self) -> str:
        return self._logdir

    def add_summary(self, summary: bytes, global_step: int | None = None) -> None:
        """Add what a session returned for a summary node, or a ``Summary`` message."""
        self._write(_parsed(summary), _step(global_step))

    def add_scalar(self, tag: str, value: Any, step: int | None = None) -> None:
        """Add a plain number to the curve ``tag``."""
        number, step = _numbers(tag, value), _step(step)
        values.check_scalar(repr(tag), number.shape)
        if self._file is not None:
            self._write(_parsed(values.scalar(tag, number)), step)

    def add_image(self, tag: str, image: Any, step: int | None = None) -> None:
        """Add a (height, width) or (height, width, channels) array, scaled as ``image`` scales."""
        pixels, step = _numbers(tag, image), _step(step)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        values.check_image(repr(tag), pixels.shape)
        if self._file is not None:
            self._write(_parsed(values.image(tag, pixels)), step)

    def add_graph(self, graph: Graph, global_step: int | None = None) -> None:
        """Add the graph as it is now. TensorBoard shows the one that was added last."""
        _check_graph(graph)
        step = _step(global_step)
        if self._file is not None:
            self._file.write(graph_def=graph_def(graph), step=step)

    def _write(self, summary: Any, step: int) -> None:
        if self._file is not None:
            self._file.write(summary=summary, step=step)

    def flush(self) -> None:
        """Wait until the events are on the disk, where they would survive a power cut too."""
        if self._file is not None:
            self._file.sync()

    def close(self) -> None:
        """Flush and release the file. Adding more opens it again."""
        if self._file is not None:
            self._file.close()

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise ArgumentError(f"Expected a Graph, such as sess.graph, got {graph!r:.60}.")


def _refuse_tensor(what: str, value: object) -> None:
    if isinstance(value, Tensor):
        raise ArgumentError(
            f"{what} is the tensor {value.label}, but a writer takes values. Fetch it with "
            "Session.run first."
        )


def _parsed(summary: Any) -> Any:
    _refuse_tensor("The summary", summary)
    message = tensorboardx("proto.summary_pb2").Summary
    from google.protobuf.message import DecodeError

    if type(summary).__name__ == "Summary":  # TensorFlow's and TensorBoard's classes too.
        summary = summary.SerializeToString()
    try:
        return message.FromString(summary)
    except (DecodeError, TypeError):
        raise ArgumentError(
            f"add_summary takes the bytes that a summary node gives, got {summary!r:.60}. For a "
            "plain number, use add_scalar."
        ) from None


def _step(step: Any) -> int:
    if step is None:
        return 0
    _refuse_tensor("The step", step)
    try:
        return int(dtypes.as_array(step, dtypes.INT64).item())
    except (DTypeError, ValueError):
        raise ArgumentError(f"The step must be a whole number, got {step!r:.60}.") from None


def _numbers(tag: str, value: Any) -> Array:
    if not isinstance(tag, str) or not tag:
        raise ArgumentError(f"A tag is a name, such as 'loss', got {tag!r:.60}.")
    _refuse_tensor(f"The value for {tag!r}", value)
    array = np.asarray(value)
    if array.dtype.kind not in dtypes.ANYTHING:
        raise DTypeError(f"The value for {tag!r} must be made of numbers, got {value!r:.60}.")
    return array
