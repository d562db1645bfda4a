"""Sorting. Equal elements keep their order and NaN counts as the largest, so there is one result.

One primitive finds the positions. The values are gathered, which gives them their gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kelpdist import checks
from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DTypeLike
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.identity import named
from kelpdist.ops.logic import cast
from kelpdist.ops.lookups import gather
from kelpdist.ops.reshaping import transpose
from kelpdist.ops.sources import convert_to_tensor


def _sorted_positions(x: Array, descending: bool, shape: Dims) -> Array:
    if descending:
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, kind="stable")
    return order[..., : shape[-1]]


def _labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    labels = [*range(node.ndim - 1), None]
    return [labels], labels


# Along the last axis, the positions of as many of the first elements as the result has room for.
sorted_positions_p = Primitive(
    "sorted_positions",
    shape=lambda x, shape, **_: shape,
    dtype=lambda *_, **__: dtypes.INT64,
    compute=_sorted_positions,
    sharding=by_labels(_labels),
)


def _first_shape(x: Tensor, count: Tensor, descending: bool) -> Shape:
    (k,), length = static.known_result_shape(count), x.sizes[shapes.normalize_axis(-1, x.ndim)]
    if k is not None and length is not None and k > length:
        raise ShapeError(f"cannot take {k} elements from the last axis of {x.shape}.")
    return (*x.sizes[:-1], k)


argsort_p = Primitive(
    "argsort",
    shape=_first_shape,
    dtype=lambda *_, **__: dtypes.INT64,
    lower=lambda node: sorted_positions_p(node.inputs[0], shape=node.dims, **node.attrs),
    static_from=1,
)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def first_sorted(x: Tensor, count: int | Tensor, descending: bool) -> TopK:
    positions = argsort_p(x, static.as_shape_tensor([count]), descending=descending)
    return TopK(gather(x, positions, axis=x.ndim - 1, batch_dims=x.ndim - 1), positions)


def top_k(
    input: TensorLike,
    k: int | Tensor = 1,
    sorted: bool = True,
    index_type: DTypeLike = "int32",
    name: str | None = None,
) -> TopK:
    """The largest elements along the last axis, largest first. Of equal ones, the first wins.

    Args:
        input: The values.
        k: How many to take.
        sorted: TensorFlow's leave to return them in any order. They are sorted either way.
        index_type: The type of the positions.
        name: The name of the values.

    Returns:
        A named tuple of the ``values`` and their ``indices``.
    """
    count = static.as_size("k", k)
    values, positions = first_sorted(convert_to_tensor(input), count, descending=True)
    return TopK(named(values, name), cast(positions, index_type))


def _sorted(values: TensorLike, axis: int, direction: str) -> TopK:
    x = convert_to_tensor(values)
    direction = checks.among("direction", str(direction).upper(), ("ASCENDING", "DESCENDING"))
    axis, swap = shapes.as_axis(axis, x.sizes), list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    found = first_sorted(transpose(x, swap), static.size_of(x, axis), direction == "DESCENDING")
    return TopK(*(transpose(each, swap) for each in found))


def sort(
    values: TensorLike, axis: int = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """Sort along an axis. NaN counts as the largest value.

    Args:
        values: The tensor to sort.
        axis: The axis to sort along.
        direction: ``"ASCENDING"`` or ``"DESCENDING"``.
        name: The result's name.
    """
    return named(_sorted(values, axis, direction).values, name)


def argsort(
    values: TensorLike,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions that would sort a tensor along an axis, as int32.

    Args:
        values: The tensor to sort. NaN counts as the largest value.
        axis: The axis to sort along.
        direction: ``"ASCENDING"`` or ``"DESCENDING"``.
        stable: TensorFlow's request that equal elements keep their order. They do either way.
        name: The result's name.
    """
    return cast(_sorted(values, axis, direction).indices, dtypes.INT32, name)
