"""Convolutions that filter each channel by itself. Channels come last."""

from collections.abc import Sequence
from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.convolution import Convolution
from kelpdist.nn import initializers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike


class _Depthwise(Convolution):
    rank = 2

    def __init__(self, depth_multiplier: int, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.depth_multiplier = checks.whole_number("depth_multiplier", depth_multiplier)

    def _kernel_shape(self) -> Dims:
        return *self.kernel_size, self._channels, self.depth_multiplier

    def _slide(self, kernel: Tensor, x: Tensor) -> Tensor:
        """Each channel is a group."""
        return super()._slide(ops.reshape(kernel, [*self.kernel_size, 1, -1]), x)


class DepthwiseConv2D(_Depthwise):
    """Convolves each channel of an image with filters of its own.

    It maps ``(batch, height, width, channels)`` to ``channels * depth_multiplier`` channels, in
    which those of one input channel come together. The weights are ``kernel``, of shape
    ``(*kernel_size, channels, depth_multiplier)``, and ``bias``, with one for each output channel.

    Args:
        kernel_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows, in the same form.
        padding: As for ``Conv2D``.
        depth_multiplier: The number of filters for each channel.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the pixels of a window, as one number or a pair.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        depthwise_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        depthwise_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: int | Sequence[int] = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        starts = depthwise_initializer, bias_initializer
        penalties = depthwise_regularizer, bias_regularizer
        super().__init__(
            depth_multiplier, 1, *geometry, 1, activation, use_bias, *starts, *penalties, **options
        )

    def _add_kernels(self) -> None:
        self.filters = self._channels * self.depth_multiplier
        super()._add_kernels()


class SeparableConv2D(_Depthwise):
    """A ``DepthwiseConv2D`` without bias or activation, and then a 1×1 ``Conv2D``.

    It maps ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, filters)``. The
    weights are ``depthwise_kernel``, of shape ``(*kernel_size, channels, depth_multiplier)``,
    ``pointwise_kernel``, of shape ``(1, 1, channels * depth_multiplier, filters)``, and ``bias``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows, in the same form.
        padding: As for ``Conv2D``.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the pixels of a window, as one number or a pair.
        depth_multiplier: The number of depthwise filters for each channel.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        depthwise_initializer: Makes the first value of ``depthwise_kernel``.
        pointwise_initializer: Makes the first value of ``pointwise_kernel``.
        bias_initializer: Makes the first value of ``bias``.
        depthwise_regularizer: A penalty on ``depthwise_kernel``.
        pointwise_regularizer: A penalty on ``pointwise_kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: int | Sequence[int] = 1,
        depth_multiplier: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        depthwise_initializer: InitializerLike = "glorot_uniform",
        pointwise_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        depthwise_regularizer: RegularizerLike = None,
        pointwise_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        geometry = filters, kernel_size, strides, padding, data_format, dilation_rate
        starts = depthwise_initializer, bias_initializer
        penalties = depthwise_regularizer, bias_regularizer
        super().__init__(
            depth_multiplier, *geometry, 1, activation, use_bias, *starts, *penalties, **options
        )
        self.pointwise_initializer = initializers.get(pointwise_initializer)
        self.pointwise_regularizer = pointwise_regularizer

    def _add_kernels(self) -> None:
        self.depthwise_kernel = self.add_weight(
            self._kernel_shape(),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="depthwise_kernel",
        )
        self.pointwise_kernel = self.add_weight(
            [1, 1, self._channels * self.depth_multiplier, self.filters],
            self.pointwise_initializer,
            regularizer=self.pointwise_regularizer,
            name="pointwise_kernel",
        )

    def _convolve(self, x: Tensor) -> Tensor:
        return ops.conv2d(self._slide(self.depthwise_kernel, x), self.pointwise_kernel, 1, "VALID")
