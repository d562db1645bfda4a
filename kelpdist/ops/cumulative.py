"""Running sums along an axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.sources import common_dtype, convert_to_tensor


def _cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    sums = np.cumsum(x, 0, np.float64 if x.dtype.kind == "f" else x.dtype)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[:: -1 if reverse else 1], 0, axis)


def _shape(x: Tensor, axis: int, **_: bool) -> Shape:
    shapes.normalize_axis(axis, x.ndim)
    return x.sizes


def _labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    labels = [None if at == node.attrs["axis"] % node.ndim else at for at in range(node.ndim)]
    return [labels], labels


def _gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    return cumsum(g, node.attrs["axis"], node.attrs["exclusive"], not node.attrs["reverse"])


cumsum_p = Primitive(
    "cumsum",
    shape=_shape,
    dtype=lambda x, **_: common_dtype([x], dtypes.NUMBERS),
    gradient=_gradient,
    compute=_cumsum,
    sharding=by_labels(_labels),
)


def cumsum(
    x: TensorLike,
    axis: int = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The running sum along an axis: ``a b c`` becomes ``a, a + b, a + b + c``.

    Floats are added in 64 bits.

    Args:
        x: The terms.
        axis: The axis to sum along. It is 0 by default, unlike in numpy.
        exclusive: Leave each element out of its own sum: ``0, a, a + b``.
        reverse: Start at the other end.
        name: The result's name.
    """
    options = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    return cumsum_p(convert_to_tensor(x), axis=shapes.as_axis(axis), name=name, **options)
