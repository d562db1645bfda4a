"""Putting a border around a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kelpdist import checks
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.broadcasting import fill, ones_like
from kelpdist.ops.identity import ensure_shape, named
from kelpdist.ops.indexing import along, reverse, with_length
from kelpdist.ops.joining import concat
from kelpdist.ops.logic import where
from kelpdist.ops.sliding import Margins, MarginsLike, as_margins, is_count
from kelpdist.ops.sources import convert_to_tensor
from kelpdist.ops.static import IntsLike
from kelpdist.ops.windows import embed_p

_MODES = "CONSTANT", "REFLECT", "SYMMETRIC", "CIRCULAR"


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


def _border(x: Tensor, axis: int, length: Any, mode: str, is_before: bool) -> Tensor:
    """What a mode other than ``CONSTANT`` puts on one side of an axis."""
    size, skipped = static.size_of(x, axis), int(mode == "REFLECT")
    width = "so much" if isinstance(length, Tensor) else length
    problem = (
        f"cannot pad axis {axis} of {x.shape} by {width} in the mode {mode}. The most is its "
        f"size{' less 1' * skipped}."
    )
    if not isinstance(room := size - skipped - length, Tensor) and room < 0:
        raise ShapeError(f"At {user_site()}: {problem}")
    start = skipped if is_before != (mode == "CIRCULAR") else room
    piece = with_length(x[along(axis, slice(start, start + length))], axis, length, problem=problem)
    return piece if mode == "CIRCULAR" else reverse(piece, axis)


def _joined_to_borders(x: Tensor, pairs: list[list[Any]], mode: str, value: TensorLike) -> Tensor:
    if x.shape is not None and len(pairs) != x.ndim:
        raise ShapeError(
            f"At {user_site()}: padding {x.shape} takes a pair for each axis, but got {len(pairs)}."
        )
    x = ensure_shape(x, [None] * len(pairs))

    def border(axis: int, length: Any, is_before: bool) -> list[Tensor]:
        if not isinstance(length, Tensor) and not length:
            return []
        if mode != "CONSTANT":
            return [_border(x, axis, static.as_int64(length), mode, is_before)]
        sizes = static.sizes_of(x)
        sizes[axis] = length
        return [fill(sizes, value)]

    for axis, (before, after) in enumerate(pairs):
        x = concat([*border(axis, before, True), x, *border(axis, after, False)], axis)
    return x


def _as_pairs(paddings: Any) -> list[list[Any]]:
    try:
        pairs = [[before, after] for before, after in paddings]
    except (TypeError, ValueError):
        pairs = [[None]]
    if not all(isinstance(n, Tensor) or is_count(n, 0) for pair in pairs for n in pair):
        raise ArgumentError(
            f"At {user_site()}: paddings must be a pair (before, after) of whole numbers of at "
            f"least 0 for each axis, got {paddings!r}."
        )
    return [[n if isinstance(n, Tensor) else int(n) for n in pair] for pair in pairs]


def pad(
    tensor: TensorLike,
    paddings: MarginsLike | Sequence[IntsLike] | Tensor,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: TensorLike = 0,
) -> Tensor:
    """Put a border around a tensor.

    Args:
        tensor: The tensor to pad.
        paddings: For each axis, how many elements to add, as ``(before, after)``.
        mode: ``"CONSTANT"``, ``"REFLECT"``, ``"SYMMETRIC"`` or ``"CIRCULAR"``, in upper or lower
            case. Padded by 2 in front, ``1 2 3`` becomes ``0 0 1 2 3``, ``3 2 1 2 3``,
            ``2 1 1 2 3`` and ``2 3 1 2 3``. A border cannot be wider than what it copies.
        name: The result's name.
        constant_values: The scalar that fills a ``"CONSTANT"`` border.
    """
    x, pairs = convert_to_tensor(tensor), _as_pairs(paddings)
    mode = checks.among("padding mode", str(mode).upper(), _MODES)
    margins = as_margins(pairs) if mode == "CONSTANT" else None
    if margins is not None and isinstance(constant_values, (int, float)) and constant_values == 0:
        return pad_p(x, paddings=margins, name=name)
    value = ensure_shape(convert_to_tensor(constant_values, x.dtype), ())
    if margins is None:
        return named(_joined_to_borders(x, pairs, mode, value), name)
    inside = pad_p(ones_like(x, dtypes.BOOL), paddings=margins)
    return where(inside, pad_p(x, paddings=margins), value, name)
