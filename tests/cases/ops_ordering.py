"""Ops that work along a whole axis."""

import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, given

TIES = given([[1, 0, 1, -0.0, 1], [2, 2, 2, 2, 2], [np.inf, -np.inf, 0, np.inf, -1]])


def sums_from_the_end(x):
    return np.cumsum(x[:, ::-1], 1)[:, ::-1]


def largest(x, k):
    order = np.argsort(-x, kind="stable")[..., :k]
    return [np.take_along_axis(x, order, -1), order.astype("int32")]


ROWS = [
    Row(
        "cumsum",
        lambda x: [kd.cumsum(x, -1), kd.cumsum(x, 1, exclusive=True, reverse=True)],
        lambda x: [np.cumsum(x, -1), sums_from_the_end(x) - x],
        batch(3, 2),
    ),
    Row(
        "cumsum of integers",
        lambda x: kd.cumsum(x, 1, reverse=True),
        lambda x: sums_from_the_end(x).astype("int32"),
        batch(4, dtype="int32"),
    ),
    Row("cumsum over the batch", kd.cumsum, lambda x: np.cumsum(x, 0), batch(2), splits=False),
    Row("top_k", lambda x: kd.top_k(x, 3), lambda x: largest(x, 3), batch(11)),
    Row("top_k of ties", lambda x: kd.top_k(x, 4), lambda x: largest(x, 4), TIES, derivatives=0),
    Row(
        "sort",
        lambda x: [kd.sort(x, 1), kd.sort(x, direction="DESCENDING")],
        lambda x: [np.sort(x, 1), -np.sort(-x)],
        batch(5, 2),
    ),
    Row(
        "argsort",
        kd.argsort,
        lambda x: np.argsort(x, kind="stable").astype("int32"),
        TIES,
        derivatives=0,
    ),
    Row("sort the batch", kd.sort, np.sort, batch(), splits=False),
    Row(
        "roll",
        lambda x: [kd.roll(x, 4, 1), kd.roll(x, [-1, 2], [1, -1])],
        lambda x: [np.roll(x, 4, 1), np.roll(x, [-1, 2], [1, -1])],
        batch(3, 2),
    ),
    Row(
        "roll by a value",
        lambda x: kd.roll(x, kd.argmax(kd.reduce_sum(x, 0)), 1),
        lambda x: np.roll(x, x.sum(0).argmax(), 1),
        batch(4),
    ),
    Row(
        "triangles",
        lambda x: [kd.tril(x), kd.triu(x, 1), kd.tril(x, -1)],
        lambda x: [np.tril(x), np.triu(x, 1), np.tril(x, -1)],
        batch(2, 3),
    ),
]
