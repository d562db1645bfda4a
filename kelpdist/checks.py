"""Checks of the plain arguments that users pass, worded the same way everywhere."""

import difflib
import math
import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from kelpdist.errors import ArgumentError, DTypeError

T = TypeVar("T")
_PLAIN = {bool, int, float, str, np.ndarray}


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    return int(value)


def non_negative(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ArgumentError(f"{name} must be a finite number of at least 0, got {value!r}.")
    return float(value)


def positive(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ArgumentError(f"{name} must be a finite number above 0, got {value!r}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise ArgumentError(f"{name} must be at least 0 and below 1, got {value!r}.")
    return float(value)


def one_of(kind: str, name: object, choices: Mapping[str, T]) -> T:
    """Look a name up, suggesting the nearest one if it is unknown."""
    if isinstance(name, str) and name in choices:
        return choices[name]
    raise ArgumentError(
        f"Unknown {kind} {name!r}.{suggestion(str(name), choices)} "
        f"The choices are: {', '.join(choices)}."
    )


def among(kind: str, name: object, choices: Iterable[str]) -> str:
    return one_of(kind, name, {choice: choice for choice in choices})


def broadcasts(name: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ArgumentError(f"{name} has the shape {shape}, which does not broadcast to {target}.")


def unmasked(value: Any) -> Any:
    """``np.asarray`` would drop a mask, and let the filler behind it pass for data."""
    masked = sys.modules.get("numpy.ma")
    if masked is None or type(value) is np.ndarray or isinstance(value, np.generic):
        return value
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        if not _PLAIN.issuperset(map(type, items)):
            for item in items:
                unmasked(item)
        return value
    # What a variable of netCDF4 turns into is masked too.
    array = np.asanyarray(value) if hasattr(value, "__array__") else value
    if isinstance(array, masked.MaskedArray) and masked.is_masked(array):
        raise DTypeError("The array has masked entries. Leave those rows out, or use .filled().")
    return array


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""
