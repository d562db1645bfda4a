"""Comparisons, booleans, choices and conversion between types."""

from collections.abc import Callable

from kelpdist import ops
from kelpdist.graph.dtypes import DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.arithmetic import unary, variadic

for _name, _function in {
    "And": ops.logical_and,
    "Or": ops.logical_or,
    "Xor": ops.not_equal,
    "Equal": ops.equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
}.items():
    variadic(_name, _function, settings=(0, 1))
unary("Not", ops.logical_not)
unary("IsNaN", ops.is_nan, settings=(0,))


@converts("IsInf", elementwise=True, settings=(0,))
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    wanted = ops.where(x < 0, bool(detect_negative), bool(detect_positive))
    return ops.equal(abs(x), float("inf")) & wanted


@converts("Where", elementwise=True)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@converts("If")
def branch(
    condition: Tensor,
    *,
    then_branch: Callable[[], list[Tensor]],
    else_branch: Callable[[], list[Tensor]],
) -> tuple[Tensor, ...]:
    taken = known.fixed(ops.reshape(condition, ()), "cond")
    return tuple(then_branch() if taken else else_branch())


# `saturate` and `round_mode` are defined only for casts to 8-bit floats, which are refused.
@converts("Cast", elementwise=True, moves=True)
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    del saturate, round_mode
    return ops.cast(x, to)


@converts("CastLike", moves=True, settings=(1,))
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)
