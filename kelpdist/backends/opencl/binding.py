"""Turns launches into kernel objects whose arguments are set once."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.formulas import block, filled
from kelpdist.backends.interface import Unsupported
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.backends.opencl.launch import Launch, kernel_file
from kelpdist.backends.opencl.memory import PlanMemory
from kelpdist.compiler.plan import View
from kelpdist.graph.dtypes import Array

NO_FAILURE = np.iinfo(np.int32).max
# Beyond this, operands in one buffer share an argument: a device need take no more than 128.
_MOST_OWN_ARGUMENTS = 32

# For each operand of a kernel, the argument that holds its buffer.
_Slots: TypeAlias = tuple[int, ...]


class BoundLaunches:
    """All launches of a plan. Their offsets and sizes lie in one argument buffer on the device."""

    def __init__(self, launches: Sequence[Launch], memory: PlanMemory) -> None:
        self._memory, device = memory, memory.workspace.device
        shared = [self._arguments(launch) for launch in launches]
        groups = [launch.group or device.style.group for launch in launches]
        sources = [
            _source(each, slots, group)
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
        for launch, (views, slots), group, (program, name) in zip(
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
            members = launch.members
            words = self._words_of_all(members, slots, group) if members else self._words_of(launch)
            tables.append(words)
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

    def _words_of_all(self, members: Sequence[Launch], slots: list[_Slots], group: int) -> Array:
        counts = [ceiling(each.items, group) for each in members]
        cases, first_group = list(dict.fromkeys(slots)), 0
        starts, words = [], []
        for member, own, count in zip(members, slots, counts, strict=True):
            words.append(cases.index(own))
            starts.append(sum(counts) + len(words))
            words += [*map(self._memory.offset, member.operands), first_group * group]
            words += member.sizes
            first_group += count
        return np.concatenate([np.repeat(starts, counts), words], dtype=np.int64)[None]

    def _arguments(self, launch: Launch) -> tuple[list[View], list[_Slots]]:
        """A view into each buffer that is an argument, and the slots of each member."""
        if len(launch.operands) <= _MOST_OWN_ARGUMENTS and not launch.members:
            return list(launch.operands), [tuple(range(len(launch.operands)))]
        views = {self._memory.block(view): view for view in launch.operands}
        slot = {each: at for at, each in enumerate(views)}
        operands = (each.operands for each in launch.members or [launch])
        slots = [tuple(slot[self._memory.block(view)] for view in each) for each in operands]
        return list(views.values()), slots


def enqueue_loop(body: Sequence[tuple[tuple[Any, ...], range]], count: int) -> Iterator[cl.Event]:
    """Queues as it yields. Each launch is given as its enqueue's arguments and its ``starts``."""
    for number in range(count):
        for enqueue, starts in body:
            enqueue[1].set_arg(1, np.int32(starts[number]))
            yield cl.enqueue_nd_range_kernel(*enqueue)


def _require_group_size(kernel: cl.Kernel, group: int, info: DeviceInfo) -> None:
    """A kernel with many registers has a limit of its own, below the device's.

    The driver would say so only at the launch, when some variables may have changed already.
    """
    most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, info.handle)
    if most < group:
        raise Unsupported(
            f"A kernel needs work-groups of {group}, but {info} has room for only {most}"
        )


def _source(launch: Launch, slots: list[_Slots], group: int) -> str:
    cases, has_members = tuple(dict.fromkeys(slots)), bool(launch.members)
    source = launch.source + _entry(cases, has_members, group, launch.shared_bytes, launch.checks)
    if not has_members:
        return source
    # The word ahead of a member's sizes is the number of its first work-item.
    return f"#define my_item() ((word)get_global_id(0) - args[-1])\n{source}#undef my_item\n"


@functools.cache
def _entry(
    cases: tuple[_Slots, ...], has_members: bool, group: int, shared_bytes: int, checks: bool
) -> str:
    """The members' variables lie in buffers of their own, among which a switch chooses."""
    buffers = [f"buffer{slot}" for slot in cases[0]]
    choice = ["own += own[get_group_id(0)];"] if has_members else []
    if varying := [k for k, slots in enumerate(zip(*cases, strict=True)) if len(set(slots)) > 1]:
        choice += [f"__global char *chosen{k} = {buffers[k]};" for k in varying]
        picks = [" ".join(f"chosen{k} = buffer{each[k]};" for k in varying) for each in cases]
        choice += block(
            "switch ((int)own[-1])", (f"case {n}: {x} break;" for n, x in enumerate(picks))
        )
        buffers = [f"chosen{k}" if k in varying else each for k, each in enumerate(buffers)]
    operands = (f"(__global void *)({each} + own[{k}])" for k, each in enumerate(buffers))
    count = max(map(max, cases)) + 1
    source = filled(kernel_file("entry.cl"), {"CHOICE": choice})
    for marker, text in {
        "BUFFERS": ", ".join(f"__global char *buffer{slot}" for slot in range(count)),
        "ARGUMENTS": ", ".join([f"own + {len(buffers) + has_members}", *operands]),
        "GROUP": group,
        "SHARED_BYTES": shared_bytes,
        "CHECKS": int(checks),
    }.items():
        source = source.replace(marker, str(text))
    return source
