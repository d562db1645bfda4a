"""Where values enter a graph: constants and placeholders."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from kelpdist.errors import DTypeError, ShapeError
from kelpdist.graph import dtypes, shapes, symbolic
from kelpdist.graph.dtypes import DType, DTypeLike
from kelpdist.graph.primitive import Primitive, constant_p
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike

placeholder_p = Primitive(
    "placeholder", shape=lambda shape, **_: shape, dtype=lambda dtype, **_: dtype
)


def _declared_shape(x: Tensor, shape: Shape | None, **_: Any) -> Shape | None:
    if not shapes.compatible(x.shape, shape):
        raise ShapeError(f"expected the shape {shape}, got {x.shape}.")
    return shape


default_p = Primitive(
    "placeholder_with_default",
    shape=_declared_shape,
    gradient=lambda g, node, _: g,
    lower=lambda node: node.inputs[0],
)


def constant(
    value: ArrayLike | Sequence[Any], dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A fixed value. If the ranks of a job hold different ones, all use rank 0's.

    Args:
        value: A number, a nested list or an array. It is copied.
        dtype: The type to convert to; a conversion that would change an integer or drop a fraction
            is an error. By default arrays keep their type, Python floats become float32, and
            Python integers int32, or int64 if they need it.
        name: The result's name.
    """
    convert = _recorded_copy if symbolic.is_symbolic(value) else _copy
    return constant_p(value=convert(value, dtype), name=name)


def _copy(value: Any, dtype: DTypeLike | None) -> dtypes.Array:
    return dtypes.as_argument(value, dtype).copy()


_recorded_copy = symbolic.opaque(_copy)


def placeholder(
    dtype: DTypeLike,
    shape: Iterable[int | None] | None = None,
    name: str | None = None,
    *,
    batch_axis: int | None = None,
) -> Tensor:
    """An input of the graph, whose value comes from the ``feed_dict`` of each run.

    A feed is sharded over the ranks along its batch axis, and replicated if it has none.

    Args:
        dtype: The type that feeds are converted to.
        shape: The sizes, with ``None`` for one that each feed decides. A leading ``None`` marks the
            batch axis. Without a shape, a feed may have any.
        name: The placeholder's name, which can stand for it in a ``feed_dict``.
        batch_axis: The batch axis, if it is not the first or has a fixed size.
    """
    sizes = None if shape is None else shapes.as_shape(shape)
    if batch_axis is not None:
        if sizes is None or not -len(sizes) <= batch_axis < len(sizes):
            raise ShapeError(
                f"At {user_site()}: batch_axis={batch_axis} is not an axis of the shape {sizes}."
            )
        batch_axis %= len(sizes)
    return placeholder_p(
        shape=sizes, dtype=dtypes.as_dtype(dtype), batch_axis=batch_axis, name=name
    )


def placeholder_with_default(
    input: TensorLike, shape: Iterable[int | None] | None, name: str | None = None
) -> Tensor:
    """A placeholder that need not be fed.

    Args:
        input: Its value in a run that does not feed it. This also gives its type.
        shape: As for ``placeholder``.
        name: The placeholder's name.
    """
    sizes = None if shape is None else shapes.as_shape(shape)
    return default_p(convert_to_tensor(input), shape=sizes, name=name)


def batch_axis_of(tensor: Tensor) -> int | None:
    """The axis along which a feed for this tensor is sharded, if any."""
    if tensor.primitive is placeholder_p and tensor.attrs["batch_axis"] is not None:
        return int(tensor.attrs["batch_axis"])
    return 0 if tensor.shape and tensor.shape[0] is None else None


def convert_to_tensor(value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Make a tensor of a value, as every op does with its operands.

    Args:
        value: A tensor is returned as it is, a list that holds tensors is stacked, and anything
            else becomes a ``constant``.
        dtype: The result's type. A tensor of another type is an error: use ``cast`` for that.
    """
    if holds_tensor(value):
        value = value if isinstance(value, Tensor) else OPERATORS["stack"](value)
        if dtype is not None and value.dtype != dtypes.as_dtype(dtype):
            raise DTypeError(
                f"At {user_site()}: expected {dtypes.as_dtype(dtype)}, but {value.label} is "
                f"{value.dtype}. Convert it with kd.cast."
            )
        return value
    return constant(value, dtype)


def convert_together(*values: TensorLike) -> list[Tensor]:
    """Convert operands that must share a type. Numbers and arrays adopt that of the tensors."""
    converted = [convert_to_tensor(value) if holds_tensor(value) else None for value in values]
    for each in converted:
        if each is not None and each.dtype.kind not in dtypes.ANYTHING:
            raise DTypeError(
                f"At {user_site()}: {each.label} is an op, which has no value to compute with."
            )
    tensors = [each for each in converted if each is not None]
    dtype = next((each.dtype for each in sorted(tensors, key=lambda x: x._adopts_dtype)), None)
    converted = [
        OPERATORS["cast"](x, dtype) if x is not None and x._adopts_dtype and x.dtype != dtype else x
        for x in converted
    ]
    if dtype is None:
        dtype = _widest([dtypes.as_argument(value).dtype for value in values])
    return [
        constant(value, dtype) if tensor is None else tensor
        for value, tensor in zip(values, converted, strict=True)
    ]


def _widest(candidates: list[DType]) -> DType:
    return max(candidates, key=lambda dtype: ("buif".index(dtype.kind), dtype.itemsize))


def holds_tensor(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(holds_tensor, value))
    return isinstance(value, Tensor)


def common_dtype(inputs: Iterable[Tensor], accepts: str = dtypes.ANYTHING) -> DType:
    """The one type of the operands, which must be of a kind in ``accepts``."""
    first, *others = inputs
    for other in others:
        if other.dtype != first.dtype:
            raise DTypeError(
                f"the operands must have one type, but '{first.name}' is {first.dtype} and "
                f"'{other.name}' is {other.dtype}. Convert one with kd.cast."
            )
    if first.dtype.kind not in accepts:
        raise DTypeError(
            f"expected {dtypes.KIND_NAMES[accepts]}, but '{first.name}' is {first.dtype}. "
            "Convert it with kd.cast."
        )
    return first.dtype
