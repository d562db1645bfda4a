"""Where values enter a graph: constants and placeholders."""

from collections.abc import Iterable
from typing import Any

from kelpdist.errors import DTypeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import DType
from kelpdist.graph.primitive import Primitive, constant_p
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import OPERATORS, Tensor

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


def constant(value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A fixed value. If the ranks of a job hold different ones, all use rank 0's."""
    return constant_p(value=dtypes.as_argument(value, dtype).copy(), name=name)


def placeholder(
    dtype: Any,
    shape: Iterable[int | None] | None = None,
    name: str | None = None,
    *,
    batch_axis: int | None = None,
) -> Tensor:
    """A value that each run is fed.

    A leading ``None`` in ``shape`` marks the batch axis, whose rows the ranks share out. Use
    ``batch_axis`` for another axis, or for one of fixed size. All other feeds stay whole.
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
    input: Any, shape: Iterable[int | None] | None, name: str | None = None
) -> Tensor:
    """A placeholder that takes the value of ``input`` when it is not fed."""
    sizes = None if shape is None else shapes.as_shape(shape)
    return default_p(convert_to_tensor(input), shape=sizes, name=name)


def batch_axis_of(tensor: Tensor) -> int | None:
    """The axis along which a feed for this tensor is shared out, if any."""
    if tensor.primitive is placeholder_p and tensor.attrs["batch_axis"] is not None:
        return int(tensor.attrs["batch_axis"])
    return 0 if tensor.shape and tensor.shape[0] is None else None


def convert_to_tensor(value: Any, dtype: Any = None) -> Tensor:
    """A tensor as it is, a list that holds tensors stacked, and anything else as a constant."""
    if holds_tensor(value):
        value = value if isinstance(value, Tensor) else OPERATORS["stack"](value)
        if dtype is not None and value.dtype != dtypes.as_dtype(dtype):
            raise DTypeError(
                f"At {user_site()}: expected {dtypes.as_dtype(dtype)}, but {value.label} is "
                f"{value.dtype}. Convert it with kd.cast."
            )
        return value
    return constant(value, dtype)


def convert_together(*values: Any) -> list[Tensor]:
    """Convert operands that must share a type. Numbers and arrays adopt that of the tensors."""
    converted = [convert_to_tensor(value) if holds_tensor(value) else None for value in values]
    for each in converted:
        if each is not None and each.dtype.kind not in dtypes.ANYTHING:
            raise DTypeError(
                f"At {user_site()}: {each.label} is an op, which has no value to compute with."
            )
    dtype = next((each.dtype for each in converted if each is not None), None)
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
        wanted = {dtypes.FLOATS: "floats", dtypes.INTEGERS: "integers", dtypes.BOOLS: "booleans"}
        raise DTypeError(
            f"expected {wanted.get(accepts, 'numbers')}, but '{first.name}' is {first.dtype}. "
            "Convert it with kd.cast."
        )
    return first.dtype
