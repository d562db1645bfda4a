"""Ops that draw from the random state, or read and write variables."""

import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


def noise(op, **options):
    return lambda x: x * op(kd.shape(x), dtype=x.dtype, **options)


def assignments(x):
    total = kd.reduce_sum(x, 0)
    a, b, c = (kd.Variable(np.ones(3, x.dtype)) for _ in range(3))
    return [kd.assign(a, total), kd.assign_add(b, total), kd.assign_sub(c, total), a * 1]


ROWS = [
    Row("random_uniform", noise(kd.random_uniform, minval=-1, maxval=3), None, batch(5)),
    Row("random_normal", noise(kd.random_normal, mean=1, stddev=2), None, batch(2, 3)),
    Row("truncated_normal", noise(kd.truncated_normal, seed=3), None, batch()),
    Row("random_categorical", lambda x: kd.random_categorical(x, 3), None, batch(4)),
    Row("time-major noise", noise(kd.random_uniform), None, batch(2, 3, axis=1)),
    Row(
        "random integers",
        lambda y: y + kd.random_uniform(kd.shape(y), -5, 5, "int32"),
        None,
        batch(3, dtype="int32"),
    ),
    Row("one draw for all", lambda x: x + kd.random_uniform([], dtype=x.dtype), None, batch(2)),
    Row("dropout", lambda x, w: kd.dropout(x, 0.4) @ w, None, batch(5), whole(5, 2)),
    Row(
        "initial values from tensors",
        lambda: kd.Variable([kd.reduce_sum(kd.Variable([1.0, 2.0])), 4.0]),
        lambda: np.float32([3, 4]),
    ),
    Row(
        "assignments",
        assignments,
        lambda x: [x.sum(0), 1 + x.sum(0), 1 - x.sum(0), np.ones(3, x.dtype)],
        batch(3),
        derivatives=0,
    ),
]
