"""Matrix products and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Axes, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import arithmetic
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.identity import named
from kelpdist.ops.logic import equal, where
from kelpdist.ops.reductions import reduce_max, reduce_sum, sum_like
from kelpdist.ops.reshaping import expand_dims, matrix_transpose, merge_axes, reshape_p, squeeze
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together


def _product_shape(a: Tensor, b: Tensor, **_: Any) -> Shape:
    if a.ndim < 2 or b.ndim < 2:
        raise ShapeError(f"cannot multiply {a.shape} by {b.shape}: both must be matrices.")
    if not shapes.compatible(a.sizes[-1:], b.sizes[-2:-1]):
        raise ShapeError(
            f"cannot multiply {a.shape} by {b.shape}: the first has {a.sizes[-1]} columns, so "
            f"the second needs that many rows, not {b.sizes[-2]}."
        )
    return (*shapes.broadcast(a.sizes[:-2], b.sizes[:-2]), a.sizes[-2], b.sizes[-1])


def _lower_matmul(node: Tensor) -> Tensor | None:
    """Leave back ends operands with equal batch axes, and one large product where that will do."""
    a, b = node.inputs
    if a.dims[:-2] == b.dims[:-2]:
        return None
    if b.ndim == 2:
        return reshape_p(matmul_p(merge_axes(a, 0, -1), b, **node.attrs), shape=node.dims)
    stacks = (broadcast_p(x, shape=node.dims[:-2] + x.dims[-2:]) for x in (a, b))
    return matmul_p(*stacks, **node.attrs)


def _matmul_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    a, b = node.inputs
    b_is_matrix = b.shape is not None and b.ndim == 2
    if position == 0:
        product = matmul_p(g, matrix_transpose(b))
        return product if b_is_matrix else sum_like(product, a)
    if b_is_matrix:
        return matmul_p(matrix_transpose(merge_axes(a, 0, -1)), merge_axes(g, 0, -1))
    return sum_like(matmul_p(matrix_transpose(a), g), b)


def _matmul_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    batch = range(node.ndim - 2)
    return [[*batch, "i", "k"], [*batch, "k", "j"]], [*batch, "i", "j"]


# Only in a plan does it have attributes: the `tree` of a sum over the batch, and `unrounded` if
# its operands must stay float32 in any precision.
matmul_p = Primitive(
    "matmul",
    shape=_product_shape,
    dtype=lambda a, b, **_: common_dtype([a, b], dtypes.NUMBERS),
    gradient=_matmul_gradient,
    compute=lambda a, b, **_: np.matmul(a, b),
    lower=_lower_matmul,
    sharding=by_labels(_matmul_labels),
)


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product ``a @ b``, of shape (..., m, n).

    Leading axes broadcast, and either operand may be a vector, as in numpy.

    Args:
        a: Matrices of shape (..., m, k).
        b: Matrices of shape (..., k, n).
        transpose_a: Swap the last two axes of ``a`` first.
        transpose_b: Swap the last two axes of ``b`` first.
        name: The result's name.
    """
    a, b = convert_together(a, b)
    a = matrix_transpose(a) if transpose_a else a
    b = matrix_transpose(b) if transpose_b else b
    if a.shape and b.shape and 1 in (a.ndim, b.ndim):
        # Checked here, while the shapes are still those that the user gave.
        columns, rows = a.shape[-1], b.shape[-min(b.ndim, 2)]
        if not shapes.compatible((columns,), (rows,)):
            raise ShapeError(
                f"At {user_site()}: matmul cannot multiply {a.shape} by {b.shape}, in which "
                f"{columns} columns meet {rows} rows."
            )
    if b.shape is not None and b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1, name)
    if a.shape is not None and a.ndim == 1:
        return squeeze(matmul_p(expand_dims(a, 0), b), -2, name)
    return matmul_p(a, b, name=name)


def norm(
    tensor: TensorLike,
    ord: str | float = "euclidean",
    axis: Axes = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The p-norm ``sum(abs(x) ** p) ** (1 / p)``.

    At zero, where a norm has no derivative, the gradient is 0.

    Args:
        tensor: The values.
        ord: ``"euclidean"`` or ``"fro"`` for p = 2, or a positive number p. ``np.inf`` gives the
            largest magnitude.
        axis: The axis to reduce, by default all. Two axes give the Frobenius norm of matrices, and
            need ``"euclidean"`` or ``"fro"``.
        keepdims: Keep the reduced axes, with size 1.
        name: The result's name.
    """
    x = convert_to_tensor(tensor)
    euclidean = ord in ("euclidean", "fro")
    if not euclidean and (isinstance(ord, str) or ord <= 0 or len(shapes.as_axes(axis) or ()) > 1):
        raise ArgumentError(
            f"Cannot take the norm ord={ord!r} over axis={axis}. Use 'euclidean', 'fro', or a "
            "positive number with one axis or none."
        )
    power = 2.0 if euclidean else float(ord)
    if power == math.inf:
        return reduce_max(abs(x), axis, keepdims, name)
    if power == 1:
        return reduce_sum(abs(x), axis, keepdims, name)
    total = reduce_sum(arithmetic.square(x) if power == 2 else abs(x) ** power, axis, keepdims)
    is_zero = equal(total, 0)
    return named(where(is_zero, 0, where(is_zero, 1, total) ** (1 / power)), name)
