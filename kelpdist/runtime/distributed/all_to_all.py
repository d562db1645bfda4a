"""An all-to-all of rows whose number only the step knows: first the counts, and then the rows."""

import math

import numpy as np

from kelpdist.comm.communicator import Communicator, pieces
from kelpdist.compiler.plan import Collective, View
from kelpdist.graph.dtypes import Array
from kelpdist.ops.rows import NO_ROW


class AllToAll:
    def __init__(self, collective: Collective, message: Array, comm: Communicator) -> None:
        def array(view: View) -> Array:
            flat = message.view(view.dtype)[view.offset : view.offset + view.size]
            return flat.reshape(view.shape[0], math.prod(view.shape[1:]))

        self._comm = comm
        self._transfers = [
            (array(x.counts), array(x.send), array(x.receive), x.senders or range(comm.size))
            for x in collective.transfers
        ]
        # For each rank: the number of rows in each transfer, and whether the sender has failed.
        self._counts_sent, self._counts_received = np.zeros(
            (2, comm.size, len(self._transfers) + 1), np.int64
        )

    def __call__(self, failed: bool) -> bool:
        """Whether any rank has failed, in which case no rows travel."""
        for at, (counts, *_) in enumerate(self._transfers):
            self._counts_sent[:, at] = counts[:, 0]
        self._counts_sent[:, -1] = failed
        self._comm.all_to_all(list(self._counts_sent), list(self._counts_received))
        *arriving, failures = self._counts_received.T.tolist()
        if any(failures):
            return True

        pairs = []
        for (counts, send, receive, order), theirs in zip(self._transfers, arriving, strict=True):
            if len(counts) == 1:
                outgoing = [send[: counts[0, 0]]] * self._comm.size
            else:
                outgoing = pieces(send, counts[:, 0].tolist())
            incoming = dict(zip(order, pieces(receive, [theirs[x] for x in order]), strict=True))
            pairs.append((outgoing, [incoming[x] for x in range(self._comm.size)]))
            if receive.dtype.kind == "i":
                receive[sum(theirs) :] = NO_ROW
        self._comm.all_to_alls(pairs)
        return False
