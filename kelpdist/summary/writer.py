"""The writer of a TensorBoard log folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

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


class SummaryMessage(Protocol):
    """A ``Summary`` of TensorFlow, TensorBoard or tensorboardX."""

    def SerializeToString(self) -> bytes: ...


class FileWriter:
    """Writes summaries to a new event file, on rank 0.

    Each event goes to the operating system at once, so a script that is killed or never closes its
    writer loses none. On other ranks a writer checks its arguments and creates nothing. It never
    communicates, so rank 0 may use it alone. The end of a ``with`` block closes it.

    Args:
        logdir: A local folder, which is made if it is missing.
        graph: A graph to add at once, such as ``sess.graph``.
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
        """The folder, as it was given."""
        return self._logdir

    def add_summary(self, summary: bytes | SummaryMessage, global_step: int | None = None) -> None:
        """Add a fetched summary.

        Args:
            summary: The bytes that a session returned for a summary node, or a ``Summary`` message.
            global_step: The step to record it at; 0 if left out.
        """
        self._write(_parsed(summary), _step(global_step))

    def add_scalar(self, tag: str, value: ArrayLike, step: int | None = None) -> None:
        """Add a plain number to a curve.

        Args:
            tag: The curve's name.
            value: A number, or an array with one element.
            step: The step to record it at; 0 if left out.
        """
        number, step = _numbers(tag, value), _step(step)
        values.check_scalar(repr(tag), number.shape)
        if self._file is not None:
            self._write(_parsed(values.scalar(tag, number)), step)

    def add_image(self, tag: str, image: ArrayLike, step: int | None = None) -> None:
        """Add one image from an array, scaled as ``kd.summary.image`` scales it.

        Args:
            tag: The image's name.
            image: Of shape ``(height, width)``, or ``(height, width, channels)`` with 1, 3 or 4
                channels.
            step: The step to record it at; 0 if left out.
        """
        pixels, step = _numbers(tag, image), _step(step)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        values.check_image(repr(tag), pixels.shape)
        if self._file is not None:
            self._write(_parsed(values.image(tag, pixels)), step)

    def add_graph(self, graph: Graph, global_step: int | None = None) -> None:
        """Add a graph as it stands. Call it again after adding ops: TensorBoard shows the last.

        Args:
            graph: The graph, such as ``sess.graph``.
            global_step: The step to record it at; 0 if left out.
        """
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


def _numbers(tag: str, value: ArrayLike) -> Array:
    if not isinstance(tag, str) or not tag:
        raise ArgumentError(f"A tag is a name, such as 'loss', got {tag!r:.60}.")
    _refuse_tensor(f"The value for {tag!r}", value)
    array = np.asarray(value)
    if array.dtype.kind not in dtypes.ANYTHING:
        raise DTypeError(f"The value for {tag!r} must be made of numbers, got {value!r:.60}.")
    return array
