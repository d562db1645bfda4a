"""A table's initial values, drawn block by block so that a rank holds only the rows it keeps."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims
from kelpdist.nn.initializers import (
    Constant,
    RandomNormal,
    RandomUniform,
    TruncatedNormal,
    VarianceScaling,
)
from kelpdist.ops.partitioned import RowRecipe

# Truncated normal values depend on it, so it must stay as it is.
_ELEMENTS_A_BLOCK = 2**15


def row_recipe(initializer: Any, shape: Dims, dtype: DType) -> RowRecipe:
    is_plain = type(initializer) in (RandomUniform, RandomNormal, TruncatedNormal)
    if not (is_plain or isinstance(initializer, (Constant, VarianceScaling))):
        raise ArgumentError(
            f"A partitioned table is made a few rows at a time, which {initializer!r} cannot do. "
            "Use a uniform, normal or constant initializer, or call set_weights."
        )
    if not shape:
        raise ArgumentError("A scalar has no rows, so it cannot be partitioned.")
    initializer._check_shape(shape)

    def make_rows(seed: int, rows: range) -> Array:
        kept = np.empty((len(rows), *shape[1:]), dtype)
        start = done = 0
        for block in _blocks(initializer, np.random.default_rng(seed), shape):
            mine = block[(rows.start - start) % rows.step :: rows.step]
            kept[done : done + len(mine)] = mine
            start, done = start + len(block), done + len(mine)
        return kept

    return RowRecipe(shape, dtype, initializer._next_seed(), make_rows)


def _blocks(initializer: Any, generator: np.random.Generator, shape: Dims) -> Iterator[Array]:
    length = max(1, _ELEMENTS_A_BLOCK // max(1, math.prod(shape[1:])))
    for start in range(0, shape[0], length):
        block = (min(length, shape[0] - start), *shape[1:])
        if isinstance(initializer, Constant):
            yield np.broadcast_to(initializer.value, shape)[start : start + length]
        elif isinstance(initializer, VarianceScaling):
            yield initializer._draw_part(generator, shape, block)
        else:
            yield initializer.draw(generator, block)
