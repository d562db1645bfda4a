"""Transposed convolutions, whose strides enlarge their input. Channels come last."""

from collections.abc import Sequence
from typing import Any, Literal

from kelpdist import ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.convolution import Convolution
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops import static


class _TransposedConvolution(Convolution):
    paddings = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        output_padding: int | Sequence[int] | None = None,
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: int | Sequence[int] = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        starts, penalties = (
            (kernel_initializer, bias_initializer),
            (kernel_regularizer, bias_regularizer),
        )
        super().__init__(
            filters, *geometry, 1, activation, use_bias, *starts, *penalties, **options
        )
        self.output_padding: Dims | None = None
        if output_padding is not None:
            self.output_padding = self.per_axis("output_padding", output_padding, minimum=0)
            if any(self.output_padding[axis] >= self.strides[axis] for axis in range(self.rank)):
                raise ArgumentError(
                    f"output_padding={output_padding} must be smaller than strides={strides}."
                )

    def _kernel_shape(self) -> Dims:
        return *self.kernel_size, self.filters, self._channels

    def _convolve(self, x: Tensor) -> Tensor:
        batch, *sizes = static.sizes_of(x)
        axes = [self._along(axis) for axis in range(self.rank)]
        grown = [(sizes[at] - 1) * self.strides[at] + last for at, (last, _) in enumerate(axes)]
        padding = [margins for _, margins in axes]
        if self.rank == 1:
            grown, padding = [1, *grown], [(0, 0), *padding]
        operands = self.lifted(x), self.lifted(self.kernel, axis=0)
        strides, dilations = map(self.lifted_sizes, (self.strides, self.dilation_rate))
        transpose = ops.conv3d_transpose if self.rank == 3 else ops.conv2d_transpose
        shape = [batch, *grown, self.filters]
        return self.unlifted(transpose(*operands, shape, strides, padding, dilations=dilations))

    def _along(self, axis: int) -> tuple[int, tuple[int, int]]:
        """The output's size for one input pixel, and what is cut off before and after it."""
        span, stride = self._span[axis], self.strides[axis]
        if self.output_padding is None:
            size = stride if self.padding == "same" else max(span, stride)
        else:
            size = (span % 2 if self.padding == "same" else span) + self.output_padding[axis]
        cut = max(span - size, 0)
        return size, (cut // 2, cut - cut // 2)


class Conv1DTranspose(_TransposedConvolution):
    """The transpose of ``Conv1D``, whose strides lengthen a sequence.

    It maps ``(batch, steps, channels)`` to ``(batch, new_steps, filters)``. The weights are
    ``kernel``, of shape ``(kernel_size, filters, channels)``, and ``bias``, of shape
    ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The number of steps in a window.
        strides: The distance between windows in the output.
        padding: With ``"same"``, an axis of size ``n`` grows to ``n * stride``. With ``"valid"``,
            it grows to ``(n - 1) * stride + max(span, stride)``, where ``span`` is the size of the
            dilated window.
        output_padding: A convolution with strides maps several sizes to one. This chooses which of
            them the output has, from 0 for the smallest to ``stride - 1``. ``None`` gives
            the sizes under ``padding``.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the steps of a window.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 1


class Conv2DTranspose(_TransposedConvolution):
    """The transpose of ``Conv2D``, whose strides enlarge an image.

    It computes ``activation(conv2d_transpose(x, kernel) + bias)``, from
    ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, filters)``. The weights
    are ``kernel``, of shape ``(*kernel_size, filters, channels)``, and ``bias``, of shape
    ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows in the output, in the same form.
        padding: With ``"same"``, an axis of size ``n`` grows to ``n * stride``. With ``"valid"``,
            it grows to ``(n - 1) * stride + max(span, stride)``, where ``span`` is the size of the
            dilated window.
        output_padding: A convolution with strides maps several sizes to one. This chooses which of
            them the output has, from 0 for the smallest to ``stride - 1``. It is one number or a
            pair; ``None`` gives the sizes under ``padding``.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the pixels of a window, as one number or a pair.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2


class Conv3DTranspose(_TransposedConvolution):
    """The transpose of ``Conv3D``, whose strides enlarge a volume.

    It computes ``activation(conv3d_transpose(x, kernel) + bias)``, from
    ``(batch, depth, height, width, channels)`` to such a shape with ``filters`` channels. The
    weights are ``kernel``, of shape ``(*kernel_size, filters, channels)``, and ``bias``, of shape
    ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(depth, height, width)``.
        strides: The distance between windows in the output, in the same form.
        padding: With ``"same"``, an axis of size ``n`` grows to ``n * stride``. With ``"valid"``,
            it grows to ``(n - 1) * stride + max(span, stride)``, where ``span`` is the size of the
            dilated window.
        output_padding: A convolution with strides maps several sizes to one. This chooses which of
            them the output has, from 0 for the smallest to ``stride - 1``. It is one number or
            three; ``None`` gives the sizes under ``padding``.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the voxels of a window, as one number or three.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 3
