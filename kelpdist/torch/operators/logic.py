"""Comparisons, booleans and selection."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kelpdist import ops
from kelpdist.graph.dtypes import BOOL, FLOAT64, INT32, INT64, Array
from kelpdist.graph.tensor import Tensor
from kelpdist.torch.layout import pointwise
from kelpdist.torch.operators.arithmetic import has_sign_bit
from kelpdist.torch.rules import Call, elementwise, translates
from kelpdist.torch.values import SYMBOLIC, as_dtype, as_tensor


def _comparison(name: str, compare: Callable[[Tensor, Tensor], Tensor]) -> None:
    @translates(f"{name}.Tensor {name}.Scalar")
    def rule(call: Call, x: Tensor, y: Any) -> Tensor:
        operands = (n.node.pytype() if isinstance(n, SYMBOLIC) else n for n in call.arguments)
        dtype = as_dtype(torch.result_type(*operands))
        if dtype == BOOL and name not in ("eq", "ne"):
            dtype = INT32
        return pointwise(lambda *pair: compare(*(as_tensor(each, dtype) for each in pair)), x, y)


_comparison("eq", ops.equal)
_comparison("ne", ops.not_equal)
_comparison("lt", ops.less)
_comparison("le", ops.less_equal)
_comparison("gt", ops.greater)
_comparison("ge", ops.greater_equal)


def _connective(name: str, connect: Callable[[Tensor, Tensor], Tensor]) -> None:
    @translates(f"logical_{name}")
    def logical(call: Call, x: Tensor, y: Any) -> Tensor:
        return pointwise(lambda *pair: connect(*(as_tensor(each, BOOL) for each in pair)), x, y)

    @translates(
        f"bitwise_{name}.Tensor bitwise_{name}.Scalar bitwise_{name}.Scalar_Tensor "
        f"__{name}__.Tensor __{name}__.Scalar"
    )
    def bitwise(call: Call, x: Tensor, y: Any) -> Tensor:
        if call.dtype == BOOL:
            return logical(call, x, y)
        # Integers are mostly small masks, so they are simply taken apart into their bits.
        worths = (1 << np.arange(8 * call.dtype.itemsize)).astype(call.dtype)
        bits = connect(*(_bits(call.cast(each), worths) for each in (x, y)))
        return ops.reduce_sum(ops.where(bits, ops.constant(worths), 0), -1)


def _bits(x: Tensor, worths: Array) -> Tensor:
    """Along a new last axis. In a signed type, the last bit is worth a negative number."""
    x = x[..., None]
    return ops.where(worths < 0, x < 0, ops.equal(x // worths % 2, 1))


_connective("and", ops.logical_and)
_connective("or", ops.logical_or)
_connective("xor", ops.not_equal)


@translates("logical_not")
def logical_not(call: Call, x: Tensor) -> Tensor:
    return pointwise(lambda x: ~ops.cast(x, BOOL), x)


@elementwise("bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    return ~x if x.dtype == BOOL else ops.cast(-1 - ops.cast(x, INT64), x.dtype)


def _test_of_floats(name: str, test: Callable[[Tensor], Tensor], otherwise: bool) -> None:
    @translates(name)
    def rule(call: Call, x: Tensor) -> Tensor:
        return pointwise(test, x) if x.dtype.kind == "f" else ops.fill(call.shape, otherwise)


_test_of_floats("isnan", ops.is_nan, False)
_test_of_floats("isfinite", ops.is_finite, True)
_test_of_floats("isinf", lambda x: ops.equal(abs(x), float("inf")), False)


@translates("signbit")
def sign_bit(call: Call, x: Tensor) -> Tensor:
    return pointwise(lambda x: has_sign_bit(as_tensor(x, FLOAT64)), x)


@translates("where.self where.Scalar where.ScalarSelf where.ScalarOther", linear=(1, 2))
def where(call: Call, condition: Tensor, x: Any, y: Any) -> Tensor:
    return pointwise(
        lambda c, *pair: ops.where(ops.cast(c, BOOL), *pair), condition, call.cast(x), call.cast(y)
    )


@translates("masked_fill.Scalar masked_fill.Tensor", linear=(0, 2))
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(call, mask, value, x)


@translates("tril", linear=(0,))
def lower_triangle(call: Call, x: Tensor, diagonal: Any = 0) -> Tensor:
    return ops.tril(x, diagonal)


@translates("triu", linear=(0,))
def upper_triangle(call: Call, x: Tensor, diagonal: Any = 0) -> Tensor:
    return ops.triu(x, diagonal)
