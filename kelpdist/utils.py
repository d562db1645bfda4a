"""Keras's helpers that prepare arrays. They work on numpy's arrays, not on tensors."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks
from kelpdist.errors import ArgumentError, OutOfRangeError, ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array, DTypeLike

__all__ = ["pad_sequences", "to_categorical"]


def to_categorical(
    x: ArrayLike, num_classes: int | None = None, dtype: DTypeLike = "float32"
) -> Array:
    """One-hot rows for class numbers.

    Args:
        x: Whole numbers of shape ``(...)``, or a column of them, ``(..., 1)``.
        num_classes: The length of a row; by default the largest number plus 1.
        dtype: The result's type.

    Returns:
        An array of shape ``(..., num_classes)``.
    """
    labels = dtypes.as_array(x, dtypes.INT64)
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    if num_classes is None:
        num_classes = int(labels.max(initial=0)) + 1
    checks.whole_number("num_classes", num_classes)
    if (outside := labels[(labels < 0) | (labels >= num_classes)]).size:
        raise OutOfRangeError(
            f"The label {outside[0]} is out of range. There are {num_classes} classes, so labels "
            f"run from 0 to {num_classes - 1}."
        )
    return (labels[..., None] == np.arange(num_classes)).astype(dtypes.as_dtype(dtype))


def pad_sequences(
    sequences: Iterable[Sequence[Any] | Array],
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: Literal["pre", "post"] = "pre",
    truncating: Literal["pre", "post"] = "pre",
    value: float = 0.0,
) -> Array:
    """Bring sequences to one length, and stack them.

    Args:
        sequences: Lists or arrays whose steps all have the same shape.
        maxlen: The length; by default that of the longest.
        dtype: The result's type. Fractions need a float type, and are never cut off.
        padding: Whether a short sequence is filled up in front, or behind.
        truncating: Whether a long one loses its first steps, or its last.
        value: What to fill up with.

    Returns:
        An array of shape ``(sequences, maxlen, ...)``.
    """
    checks.among("padding", padding, ("pre", "post"))
    checks.among("truncating", truncating, ("pre", "post"))
    wanted = dtypes.as_dtype(dtype)
    arrays = [dtypes.as_array(each, wanted) for each in sequences]
    if any(each.ndim == 0 for each in arrays):
        raise ArgumentError("pad_sequences takes a list of sequences. Write [sequence] for one.")
    if len(step_shapes := sorted({each.shape[1:] for each in arrays if len(each)})) > 1:
        raise ShapeError(f"The steps of all sequences must have one shape, got {step_shapes}.")
    if maxlen is None:
        maxlen = max(map(len, arrays), default=0)
    shape = len(arrays), checks.whole_number("maxlen", maxlen, minimum=0), *sum(step_shapes, ())
    padded = np.full(shape, dtypes.as_array(value, wanted))
    for row, each in zip(padded, arrays, strict=True):
        if kept := min(len(each), maxlen):
            place = slice(-kept, None) if padding == "pre" else slice(kept)
            row[place] = each[-kept:] if truncating == "pre" else each[:kept]
    return padded
