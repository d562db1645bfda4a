"""Rules for elementwise ops, reductions and products."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kelpdist.graph import shapes
from kelpdist.graph.dtypes import BOOL, FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting import functions
from kelpdist.onnx.exporting.builder import Rule, Value

_SAME = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "pow": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "matmul": "MatMul",
    "matrix_determinant": "Det",
    **{name: name.title() for name in ("abs", "sqrt", "floor", "ceil", "round")},
    **{name: name.title() for name in ("exp", "log", "sigmoid", "tanh", "sin", "cos")},
}
_TESTS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "is_nan": "IsNaN",
}


def _as(kind: str, **options: Any) -> Rule:
    return lambda node, x, *others: x.op(kind, *others, **options)


def _of_operands(function: Callable[..., Value]) -> Rule:
    return lambda node, *operands: function(*operands)


def _in_either_precision(name: str) -> Rule:
    exact = functions.IN_FLOAT64[name]
    return lambda node, x: exact(x) if x.dtype == FLOAT64 else x.op(name.title())


def _relu(x: Value) -> Value:
    return x.op("Relu") if x.dtype.kind == "f" else x.op("Max", x.like(0))


def _sign(x: Value) -> Value:
    return (x > 0).where(1, (x < 0).where(-x.like(1), x))


def _signs_differ(x: Value, y: Value) -> Value:
    return ~(x < 0).equals(y < 0)


def _floordiv(x: Value, y: Value) -> Value:
    """ONNX rounds towards zero, and a runtime may trap on dividing by 0 or by -1."""
    x, y = x.widened(), y.widened()
    safe = (y.equals(0) | y.equals(-1)).where(1, y)
    quotient = x / safe
    is_above = ~(quotient * safe).equals(x) & _signs_differ(x, safe)
    return y.equals(0).where(0, y.equals(-1).where(-x, quotient - is_above.cast(x.dtype)))


def _float_mod(x: Value, y: Value) -> Value:
    rest = x.op("Mod", y, fmod=1)
    return (~rest.equals(0) & _signs_differ(x, y)).where(rest + y, rest)


def _integer_pow(x: Value, y: Value) -> Value:
    """By squaring, since a runtime's Pow goes through floats, which round and do not wrap."""
    x, y = x.widened(), y.widened()
    bits = 8 * y.dtype.itemsize - 1 if y.array is None else int(y.array.max(initial=0)).bit_length()
    inverse = abs(x).equals(1).where((y % 2).equals(0).where(1, x), 0)
    result, rest = x.like(1), y
    for _ in range(bits):
        result, x, rest = (rest % 2).equals(1).where(result * x, result), x * x, rest / 2
    return (y < 0).where(inverse, result)


def _where(node: Tensor, condition: Value, x: Value, y: Value) -> Value:
    """This is where the branches for training drop out."""
    if condition.array is not None and condition.array.ndim == 0:
        taken = 1 if condition.array else 2
        if node.inputs[taken].shape == node.shape:
            return x if taken == 1 else y
    return condition.where(x, y)


def _reduction(kind: str) -> Rule:
    def rule(node: Tensor, x: Value) -> Value:
        axes = node.attrs["axes"]
        if axes is not None and not axes:
            return x
        listed = None
        if axes is not None:
            listed = x.builder.vector(shapes.normalize_axes(axes, node.inputs[0].ndim))
        return x.op(kind, listed, keepdims=int(node.attrs["keepdims"]))

    return rule


def _position(kind: str) -> Rule:
    return lambda node, x: x.op(kind, axis=node.attrs["axis"], keepdims=0, dtype=INT64)


def _cumsum(node: Tensor, x: Value) -> Value:
    options = {key: int(node.attrs[key]) for key in ("exclusive", "reverse")}
    return x.op("CumSum", x.builder.constant(node.attrs["axis"], INT64), **options)


def _argsort(node: Tensor, x: Value, count: Value) -> Value:
    x, largest = x.widened(), int(node.attrs["descending"])
    return x.builder.node("TopK", [x, count.cast(INT64)], [x.dtype, INT64], largest=largest)[1]


def _softmax(node: Tensor, probabilities: Value, logits: Value) -> Value:
    axes = np.ravel(node.attrs["axis"]).tolist()
    is_plain = len(axes) == 1 and axes[0] is not None
    return logits.op("Softmax", axis=axes[0]) if is_plain else probabilities


_COMPOSED: dict[str, Callable[..., Value]] = {
    "not_equal": lambda x, y: ~x.equals(y),
    "is_finite": lambda x: abs(x) < np.inf,
    "square": lambda x: x * x,
    "add_n": lambda *terms: functools.reduce(operator.add, terms),
    "relu": _relu,
    "sign": _sign,
    "floordiv": _floordiv,
    "float_mod": _float_mod,
    "integer_pow": _integer_pow,
    "expm1": functions.expm1,
    "log1p": functions.log1p,
}

RULES: dict[str, Rule] = {
    **{name: _as(kind) for name, kind in _SAME.items()},
    **{name: _as(kind, dtype=BOOL) for name, kind in _TESTS.items()},
    **{name: _of_operands(function) for name, function in _COMPOSED.items()},
    **{name: _in_either_precision(name) for name in functions.IN_FLOAT64},
    **{f"reduce_{n}": _reduction(f"Reduce{n.title()}") for n in ("sum", "prod", "max", "min")},
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "argsort": _argsort,
    "cumsum": _cumsum,
    "cast": lambda node, x: x.cast(node.dtype),
    "where": _where,
    "softmax": _softmax,
}
