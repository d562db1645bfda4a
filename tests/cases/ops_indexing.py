import numpy as np
from numpy import s_

import kelpdist as kd
from tests.support.op_table import Row, batch, whole

LABELS = batch(within=(0, 3), dtype="int32")


def indexed(name, *keys, dtype=None, **options):
    def take(x):
        return [x[key] for key in keys]

    return Row(name, take, take, batch(4, 5, dtype=dtype), **options)


def gathered(name, axis, *inputs, **options):
    build, twin = (lambda x, i: kd.gather(x, i, axis=axis)), (lambda x, i: x.take(i, axis))
    return Row(name, build, twin, *inputs, **options)


def by_tensor(x, at):
    return [x[:, at], x[:, at:], x[..., : at + 1], x[:, -at, 1]]


ROWS = [
    indexed("one position", s_[:, 0], s_[:, -1, 2], s_[..., 3]),
    indexed("slices", s_[:, 1:3], s_[:, ::2, 1::3], s_[:, -9:9], s_[:]),
    indexed("backwards", s_[:, ::-1], s_[..., 3:0:-2], s_[:, ::-1, ::-3]),
    indexed("new axes", s_[None], s_[:, None, 1, ..., None]),
    indexed("empty slices", s_[:, 2:2], s_[..., 1:3:-1]),
    indexed("slices of bytes", s_[:, 1:, ::2], dtype="int8"),
    indexed("lists of positions", s_[:, [3, 0, -1]], s_[..., [1, 1]], s_[:, None, :, [[0], [2]]]),
    indexed("positions as arrays", s_[:, []], s_[:, np.array(1) : np.array(3)], s_[:, np.array(2)]),
    indexed("some rows", s_[1:], s_[2], s_[::2, 1], splits=False),
    indexed("rows backwards", s_[::-1], splits=False),
    Row("fed positions", by_tensor, by_tensor, batch(4, 5), whole(within=(1, 3), dtype="int32")),
    Row("slice", lambda x: kd.slice(x, [0, 1], [-1, 2]), lambda x: x[:, 1:3], batch(4)),
    Row("reverse", lambda x: kd.reverse(x, [1, -1]), lambda x: x[:, ::-1, ::-1], batch(2, 3)),
    gathered("embedding", 0, whole(4, 3), batch(2, within=(0, 3), dtype="int64")),
    gathered("gather along the last axis", -1, whole(2, 4), LABELS),
    gathered("gather of columns", 1, batch(4, 2), whole(5, within=(0, 3), dtype="uint8")),
    gathered("gather of integers", 0, whole(4, dtype="int16"), LABELS),
    gathered("gather of nothing", 1, batch(4), whole(0, dtype="int32")),
    gathered("gather of rows", 0, batch(2), LABELS, splits=False),
    Row(
        "slice to the end by a tensor",
        lambda x: kd.slice(x, [0, 1], kd.constant([-1, 2])),
        lambda x: x[:, 1:3],
        batch(4),
    ),
    Row("pick", kd.ops.pick, lambda x, y: x[np.arange(len(x)), y], batch(4), LABELS),
    Row(
        "one_hot",
        lambda y: [kd.one_hot(y, 3), kd.one_hot(y, 4, 5, -1, axis=0)],
        lambda y: [np.eye(4, 3, dtype="f")[y], np.eye(4, dtype="int32")[y].T * 6 - 1],
        LABELS,
    ),
]
