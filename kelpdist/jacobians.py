"""Jacobians: the backward pass, in a loop over the elements of the result."""

from __future__ import annotations

from kelpdist import ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import scanning, static


def jacobian(y: Tensor, x: Tensor, name: str | None = None) -> Tensor | None:
    """The derivative of each element of ``y`` with respect to each of ``x``.

    It takes one backward pass for each element of ``y``. For the rows of a batch, each with
    respect to its own input, ``batch_jacobian`` is far cheaper.

    Args:
        y: Floats.
        x: The tensor to differentiate with respect to.
        name: The result's name.

    Returns:
        A tensor of the shape ``y.shape + x.shape``, or ``None`` if no gradient reaches ``x``.
    """
    _check_tensors(y, x)
    found = _gradients_by_element(y, x, first_axis=0)
    if found is None:
        return None
    return ops.reshape(found, static.sizes_of(y) + static.sizes_of(x), name or "jacobian")


def batch_jacobian(y: Tensor, x: Tensor, name: str | None = None) -> Tensor | None:
    """For each row of a batch, the Jacobian of its ``y`` with respect to its ``x``.

    It takes one backward pass for each element of a row of ``y``. No row may depend on another,
    as it does through batch normalization in training.

    Args:
        y: Floats of shape (batch, ...).
        x: The tensor to differentiate with respect to, of shape (batch, ...).
        name: The result's name.

    Returns:
        A tensor of the shape ``y.shape + x.shape[1:]``, or ``None`` if no gradient reaches ``x``.
    """
    _check_tensors(y, x)
    if not y.sizes or not x.sizes or not shapes.compatible(y.sizes[:1], x.sizes[:1]):
        raise ShapeError(
            f"At {user_site()}: batch_jacobian needs one batch axis in front of both, got the "
            f"shapes {y.shape} and {x.shape}. Without one, use kd.jacobian."
        )
    found = _gradients_by_element(y, x, first_axis=1)
    if found is None:
        return None
    by_row = ops.transpose(found, [1, 0, *range(2, found.ndim)])
    sizes = static.sizes_of(y) + static.sizes_of(x)[1:]
    return ops.reshape(by_row, sizes, name or "batch_jacobian")


def _check_tensors(y: Tensor, x: Tensor) -> None:
    if not isinstance(y, Tensor) or not isinstance(x, Tensor):
        raise ArgumentError(f"At {user_site()}: y and x must be tensors, got {y!r} and {x!r}.")


def _gradients_by_element(y: Tensor, x: Tensor, first_axis: int) -> Tensor | None:
    """The gradients, stacked, of each element that the axes of ``y`` from this one on have."""
    with y.graph.as_default():
        numbers = ops.range(ops.count(y, range(first_axis, y.ndim), INT64))
        places = ops.reshape(numbers, static.sizes_of(y)[first_axis:])

        def step(current: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            (slope,) = gradients(y, x, ops.cast(ops.equal(places, current[0]), y.dtype))
            return [] if slope is None else [slope], []

        stacked, _ = scanning.scan(step, [numbers], [])
    return stacked[0] if stacked else None
