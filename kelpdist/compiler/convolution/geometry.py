"""The sizes of a convolution, as the ``cpu`` device's ``geometry.h`` sees them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kelpdist.graph.shapes import Dims

IMAGES, WEIGHTS, FEATURES = range(3)

Pair = tuple[int, int]


class Geometry(NamedTuple):
    """``wanted`` is the array to compute, ``grid`` the output size, ``before`` the padding."""

    wanted: int
    batch: int
    image: Pair
    channels: int
    grid: Pair
    filters: int
    groups: int
    window: Pair
    strides: Pair
    dilations: Pair
    before: Pair

    @property
    def weights(self) -> int:
        """The number of weights in one filter."""
        return math.prod(self.window) * self.channels // self.groups

    @property
    def lines(self) -> int:
        """The rows of windows in the whole batch."""
        return self.batch * self.grid[0]

    @property
    def products(self) -> int:
        return self.lines * self.grid[1] * self.weights * self.filters

    @property
    def is_depthwise(self) -> bool:
        return self.channels == self.filters == self.groups > 1

    def span(self, axis: int) -> int:
        return (self.window[axis] - 1) * self.dilations[axis] + 1

    def reach(self, axis: int) -> int:
        """From the first window's first pixel to the last one's last."""
        return (self.grid[axis] - 1) * self.strides[axis] + self.span(axis)

    def sides(self, axis: int) -> tuple[int, int, int]:
        """Without strides: the lengths of what is convolved and of the result, and the padding."""
        if self.wanted == IMAGES:
            return self.grid[axis], self.image[axis], self.span(axis) - 1 - self.before[axis]
        return self.image[axis], self.grid[axis], self.before[axis]

    def flipped(self) -> "Geometry":
        """The gradient for the images, as a convolution of the features with the flipped kernel."""
        before = self.sides(0)[2], self.sides(1)[2]
        sizes = self.grid, self.filters, self.image, self.channels, self.groups
        return Geometry(FEATURES, self.batch, *sizes, self.window, (1, 1), self.dilations, before)

    def words(self) -> list[int]:
        return [word for each in self for word in (each if isinstance(each, tuple) else [each])]


def geometry_of(wanted: int, shapes: Sequence[Dims], attrs: Mapping[str, Any]) -> Geometry:
    """From the shapes of the images, the kernel and the features, and a node's attributes."""
    shapes = list(shapes)
    if "unfolds" in attrs:  # That operand is still volumes. See `volumes.py`.
        role, how = attrs["unfolds"]
        shapes[role] = how.shape(shapes[role])
    (batch, height, width, channels), kernel, features = shapes
    (top, _), (left, _) = attrs["padding"]
    sizes = batch, (height, width), channels, (features[1], features[2]), features[3]
    steps = (kernel[0], kernel[1]), attrs["strides"], attrs["dilations"], (top, left)
    return Geometry(wanted, *sizes, channels // kernel[2], *steps)
