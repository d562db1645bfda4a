"""The all-gather of headers among the ranks of one machine, in a page or two of shared memory."""

import struct

import xxhash

from kelpdist.comm import shared_memory
from kelpdist.comm.communicator import Communicator
from kelpdist.memory.pages import Pages

_SLOT_BYTES = 128
# A rank can be a header ahead of another, and a few more if its waits were interrupted.
_ROUNDS = 8
_SEAL = struct.Struct("<Q")


class HeaderBoard:
    """Each rank posts its header in a slot of its own, sealed by a hash of it and of its round.

    The seal tells a complete header from an old or a half-written one, with no need for a fence.
    """

    def __init__(self, pages: Pages, rank: int, size: int) -> None:
        self._pages, self._rank, self._size, self._round = pages, rank, size, 0
        self.headers = b""  # Every rank's, end to end.
        board, length = pages.array.data, size * _SLOT_BYTES
        self._rows = [board[at * length : (at + 1) * length] for at in range(_ROUNDS)]

    @classmethod
    def for_ranks(cls, comm: Communicator) -> "HeaderBoard | None":
        """A collective call. ``None`` on several machines, or without shared memory."""
        pages = Pages(_ROUNDS * comm.size * _SLOT_BYTES)
        if comm.spans_machines or shared_memory.share(comm, [pages]):
            return None
        return cls(pages, comm.rank, comm.size)

    def post(self, header: bytes) -> None:
        self._round += 1
        self._header, self._slot = header, self._sealed(header)
        self._row, start = self._rows[self._round % _ROUNDS], self._rank * _SLOT_BYTES
        self._row[start : start + _SLOT_BYTES] = self._slot

    def is_complete(self) -> bool:
        """Whether all ranks have posted theirs. If so, they are in ``headers``."""
        row, length = self._row.tobytes(), len(self._header)
        if row == self._slot * self._size:
            self.headers = self._header * self._size
            return True
        slots = [row[at : at + _SLOT_BYTES] for at in range(0, len(row), _SLOT_BYTES)]
        self.headers = b"".join(slot[:length] for slot in slots)
        return all(slot == self._slot or slot == self._sealed(slot[:length]) for slot in slots)

    def _sealed(self, header: bytes) -> bytes:
        seal = _SEAL.pack(xxhash.xxh3_64_intdigest(header, self._round))
        return header.ljust(_SLOT_BYTES - _SEAL.size, b"\0") + seal
