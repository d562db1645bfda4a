"""Linear systems, inverses, determinants and Cholesky factors. LAPACK computes them everywhere."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kelpdist.errors import OutOfRangeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.masks import tril
from kelpdist.ops.reductions import sum_like
from kelpdist.ops.reshaping import expand_dims, matrix_transpose
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together

_ADD_TO_THE_DIAGONAL = "Add a small multiple of the identity."


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _in_lapack(function: Callable[..., Array], failure: str = "") -> Callable[..., Array]:
    def compute(*operands: Array) -> Array:
        # Its rounding depends on its threads, whose number depends on that of the ranks.
        with _thread_pools().limit(limits=1, user_api="blas"):
            try:
                return function(*operands)
            except np.linalg.LinAlgError:
                raise OutOfRangeError(f"{failure} {_ADD_TO_THE_DIAGONAL}") from None

    return compute


def _square_matrices(x: Tensor) -> Shape:
    if x.ndim < 2 or not shapes.compatible(x.sizes[-1:], x.sizes[-2:-1]):
        raise ShapeError(f"expected square matrices in the last two axes, got {x.shape}.")
    return x.sizes


def _floats(*operands: Tensor) -> DType:
    return common_dtype(operands, dtypes.FLOATS)


def _matrix_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    labels = [*range(node.inputs[0].ndim - 2), None, None]
    return [labels] * len(node.inputs), labels[: node.ndim]


def _solution_shape(matrix: Tensor, rhs: Tensor) -> Shape:
    *stacks, rows, _ = _square_matrices(matrix)
    if rhs.ndim < 2 or not shapes.compatible((rows,), rhs.sizes[-2:-1]):
        raise ShapeError(
            f"matrices of shape {matrix.shape} need right-hand sides of shape (..., {rows}, k), "
            f"got {rhs.shape}. Make a column of a vector with b[..., None]."
        )
    return (*shapes.broadcast(tuple(stacks), rhs.sizes[:-2]), *rhs.sizes[-2:])


def _with_equal_stacks(node: Tensor) -> Tensor | None:
    if all(x.dims[:-2] == node.dims[:-2] for x in node.inputs):
        return None
    return solve_p(*(broadcast_p(x, shape=node.dims[:-2] + x.dims[-2:]) for x in node.inputs))


def _solve_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    of_rhs = solve_p(matrix_transpose(node.inputs[0]), g)
    return sum_like(of_rhs if position else -of_rhs @ matrix_transpose(node), node.inputs[position])


def _cholesky_gradient(g: Tensor, factor: Tensor, position: int) -> Tensor:
    """The symmetric part of ``L⁻ᵀ Φ(Lᵀ g) L⁻¹``, as in Murray (2016).

    Φ takes the lower triangle and halves its diagonal.
    """
    upper = matrix_transpose(factor)
    product = upper @ g
    halved = (tril(product) + tril(product, -1)) / 2
    result = solve_p(upper, matrix_transpose(solve_p(upper, halved)))
    return (result + matrix_transpose(result)) / 2


solve_p = Primitive(
    "matrix_solve",
    shape=_solution_shape,
    dtype=_floats,
    gradient=_solve_gradient,
    compute=_in_lapack(np.linalg.solve, "the matrix is singular, so no one solution exists."),
    lower=_with_equal_stacks,
    sharding=by_labels(_matrix_labels),
)
cholesky_p = Primitive(
    "cholesky",
    shape=_square_matrices,
    dtype=_floats,
    gradient=_cholesky_gradient,
    compute=_in_lapack(np.linalg.cholesky, "the matrix is not positive definite."),
    sharding=by_labels(_matrix_labels),
)
inverse_p = Primitive(
    "matrix_inverse",
    shape=_square_matrices,
    dtype=_floats,
    gradient=lambda g, node, _: -(matrix_transpose(node) @ g @ matrix_transpose(node)),
    compute=_in_lapack(
        np.linalg.inv,
        "the matrix is singular, so it has no inverse and its determinant no gradient.",
    ),
    sharding=by_labels(_matrix_labels),
)
determinant_p = Primitive(
    "matrix_determinant",
    shape=lambda x: _square_matrices(x)[:-2],
    dtype=_floats,
    gradient=lambda g, node, _: (
        expand_dims(g * node, (-2, -1)) * matrix_transpose(inverse_p(node.inputs[0]))
    ),
    compute=_in_lapack(np.linalg.det),
    sharding=by_labels(_matrix_labels),
)
# Their rounding differs from one processor to another.
IN_LAPACK = frozenset([solve_p, cholesky_p, inverse_p, determinant_p])


def matrix_solve(
    matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """The ``x`` for which ``matrix @ x`` is ``rhs``. Leading axes broadcast.

    Args:
        matrix: Floats of shape (..., n, n). A singular one raises ``OutOfRangeError`` in the run.
        rhs: The right-hand sides, as columns: (..., n, k).
        adjoint: Solve with the transpose of ``matrix``.
        name: The result's name.
    """
    matrix, rhs = convert_together(matrix, rhs)
    return solve_p(matrix_transpose(matrix) if adjoint else matrix, rhs, name=name)


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """The lower triangular ``L`` for which ``L @ Lᵀ`` is the given symmetric matrix.

    Only the lower triangle is read, but the gradient is symmetric.

    Args:
        input: Floats of shape (..., n, n). A matrix that is not positive definite raises
            ``OutOfRangeError`` in the run.
        name: The result's name.
    """
    return cholesky_p(convert_to_tensor(input), name=name)


def matrix_inverse(input: TensorLike, name: str | None = None) -> Tensor:
    """The inverse of each matrix. A singular one raises ``OutOfRangeError`` in the run.

    Args:
        input: Floats of shape (..., n, n).
        name: The result's name.
    """
    return inverse_p(convert_to_tensor(input), name=name)


def matrix_determinant(input: TensorLike, name: str | None = None) -> Tensor:
    """The determinant of each matrix. That of a singular one has no gradient.

    Args:
        input: Floats of shape (..., n, n).
        name: The result's name.
    """
    return determinant_p(convert_to_tensor(input), name=name)
