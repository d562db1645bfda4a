"""What layer, instance and group normalization share."""

from collections.abc import Sequence
from typing import NamedTuple

from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.arithmetic import rsqrt, square
from kelpdist.ops.reductions import reduce_mean


def _gradient(g: Tensor, y: Tensor, position: int) -> Tensor | None:
    """Neither mean waits for the other, so two passes do; the chain rule would take three."""
    if position != 1:
        return None
    mean, along_y = (reduce_mean(x, y.attrs["axes"], keepdims=True) for x in (g, g * y))
    return (g - mean - y * along_y) * y.inputs[2]


# Passes on its first operand. The gradient goes straight to the second, by the factor in the third.
standardize_p = Primitive(
    "standardize",
    shape=lambda y, x, factor, axes: y.shape,
    gradient=_gradient,
    lower=lambda node: node.inputs[0],
)


class Standardized(NamedTuple):
    """``values`` is ``(x - mean) * factor``. The other two keep the reduced axes."""

    values: Tensor
    mean: Tensor
    factor: Tensor


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Standardized:
    """Bring the mean along ``axes`` to 0, and divide by ``sqrt(variance + epsilon)``."""
    mean = reduce_mean(x, axes, keepdims=True)
    centered = x - mean
    factor = rsqrt(reduce_mean(square(centered), axes, keepdims=True) + epsilon)
    return Standardized(standardize_p(centered * factor, x, factor, axes=tuple(axes)), mean, factor)
