"""Masks by position: the real steps of padded sequences, and the triangles of matrices."""

from __future__ import annotations

from kelpdist import checks
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import broadcasting, static
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.logic import cast, where
from kelpdist.ops.reshaping import expand_dims
from kelpdist.ops.sources import convert_to_tensor


def sequence_mask(
    lengths: TensorLike,
    maxlen: int | Tensor | None = None,
    dtype: DTypeLike = "bool",
    name: str | None = None,
) -> Tensor:
    """A mask of the real steps of padded sequences: ``mask[..., t] = t < lengths[...]``.

    Args:
        lengths: Integers, usually of shape (batch,).
        maxlen: The padded length, such as ``kd.shape(x)[1]``, which is the size of the new last
            axis. It must be given.
        dtype: The result's type.
        name: The result's name.
    """
    if maxlen is None:
        # The longest length would decide a shape, and so cost a new plan for every batch.
        raise ArgumentError(
            f"At {user_site()}: sequence_mask needs maxlen, the padded length. For a batch x of "
            "sequences, that is kd.shape(x)[1]."
        )
    if not isinstance(maxlen, Tensor):
        checks.whole_number("maxlen", maxlen, minimum=0)
    steps = broadcasting.range(maxlen, dtype=dtypes.INT64)
    return cast(steps < expand_dims(as_positions(lengths, "lengths"), -1), dtype, name)


def diagonal_offsets(x: Tensor) -> Tensor:
    """For each place in the last two axes, how far above the main diagonal it is."""
    if x.shape is not None and x.ndim < 2:
        raise ShapeError(f"At {user_site()}: expected matrices, got the shape {x.shape}.")
    sizes = static.size_of(x, -2), static.size_of(x, -1)
    rows, columns = (broadcasting.range(size, dtype=dtypes.INT64) for size in sizes)
    return columns - rows[:, None]


def tril(m: TensorLike, k: int | Tensor = 0, name: str | None = None) -> Tensor:
    """The lower triangle of each matrix, with zeros above it.

    Args:
        m: Matrices of shape (..., rows, columns).
        k: The highest diagonal to keep. The main one is 0, and those above it are positive.
        name: The result's name.
    """
    x = convert_to_tensor(m)
    return where(diagonal_offsets(x) <= static.as_int64(k), x, 0, name or "tril")


def triu(m: TensorLike, k: int | Tensor = 0, name: str | None = None) -> Tensor:
    """The upper triangle of each matrix, with zeros below it.

    Args:
        m: Matrices of shape (..., rows, columns).
        k: The lowest diagonal to keep. The main one is 0, and those above it are positive.
        name: The result's name.
    """
    x = convert_to_tensor(m)
    return where(diagonal_offsets(x) >= static.as_int64(k), x, 0, name or "triu")
