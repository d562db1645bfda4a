"""Sample weights and masks. Means divide by the weight of the whole batch, over all ranks."""

from typing import NamedTuple

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike


class Totals(NamedTuple):
    """The two sums behind a mean. Kept apart, they add up exactly over batches of any sizes."""

    value: Tensor
    weight: Tensor

    def mean(self) -> Tensor:
        return self.value / ops.where(ops.equal(self.weight, 0), 1, self.weight)


def spread(weights: TensorLike, values: Tensor) -> Tensor:
    """Weights for the leading axes of ``values``, repeated along the rest."""
    weights = ops.cast(weights, values.dtype)
    if weights.ndim == values.ndim + 1 and weights.sizes[-1] == 1:
        weights = ops.squeeze(weights, -1)
    leading = values.sizes[: weights.ndim]
    if not shapes.compatible(tuple(None if n == 1 else n for n in weights.sizes), leading):
        raise ShapeError(
            f"At {user_site()}: weights of shape {weights.shape} do not fit values of shape "
            f"{values.shape}. Give one weight a row, or one a value."
        )
    return ops.broadcast_like(ops.expand_dims(weights, range(weights.ndim, values.ndim)), values)


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """A weight of 0 masks its value out, even one that is not finite; its gradient may be NaN."""
    return ops.where(ops.equal(weights, 0) & ~ops.is_finite(values), 0, values) * weights


def totals(values: TensorLike, weights: TensorLike | None = None) -> Totals:
    values = ops.convert_to_tensor(values)
    values = values if values.dtype.kind == "f" else ops.cast(values, "float32")
    if weights is None:
        return Totals(ops.reduce_sum(values), ops.count(values, None, values.dtype))
    weights = spread(weights, values)
    return Totals(ops.reduce_sum(weighted(values, weights)), ops.reduce_sum(weights))


def weighted_mean(
    values: TensorLike, weights: TensorLike | None = None, name: str | None = None
) -> Tensor:
    """``sum(weights * values) / sum(weights)`` over the whole batch, or 0 if the weights sum to 0.

    Args:
        values: A tensor of any shape.
        weights: Numbers or a boolean mask for the leading axes of ``values``, such as one a row or
            one a value. They are repeated along the other axes. ``None`` gives the plain mean.
        name: The op's name.
    """
    return ops.named(totals(values, weights).mean(), name)
