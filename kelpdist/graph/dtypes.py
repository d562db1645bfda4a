"""The number types of tensors, and how Python values get one."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kelpdist import checks
from kelpdist.errors import DTypeError
from kelpdist.graph.sites import user_site

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
# A number type as users give it, such as "float32", np.float32 or float.
DTypeLike: TypeAlias = str | type | DType

BOOL: DType = np.dtype("bool")
BYTE: DType = np.dtype("uint8")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SUPPORTED = (FLOAT32, FLOAT64, INT64, INT32, *map(np.dtype, ("int16", "int8", "uint8")), BOOL)

# Sets of numpy kind codes, for saying what an op accepts.
FLOATS, INTEGERS, NUMBERS, BOOLS, ANYTHING = "f", "iu", "fiu", "b", "fiub"
KIND_NAMES = {
    FLOATS: "floats",
    INTEGERS: "integers",
    NUMBERS: "numbers",
    BOOLS: "booleans",
    ANYTHING: "numbers or booleans",
}


def as_dtype(spec: Any) -> DType:
    try:
        # TensorFlow 1 programs write "float" and mean 32 bits.
        dtype = FLOAT32 if spec is float or str(spec) == "float" else np.dtype(spec)
    except TypeError:
        dtype = None
    if spec is None or dtype is None or dtype not in SUPPORTED:
        names = ", ".join(map(str, SUPPORTED))
        raise DTypeError(
            f"At {user_site()}: {spec!r} is not a number type of kelpdist. Use one of: {names}."
        )
    return dtype


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Convert a value, refusing to change any number by more than float rounding.

    Without a ``dtype``, arrays keep theirs and Python numbers become float32 or int32.
    """
    try:
        array = np.asarray(checks.unmasked(value))
    except ValueError as error:
        raise DTypeError(f"The value is not a rectangular array: {error}") from None
    if array.dtype.kind == "O" and all(isinstance(item, (int, float)) for item in array.flat):
        array = array.astype(FLOAT64)
    if array.dtype.kind not in ANYTHING:
        raise DTypeError(f"Expected numbers, got {_sample(value)}.")
    if dtype is None:
        dtype = _natural_dtype(value, array)
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, array):
        changed = array[converted != array].flat[0]
        raise DTypeError(f"{dtype} cannot hold {changed}. Round the values, or use another type.")
    return converted


def as_argument(value: Any, dtype: DTypeLike | None = None) -> Array:
    """``as_array`` for what a user gave to an op, with errors that point to the user's line."""
    wanted = None if dtype is None else as_dtype(dtype)
    try:
        return as_array(value, wanted)
    except DTypeError as error:
        raise DTypeError(f"At {user_site()}: {error}") from None


def _natural_dtype(value: Any, array: Array) -> DType:
    if hasattr(value, "dtype") or array.dtype == BOOL:
        dtype = array.dtype.newbyteorder("=")
        if dtype not in SUPPORTED:
            raise DTypeError(f"Tensors cannot hold {dtype}. Convert the array with astype.")
        return np.dtype(dtype.name)
    if array.dtype.kind == "f":
        return FLOAT32
    return INT32 if np.array_equal(array.astype(INT32), array) else INT64


def _sample(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."
