"""Rotary position embeddings (Su et al. 2021)."""

from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import portable_math, shapes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers.layer import Layer


class RotaryEmbedding(Layer):
    """Turns pairs of features by angles that grow with the position (Su et al. 2021).

    The product of a turned query and a turned key then depends only on their distance. The input is
    ``(batch, steps, ..., features)``, with an even number of features. Pair ``i`` is turned by
    ``position / scaling_factor * max_wavelength ** (-2 * i / features)``. There are no weights.

    Give it to ``MultiHeadAttention`` as ``rotary=``, or call it on queries and keys of your own.

    Args:
        max_wavelength: The base of the frequencies, which Llama calls ``rope_theta``.
        scaling_factor: Divides the positions, to stretch a trained model over longer sequences.
        interleaved: Whether the pairs are neighbours, as in the paper and GPT-J. By default a
            feature of the first half pairs with one of the second, as in KerasHub and in Hugging
            Face's Llama.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        max_wavelength: float = 10000,
        scaling_factor: float = 1.0,
        *,
        interleaved: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_wavelength = checks.positive("max_wavelength", max_wavelength)
        self.scaling_factor = checks.positive("scaling_factor", scaling_factor)
        self.interleaved = interleaved

    def call(
        self, x: Tensor, start_index: int | Tensor = 0, positions: TensorLike | None = None
    ) -> Tensor:
        """Turn each step by its position.

        Args:
            x: Of shape ``(batch, steps, ..., features)``.
            start_index: The position of the first step.
            positions: In place of that, the position of each, as ``(steps,)`` or
                ``(batch, steps)``.
        """
        self.check_axes(x, at_least=3)
        if isinstance(start_index, Tensor) or start_index:
            if positions is not None:
                raise ArgumentError(f"At {user_site()}: pass start_index or positions, not both.")
            positions = ops.range(ops.shape(x)[1], dtype="int64") + ops.cast(start_index, "int64")
        return self._turn(self.floats(x), positions)

    def _turn(self, x: Tensor, positions: TensorLike | None) -> Tensor:
        if (features := self.input_channels(x.shape)) % 2:
            raise self.error(f"turns pairs of features, but got an odd number of them: {x.shape}.")
        half = features // 2
        angles = self._positions(x, positions) * self._frequencies(half)
        cos, sin = ops.cos(angles), ops.sin(angles)
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaved else (x[..., :half], x[..., half:])
        turned = [a * cos - b * sin, b * cos + a * sin]
        if self.interleaved:
            return ops.merge_axes(ops.stack(turned, -1), x.ndim - 1)
        return ops.concat(turned, -1)

    def _positions(self, x: Tensor, given: TensorLike | None) -> Tensor:
        """In the type of ``x``, with an axis of size 1 for each that follows the steps."""
        steps = ops.range(ops.shape(x)[1])
        positions = steps if given is None else ops.convert_to_tensor(given)
        if not any(shapes.compatible(positions.sizes, s) for s in (x.sizes[:2], x.sizes[1:2])):
            raise self.error(
                f"needs positions of shape (steps,) or (batch, steps) for the input {x.shape}, but "
                f"got {positions.shape}."
            )
        if given is not None:  # A single position would otherwise be broadcast to all steps.
            like = steps if positions.ndim == 1 else x[(slice(None),) * 2 + (0,) * (x.ndim - 2)]
            positions = ops.ensure_same_shape(positions, like)
        return ops.expand_dims(ops.cast(positions, x.dtype), range(2 - x.ndim, 0))

    def _frequencies(self, count: int) -> Array:
        exponents = np.arange(count) / count * portable_math.log1p(self.max_wavelength - 1)
        return 1 / (self.scaling_factor * (1 + portable_math.expm1(exponents)))
