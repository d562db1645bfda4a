"""The statistics of batch and group normalization, for images that have their channels last."""

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.ops.standardizing import standardize


def channel_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance over the whole batch.

    They are float64, so that neither sum need wait for the other and one message carries both.
    """
    wide, axes = ops.cast(images, FLOAT64), range(images.ndim - 1)
    mean, mean_square = (ops.reduce_mean(x, axes) for x in (wide, ops.square(wide)))
    return mean, ops.maximum(mean_square - ops.square(mean), 0)


def standardized_groups(images: Tensor, count: int, epsilon: float) -> Tensor:
    *others, depth = known.sizes(images)
    groups = ops.reshape(images, [*others, count, depth // count])
    y, _, _ = standardize(groups, [*range(1, images.ndim - 1), images.ndim], epsilon)
    return ops.reshape(y, [*others, depth])
