"""What the layers over sequences, images and volumes have in common."""

from collections.abc import Sequence
from typing import Any, ClassVar

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.ops import sliding


class Spatial(Layer):
    """A layer over sequences, images or volumes, with the channels last."""

    rank: ClassVar[int]  # The number of axes between the batch and the channels.

    def __init__(self, data_format: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        if data_format == "channels_first":
            raise UnsupportedError(
                f"The layer '{self.name}' does not take data_format='channels_first'. Move the "
                "channels to the last axis, with kd.transpose."
            )
        checks.among("data_format", data_format or "channels_last", ["channels_last"])

    def per_axis(self, name: str, value: int | Sequence[int], minimum: int = 1) -> Dims:
        """An argument that is one number for all axes, or one for each."""
        sizes: Sequence[Any] = value if isinstance(value, (list, tuple)) else [value] * self.rank
        if len(sizes) != self.rank or not all(sliding.is_count(n, minimum) for n in sizes):
            raise ArgumentError(
                f"{name} of '{self.name}' must be a whole number of at least {minimum}, or a "
                f"tuple of {self.rank} of them; got {value!r}."
            )
        return tuple(map(int, sizes))

    def checked(self, x: Tensor, channels: int | None = None) -> Tensor:
        """``x``, after a check of its number of axes and, if given, of ``channels``."""
        expected = (None,) * (self.rank + 1) + (channels,)
        self.check_input(x, expected)
        return ops.ensure_shape(x, expected) if x.shape is None else x

    def check_fit(self, x: Tensor, span: Dims) -> None:
        """Raise a ``ShapeError`` if ``x`` is known to be smaller than a window's ``span``."""
        sizes = zip(x.sizes[1:-1], span, strict=True)
        if any(size is not None and size < length for size, length in sizes):
            raise self.error(
                f"has a window that spans {span}, which does not fit into the shape {x.shape}. "
                "Use padding='same', a smaller window or a larger input."
            )

    def build_channels(self, shape: Shape) -> int:
        """The channels of the first input, after a check of its number of axes."""
        channels, axes = self.input_channels(shape), sliding.AXES[self.rank]
        if len(shape) != self.rank + 2:
            raise self.error(f"expects the shape (batch, {axes}, channels), but got {shape}.")
        return channels

    def lifted(self, x: Tensor, axis: int = 1) -> Tensor:
        """A sequence as an image of height 1. Images and volumes stay as they are."""
        return ops.expand_dims(x, axis) if self.rank == 1 else x

    def lifted_sizes(self, sizes: Dims) -> Dims:
        """A number for each spatial axis of what ``lifted`` gives."""
        return (1, *sizes) if self.rank == 1 else sizes

    def unlifted(self, x: Tensor) -> Tensor:
        """The inverse of ``lifted``."""
        return ops.squeeze(x, 1) if self.rank == 1 else x

    to_2d, from_2d = lifted, unlifted  # Their earlier names, which a subclass may still use.
