"""What stands for PyTorch's values in a translated graph: tensors, complex pairs and sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import FLOAT64, INT64, DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class Complex(NamedTuple):
    real: Tensor
    imag: Tensor


def as_dtype(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    name = str(dtype.to_real()).removeprefix("torch.")
    if name not in _NAMES:
        raise UnsupportedError(f"the type {dtype}. Convert with .float() or .long()")
    return np.dtype(name)


_NAMES = {dtype.name for dtype in dtypes.SUPPORTED}


def as_tensor(value: Any, dtype: DType) -> Tensor:
    """A tensor or a Python number in this type. As in PyTorch, integers drop a fraction."""
    if isinstance(value, Tensor):
        return ops.cast(value, dtype)
    with np.errstate(over="ignore"):
        return ops.constant(np.asarray(value).astype(dtype))


def number(size: Any) -> Any:
    """A size of a fake tensor as a Python number, or ``None`` if it may vary."""
    if not isinstance(size, SYMBOLIC):
        return size
    return _python_number(size.node.expr) if not size.node.expr.free_symbols else None


def expression(size: Any) -> Any:
    """A size in a form that can be compared without tying the graph to the answer."""
    return size.node.expr if isinstance(size, SYMBOLIC) else size


def same_sizes(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(expression, first)) == list(map(expression, second))


def _python_number(constant: Any) -> Any:
    if constant.is_Boolean:
        return bool(constant)
    return int(constant) if constant.is_Integer else float(constant)


def _is_float(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, Tensor) and x.dtype.kind == "f")


def _folding(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(*terms: Any) -> Tensor:
        dtype = FLOAT64 if any(map(_is_float, terms)) else INT64
        return functools.reduce(function, [as_tensor(term, dtype) for term in terms])

    return apply


def _on_floats(function: Callable[..., Tensor], result: DType = FLOAT64) -> Callable[..., Tensor]:
    return lambda *terms: ops.cast(function(*(as_tensor(x, FLOAT64) for x in terms)), result)


def _power(base: Any, exponent: Any) -> Tensor:
    is_natural = isinstance(exponent, int) and exponent >= 0
    return _folding(ops.pow)(base, exponent if is_natural else as_tensor(exponent, FLOAT64))


# By the names of the classes in SymPy and in `torch.utils._sympy.functions`.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": _folding(ops.add),
    "Mul": _folding(ops.multiply),
    "Max": _folding(ops.maximum),
    "Min": _folding(ops.minimum),
    "Pow": _power,
    "PowByNatural": _folding(ops.pow),
    "FloatPow": _on_floats(ops.pow),
    "OpaqueUnaryFn_sqrt": _on_floats(ops.sqrt),
    "ToFloat": _on_floats(lambda x: x),
    "TruncToInt": _on_floats(lambda x: x, INT64),
    "RoundToInt": _on_floats(ops.round, INT64),
    "Equality": _folding(ops.equal),
    "Unequality": _folding(ops.not_equal),
    "StrictLessThan": _folding(ops.less),
    "StrictGreaterThan": _folding(ops.greater),
    "LessThan": _folding(ops.less_equal),
    "GreaterThan": _folding(ops.greater_equal),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _folding(ops.floordiv)),
    **dict.fromkeys(("Mod", "PythonMod"), _folding(ops.mod)),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), _on_floats(ops.divide)),
    **dict.fromkeys(("floor", "FloorToInt"), _on_floats(ops.floor, INT64)),
    **dict.fromkeys(("ceiling", "CeilToInt"), _on_floats(ops.ceil, INT64)),
}


class Symbols:
    """Turns PyTorch's symbolic numbers into scalar tensors that follow from the inputs' shapes."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}

    def bind(self, fake: torch.Tensor, x: Tensor) -> None:
        for axis, size in enumerate(fake.shape):
            if number(size) is None and expression(size) not in self._values:
                self._values[expression(size)] = known.size(x, axis)

    def value(self, size: Any) -> Any:
        """A Python number where there is only one, and else a scalar tensor."""
        return self._evaluate(size.node.expr) if isinstance(size, SYMBOLIC) else size

    def _evaluate(self, term: Any) -> Any:
        if not term.free_symbols:
            return _python_number(term)
        if term not in self._values:
            if (function := _FUNCTIONS.get(type(term).__name__)) is None:
                raise UnsupportedError(f"the size {term}, which does not follow from the inputs'")
            self._values[term] = function(*map(self._evaluate, term.args))
        return self._values[term]
