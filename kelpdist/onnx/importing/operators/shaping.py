"""Operators that change how elements are arranged, or repeat them."""

from typing import Any, Literal

from kelpdist import ops
from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.onnx.importing.converters import converts


@converts("Identity", moves=True)
def identity(x: Tensor) -> Tensor:
    return x


@converts("Reshape", moves=True)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = known.entries(shape, "shape")
    # Otherwise, a 0 stands for the size that the axis has already.
    for axis, size in enumerate([] if allowzero else wanted[: x.ndim]):
        if isinstance(size, Tensor):
            wanted[axis] = ops.where(ops.equal(size, 0), known.size(x, axis), size)
        elif size == 0:
            wanted[axis] = known.size(x, axis)
    return ops.reshape(x, wanted)


@converts("Flatten", moves=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else known.axis_of(x, axis)
    return ops.merge_axes(ops.merge_axes(x, axis), 0, axis)


@converts("Squeeze", moves=True)
def squeeze(x: Tensor, which: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    axes = axes if which is None else known.fixed(which, "axes")
    if axes is None and None in x.sizes:
        raise UnsupportedError("no axes, for a value whose sizes are not fixed")
    return ops.squeeze(x, axes)


@converts("Unsqueeze", moves=True)
def unsqueeze(x: Tensor, which: Tensor | None = None, *, axes: Any = None) -> Tensor:
    return ops.expand_dims(x, axes if which is None else known.fixed(which, "axes"))


@converts("Transpose", moves=True)
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return channels.transposed(x, range(x.ndim)[::-1] if perm is None else perm)


@converts("Expand", moves=True)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """Unlike numpy's ``broadcast_to``, a 1 in the shape gives way too."""
    wanted = known.entries(shape, "shape")
    wanted = [1] * (x.ndim - len(wanted)) + wanted
    for axis in range(-x.ndim, 0):
        if isinstance(wanted[axis], Tensor) and x.sizes[axis] != 1:
            wanted[axis] = ops.where(ops.equal(wanted[axis], 1), known.size(x, axis), wanted[axis])
        elif wanted[axis] == 1:
            wanted[axis] = known.size(x, axis)
    return ops.broadcast_to(x, wanted)


@converts("Tile", moves=True)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return ops.tile(x, known.entries(repeats, "repeats"))


@converts("Concat", moves=True)
def concat(*parts: Tensor, axis: int) -> Tensor:
    axis = known.axis_of(parts[0], axis)
    if (like := next(filter(channels.are_last, parts), None)) is None:
        return ops.concat(parts, axis)
    _, order = channels.beneath(like)
    return channels.first(ops.concat([channels.last(part) for part in parts], order[axis]))


def _image_sizes(x: Tensor) -> list[known.Size]:
    if x.ndim != 4:
        raise ShapeError(f"expected images of 4 axes, got {x.shape}.")
    return known.sizes(x)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    count, depth, height, width = _image_sizes(x)
    depth //= blocksize**2
    block = [blocksize, blocksize]
    split, rows = ([*block, depth], 3) if mode == "DCR" else ([depth, *block], 4)
    blocks = ops.reshape(channels.last(x), [count, height, width, *split])
    order = [0, 1, rows, 2, rows + 1, 5 if mode == "DCR" else 3]
    sizes = [count, height * blocksize, width * blocksize, depth]
    return channels.first(ops.reshape(ops.transpose(blocks, order), sizes))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    count, depth, height, width = _image_sizes(x)
    height, width = height // blocksize, width // blocksize
    blocks = ops.reshape(channels.last(x), [count, height, blocksize, width, blocksize, depth])
    order = [0, 1, 3, 2, 4, 5] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    sizes = [count, height, width, depth * blocksize**2]
    return channels.first(ops.reshape(ops.transpose(blocks, order), sizes))
