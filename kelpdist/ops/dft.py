"""The discrete Fourier transform along one axis, and its transpose, which is its gradient.

A complex tensor has one more axis, of size 2, for its real and imaginary parts. That axis follows
the samples in a signal, and precedes the frequencies in a spectrum. So the transform of one axis
leaves it just where the transform of the axis before needs it, and nothing is copied in between.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.primitive import Primitive, constant_p
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import fft_stages, static
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import reshape_p, transpose
from kelpdist.ops.sources import common_dtype
from kelpdist.ops.windows import narrow, widen

# Few frequencies of a long axis are one product too, as long as its matrix stays this small.
_FEW_FREQUENCIES, _LARGEST_MATRIX = 64, 2**19


class Transform(NamedTuple):
    """The attributes of both primitives."""

    axis: int
    real: bool  # The signal has no axis of parts, and the spectrum no negative frequencies.
    modes: int | None  # Keep the frequencies from -modes to modes - 1, or all.
    scale: str  # "1", "1/n" or "1/sqrt(n)".
    doubled: bool  # A real signal's frequency also counts for its negative twin.

    @property
    def parts(self) -> int:
        return 1 if self.real else 2

    def spectrum_length(self, length: int | None) -> int | None:
        """How many frequencies the spectrum holds."""
        if length is None:
            return self.modes and self.modes * self.parts
        if length < 1:
            raise ShapeError("a Fourier transform needs at least one sample along each axis.")
        most = length // 2 + 1 if self.real else length
        if self.modes and self.modes * self.parts > most:
            raise ShapeError(
                f"axis {self.axis} has {length} samples, which give at most {most // self.parts} "
                f"modes, and not {self.modes}."
            )
        return self.modes * self.parts if self.modes else most

    def frequencies(self, length: int) -> Array:
        kept = np.arange(self.spectrum_length(length) or 0)
        return kept + (length - 2 * self.modes) * (kept >= self.modes) if self.modes else kept

    def weights(self, length: int) -> Array:
        """Each frequency's factor."""
        divisor = {"1": 1, "1/n": length, "1/sqrt(n)": math.sqrt(length)}[self.scale]
        has_twin = 2 * self.frequencies(length) % length > 0
        return np.asarray((1 + (self.doubled & has_twin)) / divisor)


def _spectrum_shape(signal: Tensor, **attrs: Any) -> Shape:
    t, sizes = Transform(**attrs), signal.sizes
    return *sizes[: t.axis], 2, t.spectrum_length(sizes[t.axis]), *sizes[t.axis + t.parts :]


def _signal_shape(spectrum: Tensor, length: Tensor, **attrs: Any) -> Shape:
    t, sizes, (samples,) = Transform(**attrs), spectrum.sizes, static.known_sizes(length)
    given, count = sizes[t.axis + 1], t.spectrum_length(samples)
    if not shapes.compatible((given,), (count,)):
        raise ShapeError(
            f"axis {t.axis} of the spectrum has {given} frequencies, but must have {count} for "
            f"sizes={samples} and modes={t.modes}. Pass the signal's sizes, and the modes that "
            "the forward transform kept."
        )
    return *sizes[: t.axis], *(samples, 2)[: t.parts], *sizes[t.axis + 2 :]


@functools.lru_cache(maxsize=32)
def _matrix(t: Transform, length: int, dtype: DType) -> Array:
    """From (sample, part) to (part, frequency)."""
    blocks = fft_stages.dft_blocks(t.frequencies(length), length, sign=-1)
    weighted = blocks[:, :, : t.parts] * t.weights(length)[:, None, None]
    return weighted.swapaxes(2, 3).reshape(-1, length * t.parts).astype(dtype)


def _is_one_product(t: Transform, length: int) -> bool:
    count = len(t.frequencies(length))
    is_thin = count <= _FEW_FREQUENCIES and count * length <= _LARGEST_MATRIX
    return length <= fft_stages.LARGEST_RADIX or is_thin


def _weighted(spectrum: Tensor, t: Transform, length: int) -> Tensor:
    if t.scale == "1" and not t.doubled:
        return spectrum
    return spectrum * constant_p(value=t.weights(length)[:, None].astype(spectrum.dtype))


def _lower_dft(node: Tensor) -> Tensor:
    (x,), t = node.inputs, Transform(**node.attrs)
    outer, inner = math.prod(x.dims[: t.axis]), math.prod(x.dims[t.axis + t.parts :])
    length, count = int(x.dims[t.axis]), node.dims[t.axis + 1]
    if _is_one_product(t, length):
        columns = reshape_p(x, shape=(outer, length * t.parts, inner))
        return reshape_p(fft_stages.product(_matrix(t, length, x.dtype), columns), shape=node.dims)
    signal = transpose(reshape_p(x, shape=(outer, length, t.parts, inner)), (0, 2, 1, 3))
    z = fft_stages.fft(signal, -1, length, int(count) if t.real else length)
    if t.modes and not t.real:
        z = concat_p(narrow(z, 2, 0, t.modes), narrow(z, 2, length - t.modes, t.modes), axis=2)
    return reshape_p(_weighted(z, t, length), shape=node.dims)


def _lower_transpose(node: Tensor) -> Tensor:
    x, t = node.inputs[0], Transform(**node.attrs)
    outer, inner = math.prod(x.dims[: t.axis]), math.prod(x.dims[t.axis + 2 :])
    length, count = int(node.dims[t.axis]), x.dims[t.axis + 1]
    if _is_one_product(t, length):
        columns, matrix = reshape_p(x, shape=(outer, 2 * count, inner)), _matrix(t, length, x.dtype)
        return reshape_p(fft_stages.product(matrix.T, columns), shape=node.dims)
    z = _weighted(reshape_p(x, shape=(outer, 2, count, inner)), t, length)
    if t.modes and not t.real:
        positive = widen(narrow(z, 2, 0, t.modes), 2, 0, length - t.modes)
        z = concat_p(positive, narrow(z, 2, t.modes, t.modes), axis=2)
    signal = fft_stages.fft(z, 1, length, length, t.parts)
    return reshape_p(transpose(signal, (0, 2, 1, 3)), shape=node.dims)


def _dft_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    length = static.as_shape_tensor([static.size_of(node.inputs[0], node.attrs["axis"])])
    return dft_transpose_p(g, length, **node.attrs)


dft_p = Primitive(
    "dft",
    shape=_spectrum_shape,
    dtype=lambda x, *_, **__: common_dtype([x], dtypes.FLOATS),
    gradient=_dft_gradient,
    lower=_lower_dft,
)
# With the right scale, this is the inverse.
dft_transpose_p: Primitive = Primitive(
    "dft_transpose",
    shape=_signal_shape,
    dtype=dft_p.dtype,
    gradient=lambda g, node, _: dft_p(g, **node.attrs),
    lower=_lower_transpose,
    static_from=1,
)
