"""Masks that tell the steps of a sequence from its padding."""

from __future__ import annotations

from kelpdist import checks
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import broadcasting
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.logic import cast
from kelpdist.ops.reshaping import expand_dims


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
