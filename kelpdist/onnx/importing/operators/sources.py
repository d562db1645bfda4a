"""Values that come from attributes and shapes alone."""

from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import FLOAT32, INT64, Array, DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.masks import diagonal_offsets


@converts("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    forms: list[tuple[Any, DType | None]] = [
        (value, None),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
    ]
    given = [form for form in forms if form[0] is not None]
    if len(given) != 1:
        raise ShapeError(f"a constant has one value, not {len(given)}.")
    return ops.constant(*given[0])


@converts("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    filling = ops.constant(np.zeros((), FLOAT32) if value is None else value)
    return ops.fill(known.entries(shape, "shape"), known.folded(ops.reshape(filling, ())))


# `stash_type` is defined only for 16-bit floats, which are refused.
@converts("Range", settings=(0, 1, 2))
def count_up(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    del stash_type
    start, limit, delta = (known.folded(ops.reshape(x, ())) for x in (start, limit, delta))
    return ops.range(start, limit, delta)


@converts("Shape", settings=(0,))
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.shape(x, out_type=INT64)[start:end]


@converts("Size", settings=(0,))
def size_of(x: Tensor) -> Tensor:
    return ops.size(x, out_type=INT64)


@converts("EyeLike", settings=(0,))
def eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    return ops.cast(ops.equal(diagonal_offsets(x), k), x.dtype if dtype is None else dtype)


@converts("Trilu", moves=True)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    edge = 0 if k is None else ops.reshape(k, ())
    return ops.triu(x, edge) if upper else ops.tril(x, edge)
