"""An all-reduce that sends large float32 values as bfloat16, for slow networks."""

from collections.abc import Sequence

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.graph.dtypes import Array


class CompressedAllReduce:
    """MPI cannot add bfloat16, so this is an all-to-all, a sum in float32, and an all-gather.

    bfloat16 has float32's range, so a gradient needs no scaling. All ranks end with the same bits.
    """

    def __init__(self, comm: Communicator, length: int, parts: Sequence[slice]) -> None:
        self._comm, self._parts = comm, parts
        is_exact = np.ones(length, bool)
        for part in parts:
            is_exact[part] = False
        self._exact = np.flatnonzero(is_exact)
        width = -(-(length - len(self._exact)) // comm.size)
        self._wide = np.zeros((comm.size, width), np.float32)
        self._sent, self._received = np.zeros((2, comm.size, width), np.uint16)
        self._counts = [width] * comm.size

    def __call__(self, message: Array) -> None:
        comm, flat = self._comm, self._wide.reshape(-1)
        exact = message[self._exact]
        comm.all_reduce(exact)
        message[self._exact] = exact

        filled = flat[: len(message) - len(self._exact)]
        np.concatenate([message[part] for part in self._parts], out=filled)
        flat[len(filled) :] = 0
        narrow(self._wide, self._sent)
        sent, received = self._sent.reshape(-1), self._received.reshape(-1)
        comm.all_to_all_single(sent, self._counts, received, self._counts)
        with np.errstate(all="ignore"):
            narrow(widen(self._received, self._wide).sum(0), self._sent[comm.rank])
        comm.all_gather(self._sent)
        widen(self._sent, self._wide)
        for part in self._parts:
            message[part], filled = np.split(filled, [part.stop - part.start])


def narrow(values: Array, out: Array) -> None:
    """Round to the nearest bfloat16, ties to even. A NaN stays one."""
    bits = values.view(np.uint32)
    out[...] = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    out[np.isnan(values)] = 0x7FC0


def widen(halves: Array, out: Array) -> Array:
    np.left_shift(halves, 16, out=out.view(np.uint32), dtype=np.uint32)
    return out
