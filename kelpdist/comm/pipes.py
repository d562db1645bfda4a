"""The pipes through which a launcher takes a rank's output."""

import os
import stat
import time
from contextlib import suppress


def wait_until_read(descriptor: int, patience: float = 1.0) -> None:
    """If it is a pipe, wait at most ``patience`` seconds until its reader has emptied it."""
    deadline = time.monotonic() + patience
    with suppress(OSError, ImportError):  # It may be closed, and Windows lacks these modules.
        import fcntl
        import termios

        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        while is_pipe and time.monotonic() < deadline:
            if not any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))):
                return
            time.sleep(0.001)
