"""Protects the process's signal handlers from a driver's compiler."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_ACTION_BYTES = 512  # More than any system's `struct sigaction`.


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """LLVM installs its own, once. It would swallow the SIGUSR1 that asks for a checkpoint.

    Python's ``signal`` neither sees that, nor works outside the main thread.
    """
    if os.name != "posix":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    saved = {getattr(signal, name): ctypes.create_string_buffer(_ACTION_BYTES) for name in _NAMES}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)
