"""The statistics of batch and group normalization, for images that have their channels last."""

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known


def channel_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance over the whole batch.

    They are float64, so that neither sum need wait for the other and one message carries both.
    """
    wide, axes = ops.cast(images, FLOAT64), range(images.ndim - 1)
    mean, mean_square = (ops.reduce_mean(x, axes) for x in (wide, ops.square(wide)))
    return mean, ops.maximum(mean_square - ops.square(mean), 0)


def standardized_groups(images: Tensor, count: int, epsilon: float) -> Tensor:
    """Sums go over the pixels first, so that every pass over the images has whole rows."""
    depth = known.size(images, -1)

    def group_means(x: Tensor) -> Tensor:
        means = ops.reduce_mean(x, range(1, x.ndim - 1), keepdims=True)
        groups = ops.reshape(means, [known.size(x, 0), count, depth // count])
        shared = ops.broadcast_like(ops.reduce_mean(groups, -1, keepdims=True), groups)
        return ops.reshape_like(shared, means)

    centered = images - group_means(images)
    return centered * ops.rsqrt(group_means(ops.square(centered)) + epsilon)
