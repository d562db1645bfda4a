"""Putting a border around a tensor."""

from __future__ import annotations

from kelpdist import checks
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.broadcasting import ones_like
from kelpdist.ops.identity import ensure_shape, named
from kelpdist.ops.indexing import along
from kelpdist.ops.joining import concat
from kelpdist.ops.logic import where
from kelpdist.ops.sliding import Margins, MarginsLike, as_margins
from kelpdist.ops.sources import convert_to_tensor
from kelpdist.ops.windows import embed_p


def _padded_shape(x: Tensor, paddings: Margins) -> Shape:
    sizes = (None,) * len(paddings) if x.shape is None else x.shape
    if len(sizes) != len(paddings):
        raise ShapeError(f"padding {x.shape} takes a pair for each axis, but got {paddings}.")
    pairs = zip(sizes, paddings, strict=True)
    return tuple(None if size is None else size + sum(pair) for size, pair in pairs)


def _lower_pad(node: Tensor) -> Tensor:
    starts = tuple(before for before, _ in node.attrs["paddings"])
    return embed_p(node.inputs[0], starts=starts, steps=(1,) * node.ndim, shape=node.dims)


def _crop(g: Tensor, node: Tensor, position: int) -> Tensor:
    return g[tuple(slice(before, -after or None) for before, after in node.attrs["paddings"])]


pad_p = Primitive("pad", _padded_shape, gradient=_crop, lower=_lower_pad)


def _mirrored(x: Tensor, paddings: Margins, skipped: int) -> Tensor:
    """Mirror at each edge, leaving out that many elements of the edge itself."""
    sizes = (None,) * len(paddings) if x.shape is None else x.shape
    if len(sizes) != len(paddings) or any(
        size is not None and max(pair) > max(size - skipped, 0)
        for size, pair in zip(sizes, paddings, strict=True)
    ):
        raise ShapeError(
            f"At {user_site()}: cannot mirror the shape {x.shape} by {paddings}. Each axis takes "
            f"one pair, of at most its size{' less 1' * skipped}."
        )

    def border(axis: int, start: int, length: int) -> list[Tensor]:
        if not length:
            return []
        piece = x[along(axis, slice(start, start + length or None))]
        # An axis that turns out too short is an error, and not a narrower border.
        piece = ensure_shape(piece, [length if at == axis else None for at in range(len(sizes))])
        return [piece[along(axis, slice(None, None, -1))]]

    for axis, (before, after) in enumerate(paddings):
        if before or after:
            parts = [*border(axis, skipped, before), x, *border(axis, -skipped - after, after)]
            x = concat(parts, axis)
    return x


def pad(
    tensor: TensorLike,
    paddings: MarginsLike,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: TensorLike = 0,
) -> Tensor:
    """Put a border around a tensor.

    Args:
        tensor: The tensor to pad.
        paddings: For each axis, how many elements to add, as ``(before, after)``.
        mode: ``"CONSTANT"``, ``"REFLECT"`` or ``"SYMMETRIC"``, in upper or lower case. Padded by
            2 in front, ``1 2 3`` becomes ``0 0 1 2 3``, ``3 2 1 2 3`` and ``2 1 1 2 3``. A mirrored
            border cannot be wider than what it mirrors.
        name: The result's name.
        constant_values: The scalar that fills a ``"CONSTANT"`` border.
    """
    x, pairs = convert_to_tensor(tensor), as_margins(paddings)
    if pairs is None:
        raise ArgumentError(
            f"At {user_site()}: paddings must be a pair (before, after) of whole numbers of at "
            f"least 0 for each axis, got {paddings!r}."
        )
    mode = checks.among("padding mode", str(mode).upper(), ("CONSTANT", "REFLECT", "SYMMETRIC"))
    if mode != "CONSTANT":
        return named(_mirrored(x, pairs, skipped=int(mode == "REFLECT")), name)
    if isinstance(constant_values, (int, float)) and constant_values == 0:
        return pad_p(x, paddings=pairs, name=name)
    value = ensure_shape(convert_to_tensor(constant_values, x.dtype), ())
    inside = pad_p(ones_like(x, dtypes.BOOL), paddings=pairs)
    return where(inside, pad_p(x, paddings=pairs), value, name)
