"""Look-ups in tables so long that their gradients stay rows, and the sampled softmax."""

import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


def one_step(ids, scales):
    table = kd.Variable(np.ones((40, 2), scales.dtype))
    gradient, *_ = kd.gradients(kd.gather(table, ids) * scales, table)
    return kd.assign_sub(table, gradient)


def after_one_step(ids, scales):
    table = np.ones((40, 2), scales.dtype)
    np.subtract.at(table, ids, scales)
    return table


ROWS = [
    Row(
        "rows of a long table",
        kd.gather,
        lambda table, ids: table[ids],
        whole(20, 2),
        batch(2, dtype="int64", within=(0, 19)),
    ),
    Row(
        "row-wise update",
        one_step,
        after_one_step,
        batch(dtype="int64", within=(0, 5)),
        batch(2),
        derivatives=0,
    ),
    Row(
        "sampled softmax",
        lambda y, x, w, b: kd.losses.sampled_softmax_cross_entropy(y, x, w, b, num_sampled=4),
        None,
        batch(dtype="int64", within=(0, 29)),
        batch(3),
        whole(30, 3),
        whole(30),
    ),
]
