"""Exchanges of rows whose number only the step knows: first the counts, and then the rows."""

import math

import numpy as np

from kelpdist.comm.communicator import Communicator, pieces
from kelpdist.compiler.plan import Collective, View
from kelpdist.graph.dtypes import Array
from kelpdist.ops.rows import NO_ROW


class Trade:
    def __init__(self, exchange: Collective, message: Array, comm: Communicator) -> None:
        def array(view: View) -> Array:
            flat = message.view(view.dtype)[view.offset : view.offset + view.size]
            return flat.reshape(view.shape[0], math.prod(view.shape[1:]))

        self._comm = comm
        self._parcels = [tuple(map(array, parcel)) for parcel in exchange.parcels]
        # For each rank: the number of rows in each parcel, and whether the sender has failed.
        self._told, self._heard = np.zeros((2, comm.size, len(self._parcels) + 1), np.int64)

    def __call__(self, failed: bool) -> bool:
        """Whether any rank has failed, in which case no rows travel."""
        for at, (counts, _, _) in enumerate(self._parcels):
            self._told[:, at] = counts[:, 0]
        self._told[:, -1] = failed
        self._comm.all_to_all(list(self._told), list(self._heard))
        *arriving, failures = self._heard.T.tolist()
        if any(failures):
            return True

        for (counts, outbox, inbox), theirs in zip(self._parcels, arriving, strict=True):
            if len(counts) == 1:
                outgoing = [outbox[: counts[0, 0]]] * self._comm.size
            else:
                outgoing = pieces(outbox, counts[:, 0].tolist())
            self._comm.all_to_all(outgoing, pieces(inbox, theirs))
            if inbox.dtype.kind == "i":
                inbox[sum(theirs) :] = NO_ROW
        return False
