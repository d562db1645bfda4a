"""The angle of a point, as a composition around ``atan``."""

from __future__ import annotations

import math

from kelpdist.errors import DTypeError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.arithmetic import sign
from kelpdist.ops.logic import equal, where
from kelpdist.ops.sources import constant, convert_together
from kelpdist.ops.transcendental import atan


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), from -π to π. At the origin, the gradient is 0.

    Args:
        y: A tensor of floats.
        x: One of the same type. The two broadcast against each other.
        name: The result's name.
    """
    y, x = convert_together(y, x)
    if y.dtype.kind != "f":
        raise DTypeError(f"At {user_site()}: atan2 takes floats, not {y.dtype}. Use kd.cast.")
    is_steep = abs(y) > abs(x)
    small, large = where(is_steep, x, y), where(is_steep, y, x)
    has_no_ratio = equal(large, 0) | equal(abs(small), math.inf)
    ratio = small / where(has_no_ratio, 1, large)
    angle = atan(where(has_no_ratio, sign(small) * sign(large), ratio))
    half_turn = where(_has_minus_sign(y), -constant(math.pi, y.dtype), math.pi)
    flat = where(_has_minus_sign(x), half_turn + angle, angle)
    return where(is_steep, half_turn / 2 - angle, flat, name or "atan2")


def _has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)  # The second finds -0.
