"""Arithmetic on shapes, in which ``None`` is a size that only the feeds will tell."""

import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

from kelpdist.errors import ShapeError
from kelpdist.graph.sites import user_site

Shape: TypeAlias = tuple[int | None, ...]
Dims: TypeAlias = tuple[int, ...]
# One axis, several, or None for all. A negative axis counts from the end.
Axes: TypeAlias = int | Sequence[int] | None


class UnknownRank(ShapeError):
    """Not even the number of axes is known. In a shape rule, this leaves the result open too."""


class ShapeList(tuple[int | None, ...]):
    """A tensor's ``shape``, with the most used parts of TensorFlow's."""

    def as_list(self) -> list[int | None]:
        return list(self)

    @property
    def ndims(self) -> int:
        return len(self)


class Dimension(int):
    """A size that also has TensorFlow 1's ``value``."""

    @property
    def value(self) -> int:
        return int(self)


class TensorShape(ShapeList):
    """A shape as TensorFlow 1's ``get_shape()`` returns it."""

    def __getitem__(self, key: Any) -> Any:
        found: Any = super().__getitem__(key)
        if isinstance(key, slice):
            return TensorShape(found)
        return None if found is None else Dimension(found)

    def num_elements(self) -> int | None:
        return element_count(self)


def as_shape(sizes: Iterable[int | None] | int) -> Shape:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for size in listed:
        if size is not None and (not isinstance(size, numbers.Integral) or size < 0):
            raise ShapeError(
                f"At {user_site()}: {sizes!r} is not a shape. Each size is a whole number of at "
                "least 0, or None for one that the feeds decide."
            )
    return tuple(None if size is None else int(size) for size in listed)


def element_count(shape: Iterable[int | None]) -> int | None:
    count = 1
    for size in shape:
        if size is None:
            return None
        count *= size
    return count


def compatible(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge(first: Shape, second: Shape) -> Shape:
    """All that two descriptions of one shape tell together."""
    if not compatible(first, second):
        raise ShapeError(f"the shapes {first} and {second} must be the same.")
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def broadcast(*shapes: Shape) -> Shape:
    first, *others = [shape for shape in shapes if shape] or [()]
    if others.count(first) == len(others):
        return first
    rank = max(map(len, shapes))
    result: list[int | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        decided = [size for size in sizes if size not in (1, None)]
        if decided and decided.count(decided[0]) < len(decided):
            raise ShapeError(
                f"the shapes {' and '.join(map(str, shapes))} do not broadcast. "
                "Counted from the right, sizes must be equal or 1."
            )
        result.append(decided.pop() if decided else None if None in sizes else 1)
    return tuple(result)


def as_axis(axis: Any, shape: Shape | None = None) -> int:
    """A user's ``axis`` argument, which must be one of the axes of ``shape`` if that is given."""
    try:
        number = operator.index(axis)
    except TypeError:
        raise ShapeError(f"At {user_site()}: an axis is a whole number, got {axis!r}.") from None
    if shape is not None and not -len(shape) <= number < len(shape):
        raise ShapeError(f"At {user_site()}: there is no axis {number} in the shape {shape}.")
    return number


def as_axes(axis: Axes) -> tuple[int, ...] | None:
    if axis is None:
        return None
    several = isinstance(axis, Iterable) and getattr(axis, "shape", None) != ()
    return tuple(map(as_axis, cast(Iterable[int], axis) if several else [axis]))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} in a tensor of {rank} axes.")
    return axis % rank


def normalize_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """The axes counted from the left, in order. ``None`` means all of them."""
    if axes is None:
        return tuple(range(rank))
    normalized = sorted(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise ShapeError(f"the axes {tuple(axes)} name one axis twice.")
    return tuple(normalized)


def with_size(shape: Dims, axis: int, *sizes: int) -> Dims:
    """``shape`` with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
