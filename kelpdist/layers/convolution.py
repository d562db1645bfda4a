"""Convolutional layers. Channels come last."""

from typing import Any, ClassVar

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial, pair
from kelpdist.nn import activations, initializers
from kelpdist.ops import sliding


class _Convolution(Spatial):
    paddings: ClassVar[tuple[str, ...]] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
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
    """From (batch, steps, channels) to (batch, new steps, filters).

    The kernel has the shape (size, channels / groups, filters). With ``padding="causal"``, no
    output depends on a later step.
    """

    rank = 1
    paddings = ("valid", "same", "causal")


class Conv2D(_Convolution):
    """From (batch, height, width, channels) to (batch, new height, new width, filters).

    The kernel has the shape (height, width, channels / groups, filters).
    """

    rank = 2


class Conv2DTranspose(_Convolution):
    """The transpose of ``Conv2D``, whose strides enlarge an image.

    The kernel has the shape (height, width, filters, channels). Strides map several sizes to one,
    and ``output_padding`` chooses among them, from 0 for the smallest.
    """

    rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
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
