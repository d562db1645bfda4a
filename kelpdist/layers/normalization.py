"""Layers that bring their input to a standard scale."""

from collections.abc import Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.layers.layer import Layer
from kelpdist.nn import initializers, regularizers
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops.averages import is_learning, track_average
from kelpdist.ops.standardizing import standardize


def sizes_along(layer: Layer, shape: Shape, axis: int | Sequence[int]) -> Dims:
    """The shape of a weight that has an entry for each position along these axes of the input."""
    sizes = tuple(shape[each] or 0 for each in layer.axes_of(shape, shapes.as_axes(axis)))
    if 0 in sizes:
        raise layer.error(f"needs to know the size of axis {axis}, but got {shape}.")
    return sizes


def own_and_other_axes(
    layer: Layer, x: Tensor, axis: int | Sequence[int], dims: Dims
) -> tuple[Dims, Dims]:
    """The axes of ``x`` that such a weight has, and the rest. Its sizes must be the weight's."""
    layer.check_axes(x, at_least=1)
    own = layer.axes_of(x.shape, shapes.as_axes(axis))
    sizes = dict(zip(own, dims, strict=True))
    layer.check_input(x, tuple(sizes.get(at, size) for at, size in enumerate(x.sizes)))
    return own, tuple(at for at in range(x.ndim) if at not in own)


class _Normalization(Layer):
    """Holds a scale ``gamma`` and an offset ``beta``, shaped like the input along ``axis``."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.axis, self.epsilon = axis, checks.non_negative("epsilon", epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: Shape) -> None:
        self._dims = sizes_along(self, input_shape, self.axis)
        if self.scale:
            self.gamma = self.add_weight(
                self._dims, self.gamma_initializer, regularizer=self.gamma_regularizer, name="gamma"
            )
        if self.center:
            self.beta = self.add_weight(
                self._dims, self.beta_initializer, regularizer=self.beta_regularizer, name="beta"
            )


class LayerNormalization(_Normalization):
    """Normalizes each example: ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

    The mean and the biased variance are taken along ``axis``. The weights ``gamma`` and ``beta``
    have the input's sizes along it.

    Args:
        axis: The axis or axes to normalize over. Their sizes must be known.
        epsilon: Added to the variance, so that the divisor is not zero.
        center: Whether to add ``beta``.
        scale: Whether to multiply by ``gamma``.
        beta_initializer: Makes the first value of ``beta``.
        gamma_initializer: Makes the first value of ``gamma``.
        beta_regularizer: A penalty on ``beta``.
        gamma_regularizer: A penalty on ``gamma``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def call(self, x: Tensor) -> Tensor:
        own, others = own_and_other_axes(self, x, self.axis, self._dims)
        y = standardize(self.floats(x), own, self.epsilon).values
        y = y * ops.expand_dims(self.gamma, others) if self.scale else y
        return y + ops.expand_dims(self.beta, others) if self.center else y


