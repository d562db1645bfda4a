"""The discrete Fourier transform. The last axis holds a real part, and perhaps an imaginary one."""

from typing import Literal

from kelpdist import ops
from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops import fft
from kelpdist.ops.indexing import along


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    """Cut off, or filled up with zeros."""
    size = x.sizes[axis]
    missing = length if size is None else max(length - size, 0)
    padded = ops.pad(x, [(0, missing * (at == axis)) for at in range(x.ndim)])
    return padded[along(axis, slice(length))]


@converts("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    opset: int,
    axis: int | None = None,
    inverse: Literal[0, 1] = 0,
    onesided: Literal[0, 1] = 0,
) -> Tensor:
    if axis is None:
        default = 1 if opset < 20 else -2
        axis = default if given_axis is None else known.fixed(given_axis, "axis")
    axis, (parts,) = known.axis_of(x, axis), known.fixed_sizes(x.sizes[-1:], "a last axis")
    if axis == x.ndim - 1 or parts not in (1, 2):
        raise ShapeError(f"the last axis of {x.shape} must hold one or two parts, and no signal.")
    length = None if dft_length is None else known.fixed(dft_length, "dft_length")
    if length is not None:
        x = _resized(x, axis, length // 2 + 1 if inverse and onesided else length)
    real = x[..., 0]
    imag = x[..., 1] if parts == 2 else ops.zeros_like(real)
    if inverse and onesided:
        return ops.expand_dims(fft.irfftn(real, imag, axis, length), -1)
    if onesided and parts == 2:
        raise UnsupportedError("a one-sided transform of a complex signal")
    if onesided:
        return ops.stack(fft.rfftn(real, axis), -1)
    return ops.stack((fft.ifftn if inverse else fft.fftn)(real, imag, axis), -1)
