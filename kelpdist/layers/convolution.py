"""Convolutional layers. Channels come last."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial
from kelpdist.nn import activations, initializers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops import sliding
from kelpdist.ops.sliding import PaddingLike


class Convolution(Spatial):
    """What all convolutional layers share: their geometry, bias and activation."""

    paddings: ClassVar[tuple[str, ...]] = ("valid", "same", "circular")

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int],
        padding: str,
        data_format: Literal["channels_last"] | None,
        dilation_rate: int | Sequence[int],
        groups: int,
        activation: ActivationLike,
        use_bias: bool,
        kernel_initializer: InitializerLike,
        bias_initializer: InitializerLike,
        kernel_regularizer: RegularizerLike,
        bias_regularizer: RegularizerLike,
        /,  # Each layer names those that it has.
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
        self._channels = self.build_channels(input_shape)
        if self._channels % self.groups:
            raise self.error(
                f"cannot share the channels of {input_shape} among {self.groups} groups."
            )
        self._add_kernels()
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

    def _add_kernels(self) -> None:
        self.kernel = self.add_weight(
            self._kernel_shape(),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="kernel",
        )

    def _kernel_shape(self) -> Dims:
        return *self.kernel_size, self._channels // self.groups, self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        return self._slide(self.kernel, x)

    def _slide(self, kernel: Tensor, x: Tensor) -> Tensor:
        padding: PaddingLike = self.padding
        if self.padding == "valid":
            self.check_fit(x, self._span)
        elif self.padding == "causal":
            padding = [(0, 0), (self._span[0] - 1, 0)]
        elif self.padding == "circular":
            margins = [((span - 1) // 2, span // 2) for span in self._span]
            x, padding = ops.pad(x, [(0, 0), *margins, (0, 0)], "CIRCULAR"), "valid"
        operands = self.lifted(x), self.lifted(kernel, axis=0)
        strides, dilations = map(self.lifted_sizes, (self.strides, self.dilation_rate))
        convolve = ops.conv3d if self.rank == 3 else ops.conv2d
        return self.unlifted(convolve(*operands, strides, padding, dilations=dilations))


class _PlainConvolution(Convolution):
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
        geometry = filters, kernel_size, strides, padding, data_format, dilation_rate, groups
        starts = kernel_initializer, bias_initializer
        penalties = kernel_regularizer, bias_regularizer
        super().__init__(*geometry, activation, use_bias, *starts, *penalties, **options)


class Conv1D(_PlainConvolution):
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
            only, so that no output depends on a later step. ``"circular"`` gives as many too, and
            takes the sequence to be periodic.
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
    paddings = ("valid", "same", "causal", "circular")


class Conv2D(_PlainConvolution):
    """A convolution over images: ``activation(conv2d(x, kernel) + bias)``.

    It maps ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, filters)``. The
    weights are ``kernel``, of shape ``(*kernel_size, channels / groups, filters)``, which is not
    flipped, and ``bias``, of shape ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows, in the same form.
        padding: ``"valid"`` adds none. ``"same"`` adds zeros, so that an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs. ``"circular"`` gives as many, and takes each axis to be
            periodic.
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


class Conv3D(_PlainConvolution):
    """A convolution over volumes: ``activation(conv3d(x, kernel) + bias)``.

    It maps ``(batch, depth, height, width, channels)`` to such a shape with ``filters`` channels.
    The weights are ``kernel``, of shape ``(*kernel_size, channels / groups, filters)``, which is
    not flipped, and ``bias``, of shape ``(filters,)``.

    Args:
        filters: The number of output channels.
        kernel_size: The size of a window, as one number or ``(depth, height, width)``.
        strides: The distance between windows, in the same form.
        padding: ``"valid"`` adds none. ``"same"`` adds zeros, so that an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs. ``"circular"`` gives as many, and takes each axis to be
            periodic.
        data_format: Only channels-last data is supported. Transpose other data first.
        dilation_rate: The distance between the voxels of a window, as one number or three. It may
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

    rank = 3
