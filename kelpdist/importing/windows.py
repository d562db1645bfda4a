"""The geometry that convolution and pooling share."""

from typing import NamedTuple

from kelpdist.ops.sliding import reach


class Window(NamedTuple):
    """How a window slides along one axis."""

    length: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return reach(self.length, self.dilation)

    def padded_by(self, total: int, odd_one_last: bool) -> "Window":
        before = total // 2 if odd_one_last else total - total // 2
        return self._replace(before=before, after=total - before)
