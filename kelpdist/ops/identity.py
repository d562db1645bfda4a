"""Ops that pass a value on unchanged. They leave no trace in a step."""

from __future__ import annotations

from collections.abc import Iterable

from kelpdist.errors import ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.primitive import Primitive, derived_from
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.sources import convert_to_tensor


def _operand(node: Tensor) -> Tensor:
    return node.inputs[0]


def _ensured_shape(x: Tensor, shape: Shape, problem: str = "") -> Shape:
    """``problem`` is for a check within another op, whose caller has never seen these shapes."""
    if problem and not shapes.compatible(x.shape, shape):
        raise ShapeError(problem)
    return shape if x.shape is None else shapes.merge(x.shape, shape)


identity_p = Primitive("identity", lambda x: x.shape, gradient=lambda g, *_: g, lower=_operand)
stop_gradient_p = Primitive(
    "stop_gradient", lambda x: x.shape, gradient=lambda *_: None, lower=_operand
)
ensure_shape_p = Primitive("ensure_shape", _ensured_shape, gradient=lambda g, *_: g, lower=_operand)
same_shape_p = Primitive(
    "ensure_same_shape",
    shape=lambda x, like, problem="": (
        x.shape if like.shape is None else _ensured_shape(x, like.shape, problem)
    ),
    gradient=lambda g, node, position: None if position else g,
    lower=_operand,
)


def identity(input: TensorLike, name: str | None = None) -> Tensor:
    """The same value as a new tensor, which can be named or fed on its own.

    Args:
        input: The value.
        name: The result's name.
    """
    return identity_p(convert_to_tensor(input), name=name)


def named(x: Tensor, name: str | None) -> Tensor:
    """Give the result of a composition the name that its caller asked for, if any."""
    return x if name is None else identity(x, name)


def stop_gradient(input: TensorLike, name: str | None = None) -> Tensor:
    """The same value, which ``gradients`` treats as a constant.

    Args:
        input: The value.
        name: The result's name.
    """
    return stop_gradient_p(convert_to_tensor(input), name=name)


def ensure_shape(x: TensorLike, shape: Iterable[int | None], name: str | None = None) -> Tensor:
    """The same value, declared to have a shape. A run in which it has another fails.

    Args:
        x: The value.
        shape: Its sizes, with ``None`` for one that is left open.
        name: The result's name.
    """
    return ensure_shape_p(convert_to_tensor(x), shape=shapes.as_shape(shape), name=name)


def set_shape(x: Tensor, shape: Iterable[int | None]) -> Tensor:
    """``x`` becomes the check of a copy of itself, so that runs and saved files keep the shape."""
    if (declared := ensure_shape(x, shape).shape) == x.shape:
        return x
    if x.inputs:  # Otherwise it is a placeholder, which takes the shape as it is.
        with derived_from(x, specialized=False):
            x.inputs = (x.primitive(*x.inputs, **x.attrs),)
        x.primitive, x.attrs = ensure_shape_p, {}
    x.shape, x.attrs = declared, x.attrs | {"shape": tuple(declared or ())}
    return x


def ensure_same_shape(x: Tensor, like: Tensor) -> Tensor:
    """``x``, in a run that fails if ``like`` has another shape, where one would be broadcast."""
    return same_shape_p(x, like)
