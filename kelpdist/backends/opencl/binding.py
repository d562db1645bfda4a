"""Turns launches into kernel objects whose arguments are set once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.interface import Unsupported
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.backends.opencl.launch import Launch, kernel_file
from kelpdist.backends.opencl.memory import PlanMemory
from kelpdist.compiler.plan import View
from kelpdist.graph.dtypes import Array

NO_FAILURE = np.iinfo(np.int32).max
# Beyond this, operands in one buffer share an argument: a device need take no more than 128.
_MOST_OWN_ARGUMENTS = 32


class BoundLaunches:
    """All launches of a plan. Their offsets and sizes lie in one argument buffer on the device."""

    def __init__(self, launches: Sequence[Launch], memory: PlanMemory) -> None:
        self._memory, device = memory, memory.workspace.device
        shared = [self._arguments(launch) for launch in launches]
        groups = [launch.group or device.style.group for launch in launches]
        sources = [
            each.source + _entry(slots, group, each.shared_bytes, each.checks)
            for each, (_, slots), group in zip(launches, shared, groups, strict=True)
        ]
        built = device.toolchain.kernels(sources)

        tables: list[Array] = [np.empty(0, np.int64)]
        length = 0
        # For each launch: where its words start in each iteration, and the arguments of
        # `enqueue_nd_range_kernel`.
        self.starts: list[range] = []
        self.enqueues: list[tuple[Any, ...] | None] = []
        self._kernels: list[tuple[cl.Kernel, int, list[View]]] = []
        for launch, (views, _), group, (program, name) in zip(
            launches, shared, groups, built, strict=True
        ):
            if not launch.items:
                self.starts.append(range(0))
                self.enqueues.append(None)
                continue
            kernel = cl.Kernel(program, name)
            _require_group_size(kernel, group, device.info)
            self._kernels.append((kernel, length, views))
            size = ceiling(launch.items, group) * group
            self.enqueues.append((device.queue, kernel, (size,), (group,)))
            tables.append(words := self._words_of(launch))
            self.starts.append(range(length, length := length + words.size, words.shape[1]))
        self._words = device.holding(np.concatenate(tables, axis=None), "This step's sizes")
        self.failed = device.holding(np.array([NO_FAILURE], np.int32), "This step's state")

    def set_arguments(self) -> None:
        for kernel, start, views in self._kernels:
            buffers = (self._memory.block(view).buffer for view in views)
            fixed: list[Any] = [self._words.buffer, np.int32(start), self.failed.buffer]
            for position, argument in enumerate([*fixed, *buffers]):
                kernel.set_arg(position, argument)

    def _words_of(self, launch: Launch) -> Array:
        """A row for each iteration."""
        words = np.array([[*map(self._memory.offset, launch.operands), *launch.sizes]], np.int64)
        if launch.second is None:
            return words
        moves = self._words_of(launch.second) - words
        return np.asarray(words + np.arange(launch.iterations)[:, None] * moves)

    def _arguments(self, launch: Launch) -> tuple[list[View], tuple[int, ...]]:
        """A view into each buffer that is an argument, and for each operand which of them."""
        if len(launch.operands) <= _MOST_OWN_ARGUMENTS:
            return list(launch.operands), tuple(range(len(launch.operands)))
        blocks = [self._memory.block(view) for view in launch.operands]
        views = dict(zip(blocks, launch.operands, strict=True))
        return list(views.values()), tuple(map(list(views).index, blocks))


def enqueue_loop(body: Sequence[tuple[tuple[Any, ...], range]], count: int) -> None:
    """Each launch is given as its enqueue's arguments and its ``starts``."""
    for number in range(count):
        for enqueue, starts in body:
            enqueue[1].set_arg(1, np.int32(starts[number]))
            cl.enqueue_nd_range_kernel(*enqueue)


def _require_group_size(kernel: cl.Kernel, group: int, info: DeviceInfo) -> None:
    """A kernel with many registers has a limit of its own, below the device's.

    The driver would say so only at the launch, when some variables may have changed already.
    """
    most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, info.handle)
    if most < group:
        raise Unsupported(
            f"A kernel needs work-groups of {group}, but {info} has room for only {most}"
        )


@functools.cache
def _entry(slots: tuple[int, ...], group: int, shared_bytes: int, checks: bool) -> str:
    operands = (f"(__global void *)(buffer{slot} + own[{k}])" for k, slot in enumerate(slots))
    source = kernel_file("entry.cl")
    for marker, text in {
        "BUFFERS": ", ".join(f"__global char *buffer{slot}" for slot in range(max(slots) + 1)),
        "ARGUMENTS": ", ".join([f"own + {len(slots)}", *operands]),
        "GROUP": group,
        "SHARED_BYTES": shared_bytes,
        "CHECKS": int(checks),
    }.items():
        source = source.replace(marker, str(text))
    return source
