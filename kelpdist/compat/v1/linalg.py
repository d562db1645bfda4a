"""``tf.linalg``. Numbers are real here, so an adjoint is a transpose."""

import math
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import either, known, missing_names, refuse, unsupported
from kelpdist.compat.v1.nn import l2_normalize
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import FLOAT32, DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import cholesky, tensordot
from kelpdist.ops import matrix_determinant as det
from kelpdist.ops import matrix_solve as solve
from kelpdist.ops.masks import diagonal_offsets
from kelpdist.optimizers.clipping import global_norm

# fmt: off
__all__ = [
    "band_part", "cholesky", "det", "einsum", "eye", "global_norm", "inv", "l2_normalize", "matmul",
    "matrix_transpose", "norm", "solve", "tensor_diag", "tensor_diag_part", "tensordot", "trace",
    "transpose",
]
# fmt: on
__getattr__ = missing_names(__name__)


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: DTypeLike | None = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    refuse("matmul", output_type=output_type)
    flip_a = either(transpose_a=transpose_a or None, adjoint_a=adjoint_a or None)
    flip_b = either(transpose_b=transpose_b or None, adjoint_b=adjoint_b or None)
    return ops.matmul(a, b, bool(flip_a), bool(flip_b), name)


def matrix_transpose(
    a: TensorLike, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    return ops.matrix_transpose(a, name)


transpose = matrix_transpose


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    return ops.matrix_inverse(ops.matrix_transpose(input) if adjoint else input, name)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: DTypeLike = FLOAT32,
    name: str | None = None,
) -> Tensor:
    columns = num_rows if num_columns is None else num_columns
    matrix = ops.one_hot(ops.range(num_rows), columns, dtype=dtype)
    if batch_shape is not None:
        matrix = ops.broadcast_to(matrix, [*batch_shape, num_rows, columns])
    return ops.named(matrix, name)


def trace(x: TensorLike, name: str | None = None) -> Tensor:
    x = ops.convert_to_tensor(x)
    diagonal = eye(ops.shape(x)[-2], ops.shape(x)[-1]) > 0
    return ops.reduce_sum(ops.where(diagonal, x, 0), (-2, -1), name=name)


def norm(
    tensor: TensorLike,
    ord: str | float = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """A vector norm over one axis or all elements, or a matrix norm over two axes."""
    axes = shapes.as_axes(known("axis", axis))
    keepdims = bool(either(keepdims=keepdims, keep_dims=keep_dims))
    if axes is None or len(axes) != 2 or isinstance(ord, str):
        return ops.norm(tensor, ord, axes, keepdims, name)
    if ord not in (1, math.inf):
        raise unsupported(f"the matrix norm ord={ord}", "Use 'fro', 1 or np.inf.")
    sums = ops.reduce_sum(ops.abs(tensor), axes[0] if ord == 1 else axes[1], keepdims=True)
    return ops.reduce_max(sums, axes, keepdims, name)


def einsum(equation: str, *inputs: TensorLike, **kwargs: Any) -> Tensor:
    name, _ = kwargs.pop("name", None), kwargs.pop("optimize", None)
    refuse("einsum", **kwargs)
    return ops.einsum(equation, *inputs, name=name)


def band_part(
    input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None
) -> Tensor:
    """Zeros outside a band around the diagonal. A negative width keeps all of that side."""
    x = ops.convert_to_tensor(input)
    above, lower, upper = (
        diagonal_offsets(x),
        *(ops.cast(n, "int64") for n in (num_lower, num_upper)),
    )
    inside = ((lower < 0) | (-above <= lower)) & ((upper < 0) | (above <= upper))
    return ops.where(inside, x, 0, name)


def tensor_diag(diagonal: TensorLike, name: str | None = None) -> Tensor:
    """The matrix with this vector on its diagonal."""
    x = _with_axes(diagonal, 1, "diag")
    return ops.where(eye(ops.shape(x)[0]) > 0, x, 0, name)


def tensor_diag_part(input: TensorLike, name: str | None = None) -> Tensor:
    """The diagonal of a square matrix."""
    return ops.einsum("ii->i", _with_axes(input, 2, "diag_part"), name=name)


def _with_axes(given: TensorLike, count: int, function: str) -> Tensor:
    if (x := ops.convert_to_tensor(given)).shape is not None and x.ndim > count:
        raise unsupported(f"{function} of the shape {x.shape}", "Use tf.einsum.")
    return ops.ensure_shape(x, [None] * count)
