"""Layers that vary images at random in training. Each image has a draw of its own."""

from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.layers.spatial import Spatial
from kelpdist.ops.indexing import along

_FLIPPED_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}


class RandomFlip(Spatial):
    """In training, mirrors each image of ``(batch, height, width, channels)`` with chance 1/2.

    Outside training it passes its input on. The result is floats.

    Args:
        mode: ``"horizontal"`` swaps left and right, and ``"vertical"`` top and bottom.
            ``"horizontal_and_vertical"`` draws for each of the two.
        seed: Selects a random stream. The draws also depend on ``kd.set_seed`` and on the step.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: Literal["channels_last"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.mode, self.seed = checks.among("mode", mode, _FLIPPED_AXES), seed

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        x = self.floats(self.checked(x))
        return phase.choose(training, lambda: self._flipped(x), x)

    def _flipped(self, x: Tensor) -> Tensor:
        draws = _draws(x, self.seed)
        for axis in _FLIPPED_AXES[self.mode]:
            x = ops.where(draws[axis] < 0.5, ops.reverse(x, axis), x)
        return x


class RandomCrop(Spatial):
    """Cuts a window out of each image: anywhere in training, and otherwise from the middle.

    It maps ``(batch, rows, columns, channels)`` to floats of ``(batch, height, width, channels)``.
    The images' size must be known, and at least the window's. For the usual random shift, put a
    ``ZeroPadding2D`` before it.

    Args:
        height: The window's number of rows.
        width: Its number of columns.
        seed: Selects a random stream. The draws also depend on ``kd.set_seed`` and on the step.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: Literal["channels_last"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.height = checks.whole_number("height", height)
        self.width, self.seed = checks.whole_number("width", width), seed

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        x = self.floats(self.checked(x))
        _, rows, columns, _ = x.sizes
        if rows is None or columns is None or rows < self.height or columns < self.width:
            raise self.error(
                f"needs images that are known to have at least {self.height} × {self.width} "
                f"pixels, but got {x.shape}."
            )
        spare = {1: rows - self.height, 2: columns - self.width}

        def anywhere() -> Tensor:
            window, draws = x, _draws(x, self.seed)
            for axis, pixels in spare.items():
                window = _shortened(window, axis, pixels, ops.floor(draws[axis] * (pixels + 1)))
            return window

        top, left = spare[1] // 2, spare[2] // 2
        middle = x[:, top : top + self.height, left : left + self.width]
        return phase.choose(training, anywhere, middle)


def _draws(images: Tensor, seed: int | None) -> dict[int, Tensor]:
    """For the axes 1 and 2, a uniform number for each image, which broadcasts against it."""
    both = ops.random_uniform([ops.shape(images)[0], 1, 1, 2], seed=seed)
    return {1: both[..., :1], 2: both[..., 1:]}


def _shortened(x: Tensor, axis: int, spare: int, start: Tensor) -> Tensor:
    """Drop ``spare`` positions, the first ``start`` of them in front.

    As in a barrel shifter, each step drops half of what is left at one end or the other. Unlike a
    look-up, that is vectorized, and so is its gradient.
    """
    while spare:
        half = (spare + 1) // 2
        in_front = start >= half
        x = ops.where(in_front, x[along(axis, slice(half, None))], x[along(axis, slice(-half))])
        start, spare = ops.where(in_front, start - half, start), spare - half
    return x
