"""Matrix products, contractions, distances and the solving of equations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.channels import beneath, moved, transposed
from kelpdist.torch import layout
from kelpdist.torch.operators.arithmetic import safe_root
from kelpdist.torch.operators.attention import spelled_attention
from kelpdist.torch.operators.reductions import vector_norm
from kelpdist.torch.rules import Call, translates

# PyTorch's modes of `cdist`, and the size from which it chooses the product.
_ALWAYS_BY_PRODUCT, _NEVER_BY_PRODUCT = 1, 2
_MANY_POINTS = 25


@translates("matmul mm bmm mv dot")
def product(call: Call, x: Tensor, y: Tensor) -> Tensor:
    if (attention := spelled_attention(call, x, y)) is not None:
        return attention
    inner, order = beneath(x)
    if x.ndim > 2 and y.ndim == 2 and order[-1] == x.ndim - 1:  # The rows may lie in any order.
        return transposed(ops.matmul(inner, y), order)
    return ops.matmul(x, y)


@translates("linear")
def linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = product(call, x, moved(weight, 0, -1))
    return y if bias is None else layout.pointwise(ops.add, y, bias)


@translates("addmm addmv addbmm baddbmm")
def add_product(
    call: Call, term: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    result = product(call, x, y)
    result = ops.reduce_sum(result, 0) if result.ndim > len(call.shape) else result
    result = result if alpha == 1 else result * call.cast(alpha)
    if beta == 0:  # Even a NaN in the term is ignored.
        return result
    return layout.pointwise(ops.add, result, term if beta == 1 else term * call.cast(beta))


@translates("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Tensor], path: Any = None) -> Tensor:
    return ops.einsum(equation, *map(call.cast, operands))


@translates("tensordot")
def tensordot(
    call: Call, x: Tensor, y: Tensor, mine: Sequence[int], theirs: Sequence[int]
) -> Tensor:
    for ours, its in zip(mine, theirs, strict=True):
        if 1 in (x.sizes[ours], y.sizes[its]):  # PyTorch broadcasts it, and numpy does not.
            x, y = ops.reduce_sum(x, ours, keepdims=True), ops.reduce_sum(y, its, keepdims=True)
    return ops.tensordot(x, y, [mine, theirs])


@translates("bilinear")
def bilinear(
    call: Call, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    result = ops.einsum("...i,oij,...j->...o", x, weight, y)
    return result if bias is None else result + bias


@translates("cdist _cdist_forward", fixed_options=True)
def distances(call: Call, x: Tensor, y: Tensor, power: float = 2, mode: Any = None) -> Tensor:
    """Between many points, PyTorch too takes Euclidean ones from a product, which saves memory."""
    if power == 2 and mode != _NEVER_BY_PRODUCT:
        counts = (each.shape[-2] for each in call.arguments[:2])
        if mode == _ALWAYS_BY_PRODUCT or any(count > _MANY_POINTS for count in counts):
            mine, theirs = (ops.reduce_sum(ops.square(z), -1, keepdims=True) for z in (x, y))
            squares = mine + moved(theirs, -1, -2) - 2 * (x @ moved(y, -1, -2))
            return safe_root(ops.maximum(squares, 0))
    return vector_norm(x[..., :, None, :] - y[..., None, :, :], -1, False, power)


@translates("pdist", fixed_options=True)
def distances_of_pairs(call: Call, x: Tensor, power: float = 2) -> Tensor:
    first, second = np.triu_indices(int(call.arguments[0].shape[0]), 1)
    return vector_norm(ops.gather(x, first) - ops.gather(x, second), -1, False, power)


@translates("linalg_slogdet _linalg_slogdet")
def log_determinant(call: Call, x: Tensor) -> list[Tensor | None]:
    """In float64, and with each row scaled to length 1, so that no determinant overflows."""
    x = ops.cast(x, FLOAT64)
    lengths = ops.stop_gradient(ops.norm(x, axis=-1))
    value = ops.matrix_determinant(x / ops.where(lengths > 0, lengths, 1)[..., None])
    found = [ops.sign(value), ops.log(abs(value)) + ops.reduce_sum(ops.log(lengths), -1)]
    return [*found, None, None][: len(call.result)]


@translates("cholesky_solve")
def solve_by_factor(call: Call, sides: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    factor = moved(factor, -1, -2) if upper else factor
    # PyTorch ignores the other triangle, but gives it a gradient.
    lower = factor - ops.stop_gradient(ops.triu(factor, 1))
    return ops.matrix_solve(lower, ops.matrix_solve(lower, sides), adjoint=True)


@translates("linalg_inv")
def inverse(call: Call, x: Tensor) -> Tensor:
    return ops.matrix_inverse(x)


@translates("linalg_det")
def determinant(call: Call, x: Tensor) -> Tensor:
    return ops.matrix_determinant(x)


@translates("linalg_cholesky")
def cholesky(call: Call, x: Tensor, upper: bool = False) -> Tensor:
    factor = ops.cholesky(moved(x, -1, -2) if upper else x)
    return moved(factor, -1, -2) if upper else factor


@translates("linalg_solve")
def solve(call: Call, matrix: Tensor, sides: Tensor, left: bool = True) -> Tensor:
    a, b = call.arguments[:2]
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]):  # Vectors.
        return ops.matrix_solve(matrix, sides[..., None])[..., 0]
    if left:
        return ops.matrix_solve(matrix, sides)
    return moved(ops.matrix_solve(matrix, moved(sides, -1, -2), adjoint=True), -1, -2)


@translates("linalg_solve_triangular")
def solve_triangular(
    call: Call,
    matrix: Tensor,
    sides: Tensor,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Tensor:
    skipped = int(unitriangular)
    matrix = ops.triu(matrix, skipped) if upper else ops.tril(matrix, -skipped)
    if unitriangular:
        matrix = matrix + ops.eye(call.shape_of(call.arguments[0])[-1], dtype=matrix.dtype)
    if left:
        return ops.matrix_solve(matrix, sides)
    return moved(ops.matrix_solve(matrix, moved(sides, -1, -2), adjoint=True), -1, -2)
