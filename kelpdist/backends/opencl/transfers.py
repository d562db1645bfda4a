"""What a step copies between the device and pinned host memory: feeds, messages and results."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyopencl as cl

from kelpdist.backends.opencl.memory import PlanMemory, as_array
from kelpdist.compiler.plan import Step, View
from kelpdist.graph.dtypes import Array
from kelpdist.memory.storage import padded

# Large enough to use the bus well, and small enough that the last one is soon done.
BUCKET_BYTES = 4 * 2**20


class Bucket(NamedTuple):
    """Some bytes of a message, which are complete after step number ``ready``."""

    span: range
    ready: int


def buckets_of(message: View, steps: Sequence[Step]) -> list[Bucket]:
    """The parts of a message that these steps write. In an all-gather, that is one rank's row."""
    written = [
        (view.extent, number)
        for number, step in enumerate(steps)
        for view in step.outputs
        if view.buffer is message.buffer
    ]
    if not written:
        return []
    start, stop = min(span.start for span, _ in written), max(span.stop for span, _ in written)
    buckets = []
    for first in range(start, stop, BUCKET_BYTES):
        own = range(first, min(first + BUCKET_BYTES, stop))
        writers = (n for span, n in written if span.start < own.stop and own.start < span.stop)
        buckets.append(Bucket(own, max(writers, default=0)))
    return buckets


class Transfers:
    """Gives each view a staging copy in pinned memory, and makes the commands that copy it.

    No command waits. Each leaves its event in ``pending``, as dropping one would wait for it.
    """

    def __init__(self, memory: PlanMemory, views: Sequence[View]) -> None:
        self._memory, self._device = memory, memory.workspace.device
        self._starts: dict[View, int] = {}
        length = 0
        for view in dict.fromkeys(views):
            self._starts[view] = length - view.extent.start
            length += padded(len(view.extent))
        self._staging = memory.workspace.staging(length)
        self.pending: list[cl.Event] = []
        self._aside: list[cl.Event] = []

    def array(self, view: View) -> Array:
        return as_array(view, self._staging, self._starts[view])

    def upload(self, view: View) -> Callable[[], None]:
        host, offset = self._ends(view, view.extent)
        queue, block, keep = self._device.queue, self._memory.block, self.pending.append
        return lambda: keep(
            cl.enqueue_copy(queue, block(view).buffer, host, dst_offset=offset, is_blocking=False)
        )

    def download(self, view: View, span: range | None = None) -> Callable[[], None]:
        host, offset = self._ends(view, span or view.extent)
        queue, block, keep = self._device.queue, self._memory.block, self.pending.append
        return lambda: keep(
            cl.enqueue_copy(queue, host, block(view).buffer, src_offset=offset, is_blocking=False)
        )

    def download_aside(self, view: View, span: range, number: int) -> Callable[[], None]:
        """Download on the side queue, while later kernels run.

        OpenCL lets no queue read a buffer that another writes, so it goes through one of its own.
        """
        host, offset = self._ends(view, span)
        queue, side, block = self._device.queue, self._device.side_queue, self._memory.block
        bucket, aside = self._memory.workspace.bucket(number, BUCKET_BYTES), self._aside

        def run() -> None:
            source, own = block(view).buffer, bucket.buffer
            copied = cl.enqueue_copy(queue, own, source, byte_count=len(span), src_offset=offset)
            queue.flush()
            aside.append(cl.enqueue_copy(side, host, own, wait_for=[copied], is_blocking=False))
            side.flush()

        return run

    def wait(self) -> None:
        """Until both queues have done all that they were given."""
        queue = self._device.queue
        try:
            if self._aside:
                cl.enqueue_barrier(queue, wait_for=self._aside)
            queue.finish()
        finally:
            self.pending.clear()
            self._aside.clear()

    def _ends(self, view: View, span: range) -> tuple[Array, int]:
        start = self._starts[view]
        host = self._staging[start + span.start : start + span.stop]
        return host, self._memory.start(view.buffer) + span.start
