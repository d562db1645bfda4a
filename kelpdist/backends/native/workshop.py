"""What the kernels of one back end share: its threads, and room for their intermediate values."""

from kelpdist.backends.native.launch import Team, address
from kelpdist.graph.dtypes import Array
from kelpdist.memory.storage import aligned_bytes


class Workshop:
    def __init__(self, team: Team) -> None:
        self.team = team
        # Earlier launches hold the addresses of the smaller ones. Doubling bounds their sum.
        self._workspaces: list[Array] = [aligned_bytes(0)]

    def workspace(self, nbytes: int) -> int:
        """The address of aligned memory that is a kernel's own until it returns."""
        if nbytes > (size := self._workspaces[-1].size):
            self._workspaces.append(aligned_bytes(max(nbytes, 2 * size)))
        return address(self._workspaces[-1])
