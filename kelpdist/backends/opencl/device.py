"""An open device: its queues, its compiler and its memory. A process opens each only once."""

import functools
import gc
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from kelpdist.backends.interface import Unsupported
from kelpdist.backends.opencl.devices import DeviceInfo, refuse_in_forked_child
from kelpdist.backends.opencl.launch import Style
from kelpdist.backends.opencl.toolchain import Toolchain
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import Array

_ADVICE = "Feed fewer rows at a time, or use a smaller model or more devices."
_opening = threading.Lock()


class Device:
    def __init__(self, info: DeviceInfo) -> None:
        self.info, self.style = info, Style.of(info)
        self.allocated = 0
        with self.explaining("Making a context"):
            self.context = cl.Context([info.handle])
            # In order, and shared by all sessions: whoever reads a variable sees all earlier steps.
            self.queue = cl.CommandQueue(self.context)
            self.side_queue = cl.CommandQueue(self.context)
        self.toolchain = Toolchain(self.context, info)

    @functools.cached_property
    def profiling_queue(self) -> cl.CommandQueue:
        """It times its kernels, which would slow the usual queue down."""
        timing: Any = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.context, properties=timing)

    def allocate(self, nbytes: int, purpose: str) -> "Block":
        info = self.info
        need = f"{purpose} needs {_amount(nbytes)} on {info}"
        if self.allocated + nbytes > info.memory:
            gc.collect()  # A discarded graph is a cycle, which holds on to its variables.
        if self.allocated + nbytes > info.memory:
            raise DeviceError(
                f"{need}, which has {_amount(info.memory)}, of which this process already holds "
                f"{_amount(self.allocated)}. {_ADVICE}"
            )
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        except cl.Error as error:
            raise DeviceError(
                f"{need}, whose driver refused that ({error}). It promises at most "
                f"{_amount(info.largest_buffer)} in one piece. {_ADVICE}"
            ) from None
        block = Block(self, buffer, nbytes)
        self._count(nbytes)
        weakref.finalize(block, self._count, -nbytes)
        return block

    def holding(self, value: Array, purpose: str) -> "Block":
        block = self.allocate(value.nbytes, purpose)
        block.upload(value)
        return block

    def pinned(self, nbytes: int) -> Array:
        """Host memory that the device reads and writes directly, while the host does other work."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        both_ways: Any = cl.map_flags.READ | cl.map_flags.WRITE
        with self.explaining(f"Pinning {_amount(nbytes)} of host memory"):
            buffer = cl.Buffer(self.context, flags, nbytes)
            shape, byte = (nbytes,), np.dtype(np.uint8)
            return cl.enqueue_map_buffer(self.queue, buffer, both_ways, 0, shape, byte)[0]

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        refuse_in_forked_child()
        try:
            yield
        except cl.Error as error:
            raise self.failure(action, error) from None

    def failure(self, action: str, error: Exception) -> DeviceError:
        """Most drivers find memory only when it is first used, so any call may run out of it."""
        problem = f"{action} failed on {self.info}: {error}"
        if isinstance(error, cl.MemoryError) or "OUT_OF" in str(error):
            need = f"This process needs {_amount(self.allocated)} of its memory"
            return DeviceError(f"{problem}. {need}. {_ADVICE}")
        return Unsupported(problem)

    def _count(self, nbytes: int) -> None:
        self.allocated += nbytes


class Block:
    """A buffer on a device. As a variable's mirror, it is copied whole."""

    def __init__(self, device: Device, buffer: cl.Buffer, nbytes: int) -> None:
        self._device, self.buffer, self.nbytes = device, buffer, nbytes

    def upload(self, value: Array, offset: int = 0) -> None:
        if value.size:
            with self._device.explaining("An upload"):
                cl.enqueue_copy(self._device.queue, self.buffer, value, dst_offset=offset)

    def download(self, into: Array, offset: int = 0) -> None:
        if into.size:
            with self._device.explaining("A download"):
                cl.enqueue_copy(self._device.queue, into, self.buffer, src_offset=offset)


_open = functools.cache(Device)


def open_once(info: DeviceInfo) -> Device:
    refuse_in_forked_child()
    with _opening:
        return _open(info)


def _amount(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB" if nbytes >= 2**29 else f"{nbytes / 2**20:.3g} MiB"
