"""The arguments of one call of a step, and which of their sizes and numbers a trace leaves open."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from kelpdist.data.batches import LazyArray
from kelpdist.errors import ArgumentError, DTypeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import DType
from kelpdist.torch import nests
from kelpdist.torch.backward import stems_from_parameter
from kelpdist.torch.borrowing import as_array
from kelpdist.torch.tracing import Input

# Images and volumes seldom change their size, and open ones make tracing slow.
_MOST_AXES_OF_A_SEQUENCE = 3


class Openness(NamedTuple):
    """How much of a call may change without a new trace."""

    batch: bool
    lengths: bool
    floats: bool  # Python floats then reach the function as tensors.

    def leaves(self, tensors: Sequence[Any], floats: Sequence[float | None]) -> Iterator[Any]:
        remaining = iter(tensors)
        return (next(remaining) if value is None else value for value in floats)


class Call:
    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], float_type: torch.dtype
    ) -> None:
        self._float_type = float_type
        self._leaves: list[Any] = []
        self.structure = nests.flatten_arguments((args, kwargs), self._leaves)
        arrays = [x for x in self._leaves if not isinstance(x, float)]
        self.sizes = [size for x in arrays for size in x.shape]
        forms = [None if isinstance(x, float) else _form(x) for x in self._leaves]
        self.key: Hashable = self.structure, *forms  # A program serves calls with one key.
        self._has_floats = len(arrays) < len(self._leaves)

    def refuse_parameters(self) -> None:
        for x in self._leaves:
            if isinstance(x, torch.Tensor) and x.requires_grad and stems_from_parameter(x):
                raise ArgumentError(
                    "An argument is a parameter, or was computed from one, but no gradient can "
                    "leave the step. Compute it within the loss function, or detach it."
                )

    def openings(self) -> list[Openness]:
        """From the most general to the least."""
        has_lengths = any(1 < np.ndim(x) <= _MOST_AXES_OF_A_SEQUENCE for x in self._leaves)
        sizes = [(True, has_lengths), (True, False), (False, False)]
        return [Openness(*each, floats) for each in sizes for floats in (self._has_floats, False)]

    def floats(self, openness: Openness) -> list[float | None]:
        """Each leaf that is frozen in the trace, and ``None`` for each that is an input."""
        return [x if isinstance(x, float) and not openness.floats else None for x in self._leaves]

    def inputs(self, openness: Openness) -> list[Input]:
        inputs = []
        for x in self._fed(openness):
            dtype, ndim, requires_grad = _form(x)
            if array_type(dtype) is None:
                raise DTypeError(f"A step cannot take a tensor of {dtype}. Convert it to float32.")
            has_lengths = openness.lengths and ndim <= _MOST_AXES_OF_A_SEQUENCE
            axes = range(ndim if has_lengths else min(ndim, openness.batch))
            inputs.append(Input(tuple(x.shape), dtype, tuple(axes), requires_grad))
        return inputs

    def values(self, openness: Openness) -> list[Any]:
        """What to feed. A lazy batch stays so."""
        return [_fed_value(x) for x in self._fed(openness)]

    def whole(self, openness: Openness) -> list[torch.Tensor]:
        loaded = (
            x.rows(range(len(x))) if isinstance(x, LazyArray) and not x.is_loaded else x
            for x in self._fed(openness)
        )
        return [x if isinstance(x, torch.Tensor) else torch.tensor(np.array(x)) for x in loaded]

    def _fed(self, openness: Openness) -> list[Any]:
        if not self._has_floats:
            return self._leaves
        kept = [x for x in self._leaves if openness.floats or not isinstance(x, float)]
        return [
            torch.tensor(x, dtype=self._float_type) if isinstance(x, float) else x for x in kept
        ]


def _form(value: Any) -> tuple[torch.dtype, int, bool]:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.ndim, value.requires_grad
    return _tensor_type(value.dtype), value.ndim, False


def _fed_value(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return as_array(value.resolve_conj() if value.is_complex() else value)
    return np.stack([value.real, value.imag], -1) if value.dtype.kind == "c" else value


@functools.cache
def _tensor_type(dtype: DType) -> torch.dtype:
    try:
        return torch.from_numpy(np.empty(0, dtype.newbyteorder("="))).dtype
    except TypeError:
        raise DTypeError(f"A step cannot take an array of {dtype}, only one of numbers.") from None


@functools.cache
def array_type(dtype: torch.dtype) -> DType | None:
    """That of a complex number's parts; ``None`` if kelpdist has no such type."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    return next((each for each in dtypes.SUPPORTED if each.name == name), None)
