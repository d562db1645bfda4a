"""Checks and converts what the user feeds."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
import xxhash

from kelpdist.comm.communicator import Communicator
from kelpdist.data.batches import LazyArray
from kelpdist.errors import DTypeError, FeedError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.row_assignment import assign_rows
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.sources import batch_axis_of


@dataclass(frozen=True)
class OwnRows:
    """This rank's share of a batch: all that was loaded of a loader's, or of ``kd.local`` rows."""

    batch: LazyArray | None
    rows: Array
    shape: Dims
    part: range  # Which rows these are.
    seconds_for_all: float = 0.0  # How long all rows would have taken to load.


class LocalRows:
    """What ``kd.local`` returns."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.shape, self.ndim, self.dtype = rows, rows.shape, rows.ndim, rows.dtype

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise FeedError(
            "kd.local rows can only be fed. Compute on the array before wrapping it; for fit, "
            "pass a list or generator of (kd.local(x), kd.local(y)) batches."
        )


Value: TypeAlias = Array | OwnRows


def convert_all(
    slots: Sequence[tuple[Any, Tensor, bool]], feed_dict: Mapping[Any, Any], comm: Communicator
) -> list[Value]:
    values: list[Value] = []
    for key, target, static in slots:
        value = feed_dict[key]
        if type(value) is not np.ndarray or value.dtype is not target.dtype:
            value = convert(target, value, comm, static)
        values.append(value)
    return values


def convert(target: Tensor, value: Any, comm: Communicator, static: bool = False) -> Value:
    """``value`` as an array that ``target`` can take. A float target casts as it copies."""
    if isinstance(value, LazyArray):
        start = time.monotonic()
        loaded = _load(target, value, comm, static)
        comm.meter.add("data", start, time.monotonic())
        return loaded
    if isinstance(value, OwnRows):
        return value
    if isinstance(value, LocalRows):  # There is one rank, so they are the whole batch.
        value = value.rows
    if type(value) is np.ndarray and not static and _casts_safely(target, value):
        return value
    if isinstance(value, Tensor):
        raise FeedError(
            f"Cannot feed the tensor {value.label} to {target.label}. A feed is an array or a "
            "number: fetch the tensor first, or build on it in place of the placeholder."
        )
    if _is_one_batch_a_worker(target, value):
        raise FeedError(
            f"Cannot feed a list of {len(value)} value{'s' * (len(value) != 1)}, one for each "
            f"worker, to {target.label}, which expects {target.shape}. Pass the whole batch as "
            "one array, such as np.concatenate(batches): the session shares out its rows."
        )
    return as_array(target, value)


def _load(target: Tensor, batch: LazyArray, comm: Communicator, static: bool) -> Value:
    if static or not _stays_lazy(target, batch, comm):
        return as_array(target, batch)
    part, start = own_part(len(batch), comm), time.monotonic()
    rows = as_array(target, batch.rows(part))
    seconds = (time.monotonic() - start) * len(batch) / len(part) + batch._seconds_in_workers()
    return OwnRows(batch, rows, (len(batch), *rows.shape[1:]), part, seconds)


def load_for(
    group: Communicator, slots: Sequence[tuple[Any, Tensor, bool]], values: list[Value]
) -> None:
    """Load those lazy batches again of which this rank needs other rows in this group."""
    for at, ((_, target, _), x) in enumerate(zip(slots, values, strict=True)):
        if isinstance(x, OwnRows) and x.batch is not None and x.part != own_part(x.shape[0], group):
            values[at] = convert(target, x.batch, group)


def own_part(rows: int, comm: Communicator) -> range:
    return assign_rows(rows, comm.machines)[comm.rank]


def whole(target: Tensor, value: Value) -> Array:
    return as_array(target, value.batch) if isinstance(value, OwnRows) else value


def _stays_lazy(target: Tensor, value: LazyArray, comm: Communicator) -> bool:
    return 1 < comm.job.size <= len(value) and not value.is_loaded and batch_axis_of(target) == 0


def _casts_safely(target: Tensor, value: Array) -> bool:
    return value.dtype == target.dtype or (target.dtype.kind == "f" and value.dtype.kind in "fiub")


def as_array(target: Tensor, value: Any) -> Array:
    try:
        return dtypes.as_array(value, target.dtype)
    except DTypeError as error:
        raise FeedError(
            f"Cannot feed {target.label}, which expects {target.dtype}. {error}"
        ) from None


def _is_one_batch_a_worker(target: Tensor, value: Any) -> bool:
    if not isinstance(value, (list, tuple)) or not value or not target.shape:
        return False
    try:
        return all(shapes.compatible(target.shape, np.shape(part)) for part in value)
    except ValueError:
        return False


def check_shape(target: Tensor, shape: Dims) -> None:
    if shapes.compatible(target.shape, shape):
        return
    expected = target.sizes
    if expected and shapes.compatible(expected[1:], shape):
        fix = "Pass the whole batch; for one example use value[None]."
    elif expected and shape and _same_count(expected[1:], shape[1:]):
        wanted = ", ".join(map(str, [-1, *expected[1:]]))
        fix = f"Reshape it: value.reshape({wanted})."
    elif len(expected) == 1 and len(shape) == 2 and target.dtype.kind in dtypes.INTEGERS:
        fix = "If these are one-hot labels, pass value.argmax(axis=1)."
    else:
        fix = "Change the data or the declared shape, in which None allows any size."
    raise FeedError(f"Cannot feed shape {shape} to {target.label}, which expects {expected}. {fix}")


def _same_count(expected: shapes.Shape, given: Dims) -> bool:
    return shapes.element_count(expected) == shapes.element_count(given)


def digest(values: Sequence[Value]) -> int:
    """A hash of all the data. For a loader's batch, its indices and data set stand in."""
    hasher = xxhash.xxh3_64()
    for value in values:
        hasher.update(repr(value.shape).encode())
        if not isinstance(value, OwnRows):
            hasher.update(value.dtype.char.encode())
            hasher.update(np.ascontiguousarray(value).data)
        elif value.batch is not None:
            hasher.update(value.batch.origin().encode())
            hasher.update(value.batch.indices.data)
    return hasher.intdigest()
