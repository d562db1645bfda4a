"""Matrix products."""

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.spelled_attention import fused_attention
from kelpdist.onnx.importing.converters import converts


@converts("MatMul", weights=(0, 1))
def matmul(a: Tensor, b: Tensor) -> Tensor:
    product = ops.matmul(a, b)  # It checks the shapes either way.
    return product if (fused := fused_attention(a, b)) is None else fused


@converts("Gemm", weights=(0, 1, 2))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = ops.matmul(a, b, bool(transA) and a.ndim > 1, bool(transB))
    y = y if alpha == 1 else alpha * y
    return y if c is None or beta == 0 else y + (c if beta == 1 else beta * c)


@converts("Det")
def determinant(x: Tensor) -> Tensor:
    return ops.matrix_determinant(x)


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *operands)
