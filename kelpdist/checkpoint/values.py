"""Nested plain values as JSON, with the arrays among them kept apart."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kelpdist.errors import UnsupportedError
from kelpdist.graph import dtypes
from kelpdist.memory.streaming import Source


class Encoder:
    """What JSON lacks becomes an object with one key, which names its kind."""

    def __init__(self, array_prefix: str) -> None:
        self.arrays: dict[str, Source] = {}
        self._array_prefix = array_prefix

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, list):
            return [self.encode(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(each) for each in value]}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(each)] for key, each in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in dtypes.ANYTHING:
            self.arrays[name := f"{self._array_prefix}:{len(self.arrays)}"] = value
            return {"array": name}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or isinstance(value, (bool, int, str)):
            return value
        raise UnsupportedError(
            f"Cannot save the value {value!r:.60}. Only numbers, strings, None, arrays of numbers, "
            "and lists, tuples and dicts of these can be stored."
        )


class Decoder:
    def __init__(self, arrays: Mapping[str, Source]) -> None:
        self.arrays = arrays

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.decode(each) for each in stored]
        if not isinstance(stored, dict):
            return stored
        ((kind, value),) = stored.items()
        match kind:
            case "tuple":
                return tuple(self.decode(value))
            case "dict":
                return dict(self.decode(value))
            case "array":
                return np.asarray(self.arrays[value])
            case "dtype":
                return dtypes.as_dtype(value)
            case "float":
                return float(value)
        raise ValueError(f"it holds a value of the unknown kind {kind!r}")
