"""How a layer checks its inputs, with errors that name the layer and the caller's line."""

from collections.abc import Sequence

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor


class InputChecksMixin:
    name: str
    dtype: DType | None

    def error(self, problem: str) -> ShapeError:
        """A ``ShapeError`` for a subclass to raise, which names the layer and the caller's line.

        Args:
            problem: The rest of a sentence about the layer, such as ``"needs two inputs."``.
        """
        return ShapeError(f"The layer '{self.name}' ({user_site()}) {problem}")

    def input_channels(self, shape: Shape | None) -> int:
        """The size of the input's last axis. Raises a ``ShapeError`` if it is unknown.

        Args:
            shape: The input's shape, as ``build`` gets it.
        """
        if not isinstance(shape, tuple) or not shape or not isinstance(shape[-1], int):
            raise self.error(f"needs one input with a last axis of known size, but got {shape}.")
        return shape[-1]

    def floats(self, x: Tensor) -> Tensor:
        """Cast to the type of this layer's weights, so that pixels can be fed as bytes.

        Args:
            x: An input of the layer.
        """
        return ops.cast(x, dtypes.FLOAT32 if self.dtype is None else self.dtype)

    def check_tensor(self, x: object) -> None:
        """Raise a ``ShapeError`` unless the input is a single tensor.

        Args:
            x: An input of the layer.
        """
        if not isinstance(x, Tensor):
            raise self.error(f"takes one tensor, but got a {type(x).__name__}.")

    def check_input(self, x: Tensor, expected: Shape) -> None:
        """Raise a ``ShapeError`` unless the input is a tensor that can have a given shape.

        Args:
            x: An input of the layer.
            expected: The shape, with ``None`` where any size will do.
        """
        self.check_tensor(x)
        if not shapes.compatible(x.shape, expected):
            raise self.error(f"expects the shape {expected}, but got {x.shape}.")

    def check_axes(self, x: Tensor, at_least: int) -> None:
        """Raise a ``ShapeError`` unless the input is a tensor known to have enough axes.

        Args:
            x: An input of the layer.
            at_least: The least number of axes.
        """
        self.check_tensor(x)
        if x.shape is None or x.ndim < at_least:
            raise self.error(f"needs an input of {at_least} or more axes, but got {x.shape}.")

    def axes_of(self, shape: Shape | None, axes: Sequence[int] | None) -> tuple[int, ...]:
        """Axes of the input, counted from the left and sorted.

        Args:
            shape: The input's shape. The number of axes must be known.
            axes: The axes, of which negative ones count from the right. ``None`` means all.
        """
        if not isinstance(shape, tuple) or any(isinstance(size, tuple) for size in shape):
            raise self.error(f"takes one tensor with a known number of axes, but got {shape}.")
        try:
            return shapes.normalize_axes(axes, len(shape))
        except ShapeError as error:
            raise self.error(f"got the shape {shape}: {error}") from None
