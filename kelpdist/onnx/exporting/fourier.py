"""Rules for Fourier transforms. ONNX's DFT has the two parts of a complex number last."""

from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting.arranging import entries
from kelpdist.onnx.exporting.builder import Rule, Value
from kelpdist.ops.dft import Transform

_END = 2**62


def _transformed(z: Value, t: Transform) -> Value:
    """``z`` is (outer axes, length, inner axes, parts). DFT takes its first axis for a batch."""
    y = z.unsqueezed(0).op("DFT", axis=t.axis + 1)
    return y.op("Squeeze", z.builder.vector([0]))


def _weighted(spectrum: Value, t: Transform, rank: int, length: Value) -> Value:
    if t.doubled:
        one = length.like(1)
        count = spectrum.sizes((None,) * (t.axis + 1))[t.axis]
        frequencies = length.like(0).op("Range", one.like(count), one)
        factors = (2 * frequencies % length > 0).cast(spectrum.dtype) + 1
        spectrum = spectrum * factors.unsqueezed(*range(1, rank - t.axis))
    divisor = length.cast(spectrum.dtype)
    if t.scale == "1":
        return spectrum
    return spectrum / (divisor if t.scale == "1/n" else divisor.op("Sqrt"))


def _moved(z: Value, rank: int, source: int, target: int) -> Value:
    order = list(range(rank))
    order.insert(target, order.pop(source))
    return z.transposed(*order)


def _dft(node: Tensor, x: Value) -> Value:
    t, rank = Transform(**node.attrs), node.ndim
    length = x.builder.constant(0, INT64) + x.sizes(node.inputs[0].sizes)[t.axis]
    z = x.unsqueezed(-1) if t.real else _moved(x, rank, t.axis + 1, rank)
    z = _transformed(z, t)
    if t.real:
        z = z.sliced((0, t.modes or length / 2 + 1, t.axis, 1))
    elif t.modes:
        positive, negative = (
            z.sliced((0, t.modes, t.axis, 1)),
            z.sliced((-t.modes, _END, t.axis, 1)),
        )
        z = positive.op("Concat", negative, axis=t.axis)
    return _moved(_weighted(z, t, rank, length), rank, rank - 1, t.axis)


def _dft_transpose(node: Tensor, x: Value, sizes: Value) -> Value:
    t, rank = Transform(**node.attrs), node.inputs[0].ndim
    length = x.builder.constant(0, INT64) + entries(node.inputs[1], sizes)[0]
    count = x.sizes(node.inputs[0].sizes)[t.axis + 1]
    z = _weighted(_moved(x, rank, t.axis, rank), t, rank, length)
    zeros = [(0, length - count if axis == t.axis else 0) for axis in range(rank)]
    if t.real:
        z = z.padded(zeros)
    elif t.modes:
        positive, negative = (
            z.sliced((0, t.modes, t.axis, 1)),
            z.sliced((-t.modes, _END, t.axis, 1)),
        )
        z = positive.padded(zeros).op("Concat", negative, axis=t.axis)
    # Swapping the parts turns the direction. onnxruntime's inverse is only as exact as float32.
    swap = x.builder.vector([1, 0])
    z = _transformed(z.op("Gather", swap, axis=-1), t)
    if t.real:
        return z.op("Gather", length.like(1), axis=-1)
    return _moved(z.op("Gather", swap, axis=-1), rank, rank - 1, t.axis + 1)


RULES: dict[str, Rule] = {"dft": _dft, "dft_transpose": _dft_transpose}
