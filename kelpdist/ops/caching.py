"""What a key-value cache is made of: variables that are no weights, and appending to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kelpdist.errors import OutOfRangeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.placement import by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import broadcasting, static
from kelpdist.ops.logic import cast, where
from kelpdist.ops.reductions import reduce_sum
from kelpdist.ops.reshaping import expand_dims
from kelpdist.ops.rows import put_rows_p
from kelpdist.ops.sources import constant
from kelpdist.ops.variables import Recipe, Variable, assign


class CacheVariable(Variable):
    """It starts as zeros. No layer, model or ``Saver`` lists it."""

    __slots__ = ()
    _collection = "cache variables"

    def __init__(self, shape: Dims, dtype: DType, name: str) -> None:
        zeros = Recipe(shape, dtype, lambda: np.broadcast_to(np.zeros((), dtype), shape))
        super().__init__(zeros, trainable=False, name=name)


def _checked_positions(positions: Array, max_length: Array) -> Array:
    if (positions >= max_length).any():
        raise OutOfRangeError(
            f"the key-value cache is full: it has room for {max_length} tokens of each sequence, "
            "and this run would add more. Call its reset() to start new sequences, or make it "
            "with a larger max_length."
        )
    return positions


# It has the kernels of `checked_labels`.
checked_positions_p = Primitive(
    "checked_positions",
    shape=lambda positions, max_length: positions.shape,
    compute=_checked_positions,
    sharding=by_labels(lambda node: ([range(node.ndim), ()], range(node.ndim))),
)


def next_positions(lengths: Tensor, is_token: Tensor, max_length: int) -> Tensor:
    """Numbers each row's tokens from that row's length on. Padding gets 0."""
    steps = broadcasting.range(static.shape(is_token)[1])
    is_before = (steps < expand_dims(steps, 1)) & expand_dims(is_token, 1)
    positions = expand_dims(lengths, 1) + reduce_sum(cast(is_before, dtypes.INT64), 2)
    return checked_positions_p(where(is_token, positions, 0), constant(max_length, dtypes.INT64))


def _checked_shape(first: Tensor, mask: Tensor, *others: Tensor, batch_size: int) -> Shape:
    if first.ndim < 2:
        raise ShapeError(f"a key-value cache takes (batch, steps, ...), but got {first.shape}.")
    rows, steps = first.sizes[:2]
    if rows not in (None, batch_size):
        raise ShapeError(
            f"the key-value cache was made with batch_size={batch_size}, but this batch has {rows} "
            "rows. Make a cache for that many, or fill the batch up with masked rows."
        )
    for other in others:
        if not shapes.compatible(other.sizes[:2], (rows, steps)):
            raise ShapeError(
                f"a key-value cache is for self-attention, but the queries have the rows and steps "
                f"{(rows, steps)}, and the keys {other.sizes[:2]}. Leave it out of cross-attention."
            )
    stretched = tuple(None if size == 1 else size for size in mask.sizes)
    if mask.ndim and not shapes.compatible(stretched, (rows, steps)):
        raise ShapeError(
            f"with a key-value cache, a mask covers only the new tokens, so its shape is "
            f"{(rows, steps)} and not {mask.shape}."
        )
    return first.sizes


def _passing_on_the_first(name: str, shape: Callable[..., Shape | None]) -> Primitive:
    return Primitive(
        name,
        shape,
        gradient=lambda g, node, position: None if position else g,
        lower=lambda node: node.inputs[0],
    )


# Its operands are the new tokens, their mask, and whatever else must have their rows and steps.
fits_cache_p = _passing_on_the_first("fits_cache", _checked_shape)
with_assignments_p = _passing_on_the_first("with_assignments", lambda x, *assignments: x.shape)


def assign_rows(table: Variable, ids: Tensor, rows: Tensor) -> Tensor:
    """Writes only these rows, in place. The ids are distinct and in range, or ``NO_ROW``."""
    return assign(table, put_rows_p(rows, ids, shape=table.dims))


def with_assignments(x: Tensor, assignments: Sequence[Tensor]) -> Tensor:
    """The same value. A run that computes it also makes the assignments."""
    return with_assignments_p(x, *assignments)
