"""Scratch memory for the kernels of one back end, and the thread pool that works in it."""

import itertools

from kelpdist.backends.native.launch import ThreadPool, address
from kelpdist.backends.native.rounding import Rounding
from kelpdist.compiler.plan import Buffer
from kelpdist.graph.dtypes import Array
from kelpdist.memory.storage import aligned_bytes, padded


class Workspace:
    """With ``direct_only``, convolutions use neither Winograd's nor Fourier's method."""

    def __init__(self, pool: ThreadPool, direct_only: bool, rounding: Rounding) -> None:
        self.pool, self.direct_only, self.rounding = pool, direct_only, rounding
        self.streamed: set[Buffer] = set()  # Of the plan being loaded: weights that no cache holds.
        # Earlier launches hold the addresses of the smaller buffers. Doubling bounds their sum.
        self._buffers: list[Array] = [aligned_bytes(0)]

    def reserve(self, *nbytes: int) -> list[int]:
        """The addresses of aligned pieces of these sizes, a kernel's own until it returns."""
        *starts, total = itertools.accumulate(map(padded, nbytes), initial=0)
        if total > (size := self._buffers[-1].size):
            self._buffers.append(aligned_bytes(max(total, 2 * size)))
        return [address(self._buffers[-1]) + start for start in starts]
