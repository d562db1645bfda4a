"""An all-reduce that sends large float32 values as bfloat16, for slow networks."""

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.graph.dtypes import Array


class CompressedAllReduce:
    """MPI cannot add bfloat16, so this is an all-to-all, a sum in float32, and an all-gather.

    bfloat16 has float32's range, so a gradient needs no scaling. All ranks end with the same bits.
    """

    def __init__(self, comm: Communicator, partials: Array, total: Array) -> None:
        self._comm, self._partials, self._total = comm, partials, total
        width = -(-total.size // comm.size)
        self._wide = np.zeros((comm.size, width), np.float32)
        self._sent, self._received = np.zeros((2, comm.size, width), np.uint16)

    def __call__(self) -> None:
        comm, flat, length = self._comm, self._wide.reshape(-1), self._total.size
        with np.errstate(all="ignore"):
            np.sum(self._partials, axis=0, out=flat[:length])
            narrow(self._wide, self._sent)
            comm.all_to_all(list(self._sent), list(self._received))
            narrow(widen(self._received, self._wide).sum(0), self._sent[comm.rank])
        comm.all_gather(self._sent)
        self._total[...] = widen(self._sent, self._wide).reshape(-1)[:length]


def narrow(values: Array, out: Array) -> None:
    """Round to the nearest bfloat16, ties to even. A NaN stays one."""
    bits = values.view(np.uint32)
    out[...] = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    out[np.isnan(values)] = 0x7FC0


def widen(halves: Array, out: Array) -> Array:
    np.left_shift(halves, 16, out=out.view(np.uint32), dtype=np.uint32)
    return out
