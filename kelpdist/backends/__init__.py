"""Back ends run plans. Collectives and sessions are the runtime's business, not theirs."""

import os
import re
from collections.abc import Callable

from kelpdist import checks, comm, console
from kelpdist.backends.interface import Backend
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.backends.opencl import devices
from kelpdist.backends.precision import Precision
from kelpdist.errors import ArgumentError, DeviceError


def _cpu(precision: Precision) -> Backend:
    from kelpdist.backends.native import open_cpu

    return open_cpu(precision)


def _opencl(
    precision: Precision, number: int | None = None, yields_to_cpu: bool = False
) -> Backend:
    info = devices.choose(number, comm.world().local_rank)
    from kelpdist.backends.opencl.backend import OpenCLBackend

    return OpenCLBackend(info, precision, yields_to_cpu)


def _auto(precision: Precision) -> Backend:
    found = devices.survey().devices if devices.may_have_gpu() else ()
    if not any(each.kind == "GPU" for each in found):
        console.notice_once("Found no GPU that OpenCL can use, so the device is cpu.")
        return _cpu(precision)
    info = devices.choose(None, comm.world().local_rank)
    try:
        backend = _opencl(precision, info.number, yields_to_cpu=True)
    except DeviceError as error:
        console.notice_once(f"The device is cpu, since the GPU cannot be opened. {error}")
        return _cpu(precision)
    console.notice_once(f"The device is {info}.")
    return backend


DEVICES: dict[str, Callable[[Precision], Backend]] = {
    "auto": _auto,
    "cpu": _cpu,
    "numpy": NumpyBackend,
    "opencl": _opencl,
}


def open_device(device: str, precision: Precision = "float32") -> Backend:
    backend = _open(device, precision)
    if precision == "bfloat16" and not backend.is_faster_in_bfloat16():
        console.notice_once(
            f"The device {backend.name} has no fast bfloat16 instructions here, so that precision "
            "rounds as it does elsewhere, but is no faster than float32.",
            topic="emulated bfloat16",
        )
    return backend


def _open(device: str, precision: Precision) -> Backend:
    source = ""
    if device == "auto" and (chosen := os.environ.get("KELPDIST_DEVICE")):
        device, source = chosen, " (It was set by KELPDIST_DEVICE.)"
    try:
        if numbered := re.fullmatch(r"opencl:([0-9]{1,9})", str(device)):
            return _opencl(precision, int(numbered[1]))
        return checks.one_of("device", device, DEVICES)(precision)
    except (ArgumentError, DeviceError) as error:
        raise DeviceError(f"{error}{source}") from None
