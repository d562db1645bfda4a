"""An event file: TensorBoard's ``Event`` messages, each framed by its length and two checksums."""

import os
import socket
import struct
import threading
import time
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from kelpdist.summary.library import tensorboardx


class EventFile:
    """Hands each event to the operating system at once, so a job that is killed loses none.

    tensorboardX's own writers hold events back, and two made in one second share a file.
    """

    def __init__(self, folder: Path) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        origin = f"{socket.gethostname()}.{os.getpid()}"
        self._path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{origin}"
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self.write(file_version="brain.Event:2")

    def write(self, **fields: Any) -> None:
        event = tensorboardx("proto.event_pb2").Event(wall_time=time.time(), **fields)
        data = event.SerializeToString()
        record = _with_checksum(struct.pack("<Q", len(data))) + _with_checksum(data)
        with self._lock:
            if self._file is None:
                self._file = self._path.open("ab")
                self._close = weakref.finalize(self, self._file.close)
                self._close.atexit = False  # The user's own exit handlers may still write.
            self._file.write(record)
            self._file.flush()

    def sync(self) -> None:
        with self._lock:
            if self._file is not None:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        self.sync()
        with self._lock:
            if self._file is not None:
                self._file = None
                self._close()


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack("<I", tensorboardx("record_writer").masked_crc32c(data))
