"""Convolutional layers. Channels come last."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial, pair
from kelpdist.nn import activations, initializers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops import sliding


class _Convolution(Spatial):
    paddings: ClassVar[tuple[str, ...]] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: int | Sequence[int] = 1,
        groups: int = 1,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.filters = checks.whole_number("filters", filters)
        self.kernel_size = self.per_axis("kernel_size", kernel_size)
        self.strides = self.per_axis("strides", strides)
        self.padding = checks.among("padding", str(padding).lower(), self.paddings)
        self.dilation_rate = self.per_axis("dilation_rate", dilation_rate)
        self.groups = checks.whole_number("groups", groups)
        if self.filters % self.groups:
            raise ArgumentError(f"filters={filters} must be a multiple of groups={groups}.")
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = kernel_regularizer
        self.bias_regularizer = bias_regularizer

    @property
    def _span(self) -> Dims:
        return tuple(map(sliding.reach, self.kernel_size, self.dilation_rate))

    def build(self, input_shape: Shape) -> None:
        self._channels = self.input_channels(input_shape)
        if len(input_shape) != self.rank + 2:
            axes = "steps" if self.rank == 1 else "height, width"
            raise self.error(f"expects the shape (batch, {axes}, channels), but got {input_shape}.")
        if self._channels % self.groups:
            raise self.error(
                f"cannot share the channels of {input_shape} among {self.groups} groups."
            )
        self.kernel = self.add_weight(
            self._kernel_shape(),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="kernel",
        )
        if self.use_bias:
            self.bias = self.add_weight(
                [self.filters],
                self.bias_initializer,
                regularizer=self.bias_regularizer,
                name="bias",
            )

    def call(self, x: Tensor) -> Tensor:
        y = self._convolve(self.floats(self.checked(x, self._channels)))
        return self.activation(y + self.bias if self.use_bias else y)

    def _kernel_shape(self) -> Dims:
        return *self.kernel_size, self._channels // self.groups, self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        if self.padding == "valid":
            self.check_fit(x, self._span)
        padding = [(0, 0), (self._span[0] - 1, 0)] if self.padding == "causal" else self.padding
        images, kernel = self.to_2d(x), self.to_2d(self.kernel, axis=0)
        strides, dilations = pair(self.strides), pair(self.dilation_rate)
        return self.from_2d(ops.conv2d(images, kernel, strides, padding, dilations=dilations))


class Conv1D(_Convolution):
    """A convolution over sequences: ``activation(convolve(x, kernel) + bias)``.

    It maps ``(batch, steps, channels)`` to ``(batch, new_steps, filters)``. The weights are
    ``kernel``, of shape ``(kernel_size, channels / groups, filters)``, which is not flipped, and
    ``bias``, of shape ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The number of steps in a window.
        strides: The distance between windows.
        padding: ``"valid"`` adds none. ``"same"`` adds zeros at both ends, to give
            ``ceil(steps / strides)`` outputs. ``"causal"`` gives as many with zeros at the start
            only, so that no output depends on a later step.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the steps of a window. It may be combined with strides.
        groups: Splits the channels and the filters into this many groups, each convolved on its
            own. It must divide both numbers.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 1
    paddings = ("valid", "same", "causal")


class Conv2D(_Convolution):
    """A convolution over images: ``activation(conv2d(x, kernel) + bias)``.

    It maps ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, filters)``. The
    weights are ``kernel``, of shape ``(*kernel_size, channels / groups, filters)``, which is not
    flipped, and ``bias``, of shape ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows, in the same form.
        padding: ``"valid"`` adds none. ``"same"`` adds zeros, so that an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the pixels of a window, as one number or a pair. It may
            be combined with strides.
        groups: Splits the channels and the filters into this many groups, each convolved on its
            own. It must divide both numbers.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2


class Conv2DTranspose(_Convolution):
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
            if any(self.output_padding[axis] >= self.strides[axis] for axis in (0, 1)):
                raise ArgumentError(
                    f"output_padding={output_padding} must be smaller than strides={strides}."
                )

    def _kernel_shape(self) -> Dims:
        return *self.kernel_size, self.filters, self._channels

    def _convolve(self, x: Tensor) -> Tensor:
        batch, *sizes = (ops.shape(x)[at] if n is None else n for at, n in enumerate(x.sizes[:3]))
        axes = [self._along(axis) for axis in (0, 1)]
        grown = [(sizes[at] - 1) * self.strides[at] + last for at, (last, _) in enumerate(axes)]
        shape, padding = [batch, *grown, self.filters], [margins for _, margins in axes]
        return ops.conv2d_transpose(
            x, self.kernel, shape, self.strides, padding, dilations=self.dilation_rate
        )

    def _along(self, axis: int) -> tuple[int, tuple[int, int]]:
        """The output's size for one input pixel, and what is cut off before and after it."""
        span, stride = self._span[axis], self.strides[axis]
        if self.output_padding is None:
            size = stride if self.padding == "same" else max(span, stride)
        else:
            size = (span % 2 if self.padding == "same" else span) + self.output_padding[axis]
        cut = max(span - size, 0)
        return size, (cut // 2, cut - cut // 2)
