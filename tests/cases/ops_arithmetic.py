import math

import numpy as np
from numpy import inf, nan

import kelpdist as kd
from tests.support.op_table import Row, batch, given, whole

POSITIVE, UNIT = batch(3, within=(0.3, 3)), batch(3, within=(-0.9, 0.9))
SPECIAL = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5]
ALL_PAIRS = given(np.repeat(SPECIAL, len(SPECIAL))), given(np.tile(SPECIAL, len(SPECIAL)))


def erf(x):
    return np.vectorize(math.erf)(x).astype(x.dtype)


UNARY = [
    (kd.negative, np.negative, batch(3)),
    (kd.abs, np.abs, batch(3)),
    (kd.sign, np.sign, batch(3)),
    (kd.square, lambda x: x * x, batch(3)),
    (kd.sqrt, np.sqrt, POSITIVE),
    (kd.rsqrt, lambda x: 1 / np.sqrt(x), POSITIVE),
    (kd.reciprocal, np.reciprocal, POSITIVE),
    (kd.floor, np.floor, batch(3)),
    (kd.ceil, np.ceil, batch(3)),
    (kd.round, np.round, batch(3)),
    (kd.ops.relu, lambda x: np.where(x < 0, 0, x), batch(3)),
    (kd.exp, np.exp, batch(3)),
    (kd.expm1, np.expm1, batch(3)),
    (kd.log, np.log, POSITIVE),
    (kd.log1p, np.log1p, UNIT),
    (kd.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2, batch(3)),
    (kd.ops.softplus, lambda x: np.logaddexp(x, 0), batch(3)),
    (kd.erf, erf, batch(3)),
    (kd.sin, np.sin, batch(3)),
    (kd.cos, np.cos, batch(3)),
    (kd.tan, np.tan, UNIT),
    (kd.asin, np.arcsin, UNIT),
    (kd.acos, np.arccos, UNIT),
    (kd.atan, np.arctan, batch(3)),
    (kd.sinh, np.sinh, batch(3)),
    (kd.cosh, np.cosh, batch(3)),
    (kd.tanh, np.tanh, batch(3)),
    (kd.asinh, np.arcsinh, batch(3)),
    (kd.acosh, np.arccosh, batch(3, within=(1.2, 4))),
    (kd.atanh, np.arctanh, UNIT),
]
BINARY = [
    (kd.add, np.add),
    (kd.subtract, np.subtract),
    (kd.multiply, np.multiply),
    (kd.divide, np.divide),
    (kd.floordiv, np.floor_divide),
    (kd.mod, np.mod),
    (kd.pow, np.power),
    (kd.maximum, np.maximum),
    (kd.minimum, np.minimum),
    (kd.squared_difference, lambda x, y: (x - y) ** 2),
]


def whole_numbers(x, y):
    return [x + y, x - y, x * y, x // y, x % y, -x, abs(x)]


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, high, 0, 1, 3, 7, *([-1, -3, -7] if low else [])], dtype)
    return given(np.repeat(values, len(values)), dtype), given(np.tile(values, len(values)), dtype)


def powers(x):
    return [x**0, x**0.5, x**1, x**2, x**3, x**-1, 2**x]


ROWS = [
    *(Row(op.__name__, op, twin, operand) for op, twin, operand in UNARY),
    *(Row(op.__name__, op, twin, POSITIVE, whole(3, within=(0.3, 3))) for op, twin in BINARY),
    Row(
        "unary ops at NaN, infinity and zero",
        lambda x: [op(x) for op, _, _ in UNARY],
        lambda x: [twin(x) for _, twin, _ in UNARY],
        given(SPECIAL),
        derivatives=0,
    ),
    Row(
        "binary ops at NaN, infinity and zero",
        lambda x, y: [op(x, y) for op, _ in BINARY],
        lambda x, y: [twin(x, y) for _, twin in BINARY],
        *ALL_PAIRS,
        derivatives=0,
    ),
    *(
        Row(f"{dtype} at its limits", whole_numbers, whole_numbers, *extremes(dtype))
        for dtype in ("int64", "int32", "int16", "int8", "uint8")
    ),
    Row(
        "mod of a large float",
        lambda x: [x % 3, x % -7, x % 0.1],
        lambda x: [x % 3, x % -7, x % 0.1],
        given([1e10, -1e10, 2.0**60, 1.0, 6.0]),
        derivatives=0,
    ),
    Row(
        "integer powers",
        kd.pow,
        np.power,
        given([3, -3, 7, 0, 2, -1], "int64"),
        given([39, 39, 22, 0, 62, 2**60 + 1], "int64"),
    ),
    Row(
        "negative integer powers drop the fraction",
        lambda x: [x**-1, x**-2],
        lambda x: [np.int32([1, -1, 0, 0, 0]), np.int32([1, 1, 0, 0, 0])],
        given([1, -1, 2, -3, 0], "int32"),
    ),
    Row("integers divide as floats", lambda x: x / 4, lambda x: x / 4, batch(2, dtype="int32")),
    Row("constant exponents", powers, powers, POSITIVE),
    Row(
        "slopes at the ends of asin and acos",
        lambda x: [*kd.gradients(kd.asin(x), x), *kd.gradients(kd.acos(x), x)],
        lambda x: [np.full_like(x, inf), np.full_like(x, -inf)],
        given([1.0, -1]),
        derivatives=0,
    ),
    Row("square at zero", lambda x: x**2, lambda x: x**2, given([0.0, -1, 2, 0])),
    Row("zero times infinity", lambda x: x * 0, lambda x: x * 0, given(SPECIAL), derivatives=0),
    Row("both broadcast", kd.multiply, np.multiply, batch(1, 3), whole(5, 1)),
    Row("batch on an inner axis", kd.subtract, np.subtract, batch(2), whole(3, 1, 1)),
    Row("scalar operand", kd.multiply, np.multiply, whole(), batch(2)),
    Row("empty operand", kd.add, np.add, batch(0), whole(0)),
    Row("array on the left", lambda x: np.ones(3) - x, lambda x: 1 - x, batch(3)),
    Row(
        "add_n",
        lambda x, y: kd.add_n([x, y, x]),
        lambda x, y: 2 * x + y,
        batch(3),
        batch(3),
    ),
    Row("clip", lambda x: kd.clip_by_value(x, -1, 0.5), lambda x: x.clip(-1, 0.5), batch(3)),
    Row(
        "every row against every other",
        lambda x: x[:, None] * x[None],
        lambda x: np.outer(x, x),
        batch(),
    ),
    Row("atan2", kd.atan2, np.arctan2, batch(4), batch(4)),
    Row(
        "atan2 on the axes",
        kd.atan2,
        np.arctan2,
        given(np.tile([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], (7, 1))),
        given(np.tile([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], (7, 1)).T),
        derivatives=0,
    ),
]
