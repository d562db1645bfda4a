"""Back ends run plans. Collectives and sessions are the runtime's business, not theirs."""

import os
import re
from collections.abc import Callable

from kelpdist import checks, comm, console
from kelpdist.backends.interface import Backend
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.backends.opencl import devices
from kelpdist.errors import ArgumentError, DeviceError


def _cpu() -> Backend:
    from kelpdist.backends.native import open_cpu

    return open_cpu()


def _opencl(number: int | None = None) -> Backend:
    info = devices.choose(number, comm.world().local_rank)
    from kelpdist.backends.opencl.backend import OpenCLBackend

    return OpenCLBackend(info)


def _auto() -> Backend:
    found = devices.survey().devices if devices.may_have_gpu() else ()
    if not any(each.kind == "GPU" for each in found):
        console.notice_once("Found no GPU that OpenCL can use, so the device is cpu.")
        return _cpu()
    info = devices.choose(None, comm.world().local_rank)
    console.notice_once(f"The device is {info}.")
    return _opencl(info.number)


DEVICES: dict[str, Callable[[], Backend]] = {
    "auto": _auto,
    "cpu": _cpu,
    "numpy": NumpyBackend,
    "opencl": _opencl,
}


def open_device(device: str) -> Backend:
    source = ""
    if device == "auto" and (chosen := os.environ.get("KELPDIST_DEVICE")):
        device, source = chosen, " (It was set by KELPDIST_DEVICE.)"
    try:
        if numbered := re.fullmatch(r"opencl:([0-9]{1,9})", str(device)):
            return _opencl(int(numbered[1]))
        return checks.one_of("device", device, DEVICES)()
    except (ArgumentError, DeviceError) as error:
        raise DeviceError(f"{error}{source}") from None