class RMSNormalization(Layer):
    """Divides each example by its root mean square: ``scale * x / sqrt(mean(x²) + epsilon)``.

    The mean is taken along ``axis`` (Zhang and Sennrich 2019). The weight ``scale`` has the input's
    sizes along it, and starts at 1.

    Args:
        axis: The axis or axes to normalize over. Their sizes must be known.
        epsilon: Added to the mean square, so that the divisor is not zero.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **options: Any
    ) -> None:
        super().__init__(**options)
        self.axis, self.epsilon = axis, checks.non_negative("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(
            sizes_along(self, input_shape, self.axis), "ones", name="scale"
        )

    def call(self, x: Tensor) -> Tensor:
        own, others = own_and_other_axes(self, x, self.axis, self.scale.dims)
        x = self.floats(x)
        factor = ops.rsqrt(ops.reduce_mean(ops.square(x), own, keepdims=True) + self.epsilon)
        return x * factor * ops.expand_dims(self.scale, others)


class GroupNormalization(_Normalization):
    """Normalizes groups of channels: ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

    Each example has a mean and a biased variance for each group, taken over the group's channels
    and all positions (Wu and He 2018). The weights ``gamma`` and ``beta`` have an entry for each
    channel.

    Args:
        groups: The number of groups of consecutive channels, which it must divide. With -1, each
            channel is a group, which is instance normalization.
        axis: The axis of the channels. Its size must be known.
        epsilon: Added to the variance, so that the divisor is not zero.
        center: Whether to add ``beta``.
        scale: Whether to multiply by ``gamma``.
        **options: The initializers and regularizers of ``LayerNormalization``, and the arguments of
            ``Layer``.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(shapes.as_axis(axis), epsilon, center, scale, **options)
        self.groups = -1 if groups == -1 else checks.whole_number("groups, unless -1,", groups)

    def build(self, input_shape: Shape) -> None:
        if self.axes_of(input_shape, shapes.as_axes(self.axis)) == (0,):
            raise self.error(f"needs channels beside the batch axis, but got {input_shape}.")
        (channels,) = sizes_along(self, input_shape, self.axis)
        if channels % self.groups:
            raise self.error(
                f"cannot split {channels} channels into {self.groups} groups. Choose a number of "
                "groups that divides them."
            )
        super().build(input_shape)

    def call(self, x: Tensor) -> Tensor:
        _, others = own_and_other_axes(self, x, self.axis, self._dims)
        x = self.floats(x)
        centered = x - self._group_means(x, others[1:])
        factor = ops.rsqrt(self._group_means(ops.square(centered), others[1:]) + self.epsilon)
        y = centered * (factor * ops.expand_dims(self.gamma, others) if self.scale else factor)
        return y + ops.expand_dims(self.beta, others) if self.center else y

    def _group_means(self, x: Tensor, positions: Dims) -> Tensor:
        """Channel by channel first, so that the loops over ``x`` run along all its channels."""
        means, (channels,) = ops.reduce_mean(x, positions), self._dims
        if self.groups not in (-1, channels):
            shape: list[int | Tensor] = [ops.shape(x)[0], self.groups, channels // self.groups]
            by_group = ops.reduce_mean(ops.reshape(means, shape), -1, keepdims=True)
            means = ops.merge_axes(ops.broadcast_to(by_group, shape), 1)
        return ops.expand_dims(means, positions)


class BatchNormalization(_Normalization):
    """Normalizes over the batch: ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``.

    In training, the mean and the biased variance are those of the whole batch on all ranks, taken
    over all axes but ``axis``. Every run that computes them also updates their moving averages:
    ``moving = momentum * moving + (1 - momentum) * statistic``. Outside training, or when the layer
    is frozen, it uses the averages and leaves them alone.

    The weights are ``gamma``, ``beta``, ``moving_mean`` and ``moving_variance``, each with the
    input's sizes along ``axis``. As in Keras, the moving variance averages the biased variance,
    whereas PyTorch's averages the unbiased one.

    Args:
        axis: The axis or axes of the features. Their sizes must be known.
        momentum: The share of a moving average that an update keeps, from 0 to below 1. PyTorch's
            ``momentum`` is 1 minus this.
        epsilon: Added to the variance, so that the divisor is not zero.
        center: Whether to add ``beta``.
        scale: Whether to multiply by ``gamma``.
        beta_initializer: Makes the first value of ``beta``.
        gamma_initializer: Makes the first value of ``gamma``.
        moving_mean_initializer: Makes the first value of ``moving_mean``.
        moving_variance_initializer: Makes the first value of ``moving_variance``.
        beta_regularizer: A penalty on ``beta``.
        gamma_regularizer: A penalty on ``gamma``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        moving_mean_initializer: InitializerLike = "zeros",
        moving_variance_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        initial, penalties = (
            (beta_initializer, gamma_initializer),
            (beta_regularizer, gamma_regularizer),
        )
        super().__init__(axis, epsilon, center, scale, *initial, *penalties, **options)
        self.momentum = checks.fraction("momentum", momentum)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.moving_mean = self.add_weight(
            self._dims, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            self._dims, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        _, others = own_and_other_axes(self, x, self.axis, self._dims)
        x = self.floats(x)
        mean, variance = (
            ops.cast(self.moving_mean, FLOAT64),
            ops.cast(self.moving_variance, FLOAT64),
        )
        if training is not False:
            learning = is_learning(self.moving_mean) & training
            batch_mean, batch_variance = self._statistics(x, others, learning)
            mean = ops.where(learning, batch_mean, mean)
            variance = ops.where(learning, batch_variance, variance)

        gamma, beta = self.gamma if self.scale else None, self.beta if self.center else None
        return normalized(x, mean, variance, gamma, beta, self.epsilon, others)

    def _statistics(self, x: Tensor, axes: Dims, learning: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = batch_moments(x, axes, learning)
        when = learning & (ops.size(x, out_type="int64") > 0)
        return (
            track_average(mean, self.moving_mean, self.momentum, when),
            track_average(variance, self.moving_variance, self.momentum, when),
        )


def batch_moments(x: Tensor, axes: Dims, learning: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance over ``axes``, in float64."""
    # Cut off here, a step that does not learn has no backward pass through the statistics.
    x = ops.where(learning, x, ops.stop_gradient(x))
    # Neither sum waits for the other, so one message carries both. In float32, the difference
    # would lose every digit of a small variance around a large mean.
    wide = ops.cast(x, FLOAT64)
    mean = ops.reduce_mean(wide, axes)
    return mean, ops.maximum(ops.reduce_mean(ops.square(wide), axes) - ops.square(mean), 0)


def normalized(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    axes: Dims,
) -> Tensor:
    """``x`` by float64 statistics. They, ``gamma`` and ``beta`` lack its ``axes``."""
    # The mean is taken off in two parts: as much as the type of x can hold, and the rest.
    coarse = ops.stop_gradient(ops.cast(mean, x.dtype))
    rest = ops.cast(mean - ops.cast(coarse, FLOAT64), x.dtype)
    factor = ops.cast(ops.rsqrt(variance + epsilon), x.dtype)
    factor = factor if gamma is None else factor * gamma
    offset = (0 if beta is None else beta) - rest * factor
    coarse, factor, offset = (ops.expand_dims(v, axes) for v in (coarse, factor, offset))
    return (x - coarse) * factor + offset


class LocalResponseNormalization(Layer):
    """``x / (bias + alpha * sum(x²)) ** beta``, summed over nearby channels.

    This is the normalization of Krizhevsky et al. (2012), with the arguments of ``tf.nn.lrn``. The
    channels are the last axis.

    Args:
        depth_radius: How many channels on each side the sum includes.
        bias: The offset, above 0.
        alpha: The factor of the sum. It is not divided by the number of channels.
        beta: The exponent.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.depth_radius = checks.whole_number("depth_radius", depth_radius, minimum=0)
        self.bias, self.alpha = checks.positive("bias", bias), checks.non_negative("alpha", alpha)
        self.beta = checks.non_negative("beta", beta)

    def call(self, x: Tensor) -> Tensor:
        self.check_axes(x, at_least=2)
        x, channels = self.floats(x), self.input_channels(x.shape)
        radius = min(self.depth_radius, channels - 1)
        margin = ops.zeros_like(x[..., :radius])
        squares = ops.concat([margin, ops.square(x), margin], -1)
        total = ops.add_n([squares[..., at : at + channels] for at in range(2 * radius + 1)])
        return x * ops.exp(-self.beta * ops.log(self.bias + self.alpha * total))
