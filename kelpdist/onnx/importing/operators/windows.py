"""The windows of convolution and pooling, from the attributes that describe them."""

from typing import Literal, TypeAlias

from kelpdist.errors import ShapeError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.windows import Window

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Numbers: TypeAlias = list[int] | None


def windows_of(
    x: Tensor, lengths: list[int], strides: Numbers, dilations: Numbers, pads: Numbers
) -> list[Window]:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    columns = lengths, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    if rank < 1 or any(len(column) != rank for column in columns):
        raise ShapeError(f"its window, strides, dilations and pads do not all fit {x.shape}.")
    if min(min(column) for column in columns[:3]) < 1:
        raise ShapeError("its window, strides and dilations must be at least 1.")
    return [Window(*row) for row in zip(*columns, strict=True)]


def auto_padded(x: Tensor, windows: list[Window], auto_pad: AutoPad) -> list[Window]:
    if not auto_pad.startswith("SAME"):
        return windows
    padded = []
    for size, window in zip(x.sizes[2:], windows, strict=True):
        # With a stride of 1, the padding is the same for any size.
        (size,) = known.fixed_sizes((1 if window.stride == 1 else size,), f"{auto_pad} for images")
        total = max(window.span - 1 - (size - 1) % window.stride, 0)
        padded.append(window.padded_by(total, odd_one_last=auto_pad == "SAME_UPPER"))
    return padded
