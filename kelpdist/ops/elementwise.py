"""Makes an elementwise primitive from its numpy function, its C expression and its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import DType
from kelpdist.graph.placement import broadcast_labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together

# (gradient of the result, the result, *operands) -> one operand's gradient, before unbroadcasting
Derivative = Callable[..., Tensor | None]


class Unary(Protocol):
    def __call__(self, x: TensorLike, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor: ...


def elementwise(
    name: str,
    compute: Callable[..., Any],
    expression: str,
    *derivatives: Derivative,
    dtype: Callable[..., DType],
) -> Primitive:
    """An op on operands that broadcast. Without derivatives, no gradient passes through it."""

    def gradient(g: Tensor, node: Tensor, position: int) -> Tensor | None:
        result = derivatives[position](g, node, *node.inputs) if derivatives else None
        operand = node.inputs[position]
        if result is None or not _may_have_been_broadcast(node, position):
            return result
        return OPERATORS["sum_like"](result, operand)

    return Primitive(
        name,
        shape=lambda *inputs, **_: shapes.broadcast(*(each.sizes for each in inputs)),
        dtype=dtype,
        gradient=gradient,
        compute=compute,
        expression=expression,
        sharding=by_labels(broadcast_labels),
    )


def _may_have_been_broadcast(node: Tensor, position: int) -> bool:
    operand = node.inputs[position]
    if all(other is operand or other.shape == () for other in node.inputs):
        return False
    # An unknown size may turn out to be 1.
    return operand.shape is None or None in operand.shape or operand.shape != node.shape


def _dtype_rule(accepts: str, result: DType | None) -> Callable[..., DType]:
    def rule(*inputs: Tensor) -> DType:
        shared = common_dtype(inputs, accepts)
        return shared if result is None else result

    return rule


def _describe(function: Callable[..., Tensor], name: str, doc: str, accepts: str) -> None:
    function.__name__ = function.__qualname__ = name
    operands = f"x: A tensor of {dtypes.KIND_NAMES[accepts]}."
    if "y" in function.__annotations__:
        operands += "\n    y: One of the same type. The two broadcast against each other."
    function.__doc__ = (
        f"{doc or name}, element by element.\n\nArgs:\n    {operands}\n    name: The result's name."
    )


def unary(
    name: str,
    compute: Callable[..., Any],
    expression: str,
    *derivative: Derivative,
    doc: str = "",
    accepts: str = dtypes.FLOATS,
    result: DType | None = None,
) -> Unary:
    """A primitive of one operand, as a function for users. ``doc`` starts its docstring."""
    primitive = elementwise(
        name, compute, expression, *derivative, dtype=_dtype_rule(accepts, result)
    )

    def function(x: TensorLike, name: str | None = None) -> Tensor:
        return primitive(convert_to_tensor(x), name=name)

    _describe(function, name, doc, accepts)
    return function


def binary(
    name: str,
    compute: Callable[..., Any],
    expression: str,
    *derivatives: Derivative,
    doc: str = "",
    accepts: str = dtypes.NUMBERS,
    result: DType | None = None,
) -> Binary:
    """A primitive of two operands of one type, as a function for users."""
    primitive = elementwise(
        name, compute, expression, *derivatives, dtype=_dtype_rule(accepts, result)
    )

    def function(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        return primitive(*convert_together(x, y), name=name)

    _describe(function, name, doc, accepts)
    return function
