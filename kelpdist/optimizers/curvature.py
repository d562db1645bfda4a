"""L-BFGS's estimate of the inverse Hessian, in arithmetic that every processor rounds alike."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array

LANES = 32  # Vectors are padded with zeros to a multiple of this.
_EPSILON = 2.0**-52


def dot(a: Array, b: Array) -> float:
    """A BLAS's order of terms depends on the processor. numpy adds a matrix's rows in turn."""
    lanes = np.add.reduce((a * b).reshape(-1, LANES), axis=0)
    return float(np.add.accumulate(lanes)[-1])


class Pair(NamedTuple):
    """A step, the change of the gradient along it, and their dot product."""

    step: Array
    change: Array
    curvature: float


class Curvature:
    def __init__(self, history_size: int) -> None:
        self.pairs: deque[Pair] = deque(maxlen=history_size)

    def remember(self, step: Array, change: Array) -> None:
        """A pair without positive curvature is left out, as it could lead uphill."""
        curvature, length = dot(step, change), dot(change, change)
        if length and _EPSILON * math.sqrt(length * dot(step, step)) < curvature < math.inf:
            self.pairs.append(Pair(step, change, curvature))

    def direction(self, gradient: Array) -> Array:
        """The quasi-Newton step, by the two-loop recursion (Nocedal 1980)."""
        direction, shares = -gradient, []
        for step, change, curvature in reversed(self.pairs):
            shares.append(dot(step, direction) / curvature)
            direction -= shares[-1] * change
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            direction *= curvature / dot(change, change)
        for step, change, curvature in self.pairs:
            direction += (shares.pop() - dot(change, direction) / curvature) * step
        return direction
