import numpy as np
from numpy import inf, nan

import kelpdist as kd
from kelpdist.ops.standardizing import standardize
from tests.support.op_table import Row, batch, given, whole


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def over(op, *axes, **options):
    return lambda x: [op(x, axis, **options) for axis in axes]


REDUCTIONS = [
    (kd.reduce_sum, np.sum),
    (kd.reduce_mean, np.mean),
    (kd.reduce_prod, np.prod),
    (kd.reduce_max, np.max),
    (kd.reduce_min, np.min),
    (kd.reduce_logsumexp, logsumexp),
]
AXES = None, 0, -1, (0, 2), (2, 1), ()
NEAR_ONE = batch(2, 3, within=(0.6, 1.5))
NOT_FINITE = given([[1, inf, -inf], [nan, 2, -inf], [3, 1, -inf], [0, 5, -inf], [1, 1, -inf]])
TIES = given([[1.0, 4], [4, 4], [0, 2], [4, 0], [0, 0]])


def one_line(name, function, *inputs, **options):
    """A row for an expression that reads the same in both libraries."""
    reduce = {"sum": kd.reduce_sum, "mean": kd.reduce_mean, "max": kd.reduce_max}
    return Row(
        name,
        lambda *xs: function(*xs, **reduce),
        lambda *xs: function(*xs, sum=np.sum, mean=np.mean, max=np.max),
        *inputs,
        **options,
    )


ROWS = [
    *(Row(op.__name__, over(op, *AXES), over(twin, *AXES), NEAR_ONE) for op, twin in REDUCTIONS),
    *(
        Row(
            f"{op.__name__} keeping axes",
            over(op, None, 0, (-1, 0), keepdims=True),
            over(twin, None, 0, (-1, 0), keepdims=True),
            NEAR_ONE,
        )
        for op, twin in REDUCTIONS
    ),
    *(
        Row(
            f"{op.__name__} of NaN and infinity",
            over(op, 0, 1),
            over(twin, 0, 1),
            NOT_FINITE,
            derivatives=0,
        )
        for op, twin in REDUCTIONS
    ),
    Row(
        "long and wide",
        lambda x: [kd.reduce_sum(x, 0), kd.reduce_sum(x, 1), kd.reduce_min(x, 1)],
        lambda x: [x.sum(0), x.sum(1), x.min(1)],
        batch(531),
        derivatives=0,
    ),
    Row(
        "nothing to reduce",
        lambda x: [op(x, 1) for op, _ in REDUCTIONS],
        lambda x: [np.full(len(x), each, x.dtype) for each in (0, nan, 1, -inf, inf, -inf)],
        batch(0),
        derivatives=0,
    ),
    Row("empty sums", over(kd.reduce_sum, 0, None), over(np.sum, 0, None), batch(0)),
    Row("scalar", kd.reduce_sum, np.sum, whole()),
    Row(
        "integers",
        lambda x: [op(x, 0) for op, _ in REDUCTIONS[:5]],
        lambda x: [np.int32(twin(x, 0)) for _, twin in REDUCTIONS[:5]],
        batch(5, within=(-9, 9), dtype="int32"),
    ),
    Row(
        "any and all",
        lambda x: [kd.reduce_any(x, 1), kd.reduce_all(x, 1), kd.reduce_all(x), kd.reduce_any(x, 0)],
        lambda x: [x.any(1), x.all(1), x.all(), x.any(0)],
        batch(2, dtype="bool"),
    ),
    Row(
        "product with zeros",
        over(kd.reduce_prod, 0, 1),
        over(np.prod, 0, 1),
        given([[0, 2, 0], [3, 0.5, 0], [2, 2, 1], [-1, 3, 2]]),
        derivatives=1,
    ),
    Row(
        "tied maxima share the gradient",
        lambda x: kd.gradients(kd.reduce_max(x), x),
        lambda x: (x == 4).astype(x.dtype) / 4,
        TIES,
        derivatives=0,
    ),
    Row(
        "logsumexp of large values",
        lambda x: kd.reduce_logsumexp(x * 1000, 1),
        lambda x: np.logaddexp.reduce(x * 1000, 1),
        batch(3),
        derivatives=0,
    ),
    Row("argmax", over(kd.argmax, 1, -1), over(np.argmax, 1, -1), batch(3, 4)),
    Row("argmin", over(kd.argmin, 1, -1), over(np.argmin, 1, -1), batch(3, 4, dtype="int16")),
    Row("argmax of NaN", over(kd.argmax, 1), over(np.argmax, 1), NOT_FINITE),
    Row("argmax over the batch", kd.argmax, lambda x: x.argmax(0), TIES, splits=False),
    Row(
        "standardize",
        lambda x: standardize(x, [-1], 0.1).values,
        lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1),
        batch(2, 5),
    ),
    Row(
        "softmax",
        kd.activations.softmax,
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
        batch(4),
    ),
    Row("size", kd.ops.size, lambda x: np.int32(x.size), batch(3)),
    one_line("weight penalty", lambda x, w, sum, **_: sum(x * w) + sum(w * w), batch(3), whole(3)),
    one_line("sum and mean", lambda x, sum, mean, **_: sum(x) - 3 * mean(x * x), batch(3)),
    one_line("root of a mean", lambda x, mean, **_: mean(x * x) ** 0.5, batch(3)),
    one_line("product of sums", lambda x, sum, **_: sum(x, 0) * sum(x * x, 0), batch(3)),
    one_line("divided by a sum", lambda x, w, sum, **_: w / sum(x * x, 0), batch(3), whole(3)),
    one_line("maximum of sums", lambda x, sum, max, **_: max(sum(x, 0)), batch(3)),
    one_line(
        "batch statistics",
        lambda x, mean, **_: (x - mean(x, 0)) / mean((x - mean(x, 0)) ** 2, 0) ** 0.5,
        batch(3),
    ),
]
