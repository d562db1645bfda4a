import numpy as np
from numpy import inf, nan

import kelpdist as kd
from tests.support.op_table import Row, batch, given, whole

FLAGS = batch(3, dtype="bool")
TYPES = ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


def comparisons(x, y):
    ops = kd.equal, kd.not_equal, kd.less, kd.less_equal, kd.greater, kd.greater_equal
    return [op(x, y) for op in ops]


def compared(x, y):
    return [x == y, x != y, x < y, x <= y, x > y, x >= y]


ROWS = [
    Row(
        "comparisons",
        comparisons,
        compared,
        given([nan, nan, inf, -inf, 0.0, 1, 2]),
        given([nan, 1, inf, inf, -0.0, 2, 1]),
    ),
    Row(
        "integer comparisons",
        comparisons,
        compared,
        batch(3, dtype="int8"),
        whole(3, dtype="int8"),
    ),
    Row(
        "booleans",
        lambda a, b: [kd.logical_and(a, b), kd.logical_or(a, b), kd.logical_not(a), kd.equal(a, b)],
        lambda a, b: [a & b, a | b, ~a, a == b],
        FLAGS,
        whole(3, dtype="bool"),
    ),
    Row(
        "is_nan and is_finite",
        lambda x: [kd.is_nan(x), kd.is_finite(x)],
        lambda x: [np.isnan(x), np.isfinite(x)],
        given([nan, inf, -inf, 0, 3e38]),
    ),
    Row("where", kd.where, np.where, FLAGS, batch(1), whole(3)),
    Row("where by a fed flag", kd.where, np.where, whole(dtype="bool"), batch(3), whole(3)),
    Row(
        "where hides NaN",
        lambda x: kd.where(kd.is_nan(x), 0, x),
        lambda x: np.where(np.isnan(x), 0, x),
        given([nan, 1, inf, nan]),
        derivatives=0,
    ),
    *(
        Row(
            f"cast from {source or 'float'}",
            lambda x: [kd.cast(x, dtype) for dtype in TYPES],
            lambda x: [x.astype(dtype) for dtype in TYPES],
            batch(3, within=(0, 5), dtype=source),
            derivatives=0,
        )
        for source in (None, "int64", "uint8", "bool")
    ),
    Row("cast drops the fraction", lambda x: kd.cast(x, "int32"), np.int32, batch(3)),
    Row("cast to float64", lambda x: kd.cast(x, "float64"), np.float64, batch(3, within=(1, 2))),
    Row(
        "cast keeps the digits of Python floats",
        lambda: [kd.cast(0.1, "float64"), kd.cast([0.1, 1e300], "float64")],
        lambda: [np.float64(0.1), np.float64([0.1, 1e300])],
    ),
]
