"""Back ends run plans. They know nothing of graphs, sessions or ranks."""

import os
from collections.abc import Callable

from kelpdist import checks
from kelpdist.backends.interface import Backend
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.errors import ArgumentError, DeviceError


def _cpu() -> Backend:
    from kelpdist.backends.native import open_cpu

    return open_cpu()


DEVICES: dict[str, Callable[[], Backend]] = {"auto": _cpu, "cpu": _cpu, "numpy": NumpyBackend}


def open_device(device: str) -> Backend:
    source = ""
    if device == "auto" and (chosen := os.environ.get("KELPDIST_DEVICE")):
        device, source = chosen, " (It was set by KELPDIST_DEVICE.)"
    try:
        opener = checks.one_of("device", device, DEVICES)
    except ArgumentError as error:
        raise DeviceError(f"{error}{source}") from None
    return opener()
