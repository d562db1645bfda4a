"""Where a plan's views lie on the device, and the memory that all plans of a session share."""

from collections.abc import Iterable

import numpy as np

from kelpdist.backends.opencl.device import Block, Device
from kelpdist.backends.opencl.launch import SCRATCH
from kelpdist.compiler.plan import Buffer, View
from kelpdist.graph.dtypes import Array
from kelpdist.memory.storage import ALIGNMENT, padded
from kelpdist.ops import Variable


class Workspace:
    """Buffers whose contents do not outlive a step, so that all programs can share them."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._arena: Block | None = None
        self._library_scratch: Block | None = None
        self._staging: Array = np.empty(0, np.uint8)
        self._buckets: dict[tuple[int, int], Block] = {}
        # Counts the arenas. Programs that were bound to an earlier one bind again.
        self.generation = 0

    def arena(self, nbytes: int = 0) -> Block:
        if self._arena is None or self._arena.nbytes < nbytes:
            # Let go first, as the device may have no room for both.
            self._arena = None
            self.generation += 1
            self._arena = self.device.allocate(nbytes, "This step's working memory")
        return self._arena

    def library_scratch(self, nbytes: int = 0) -> Block:
        """For a library that wants a whole buffer to itself."""
        if self._library_scratch is None or self._library_scratch.nbytes < nbytes:
            self._library_scratch = self.device.allocate(
                nbytes, "A matrix product's working memory"
            )
        return self._library_scratch

    def staging(self, nbytes: int) -> Array:
        if self._staging.size <= nbytes:
            # The runtime keeps arrays into the old one. Doubling bounds what those hold.
            doubled = min(2 * self._staging.size, self.device.info.largest_buffer)
            memory = self.device.pinned(max(nbytes + 2 * ALIGNMENT, doubled))
            self._staging = memory[-memory.ctypes.data % ALIGNMENT :]
        return self._staging

    def bucket(self, number: int, nbytes: int) -> Block:
        if (number, nbytes) not in self._buckets:
            self._buckets[number, nbytes] = self.device.allocate(nbytes, "A bucket of gradients")
        return self._buckets[number, nbytes]


class PlanMemory:
    """One plan's arena is followed by its scratch memory. Its constants share one buffer."""

    def __init__(self, workspace: Workspace, arena_bytes: int, views: Iterable[View]) -> None:
        self.workspace, device = workspace, workspace.device
        self._scratch_start = self._arena_bytes = padded(arena_bytes)
        self._mirrors: dict[Buffer, Block] = {}
        self._constant_starts: dict[Buffer, int] = {}
        constants: list[bytes] = []
        length = 0
        for view in views:
            buffer, owner = view.buffer, view.buffer.owner
            if buffer is SCRATCH:
                end = self._scratch_start + view.extent.stop
                self._arena_bytes = max(self._arena_bytes, end)
            elif isinstance(owner, Variable):
                self._mirrors[buffer] = _mirror(owner, device)
            elif owner is not None and buffer not in self._constant_starts:
                self._constant_starts[buffer] = length
                constants.append(owner.attrs["value"].tobytes().ljust(padded(buffer.nbytes), b"\0"))
                length += len(constants[-1])
        packed = np.frombuffer(b"".join(constants), np.uint8)
        self._constants = device.holding(packed, "This step's constants")
        self.reserve()

    def reserve(self) -> None:
        self.workspace.arena(self._arena_bytes)

    def block(self, view: View) -> Block:
        """Do not keep the arena's: it is replaced when another plan needs a larger one."""
        if view.buffer.owner is None:
            return self.workspace.arena()
        return self._mirrors.get(view.buffer, self._constants)

    def start(self, buffer: Buffer) -> int:
        """Where a buffer starts within its block, in bytes."""
        if buffer is SCRATCH:
            return self._scratch_start
        return self._constant_starts.get(buffer, buffer.arena_offset)

    def offset(self, view: View) -> int:
        return self.start(view.buffer) + view.offset * view.dtype.itemsize

    def read(self, view: View) -> Array:
        span = view.extent
        raw = np.empty(len(span), np.uint8)
        self.block(view).download(raw, self.start(view.buffer) + span.start)
        return as_array(view, raw, -span.start)


def _mirror(variable: Variable, device: Device) -> Block:
    storage = variable.storage
    if device not in storage.mirrors:
        storage.mirrors[device] = device.allocate(storage.array.nbytes, variable.label)
    block = storage.mirrors[device]
    assert isinstance(block, Block)
    return block


def as_array(view: View, memory: Array, start: int) -> Array:
    """The view on host memory, in which its buffer begins at byte ``start``."""
    if not view.size:
        return np.empty(view.shape, view.dtype)
    width = view.dtype.itemsize
    strides = [stride * width for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, memory, start + view.offset * width, strides)
