"""How ``tf.losses`` and ``tf.metrics`` weight and average."""

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike


def spread_weights(weights: TensorLike, values: Tensor) -> Tensor:
    """A float32 weight for each value."""
    weights = ops.cast(weights, FLOAT32)
    if weights.shape and values.shape is not None and weights.ndim != values.ndim:
        raise ShapeError(
            f"At {user_site()}: weights are a scalar, or have as many axes as what they weight; "
            f"got {weights.shape} for {values.shape}."
        )
    return ops.broadcast_to(weights, ops.shape(values))


def squeezed(x: Tensor, like: Tensor) -> Tensor:
    """``x`` without a last axis of size 1 that ``like`` lacks."""
    is_column = x.shape and like.shape is not None and x.ndim == like.ndim + 1
    return ops.squeeze(x, -1) if is_column and x.sizes[-1] in (1, None) else x


def ratio(total: Tensor, count: Tensor) -> Tensor:
    """0 where the count is, with a finite gradient."""
    is_empty = ops.equal(count, 0)
    return ops.where(is_empty, 0, total / ops.where(is_empty, 1, count))
