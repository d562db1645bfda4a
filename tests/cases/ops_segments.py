import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, given, whole


def ids(*shape, below=4, kind=batch, **options):
    return kind(*shape, within=(0, below - 1), dtype="int32", **options)


def each_row(function, batch_dims=1):
    """``function`` on each row of a batch."""
    if not batch_dims:
        return function
    return lambda *arrays: np.stack(list(map(each_row(function, batch_dims - 1), *arrays)))


def segments(reduction, count):
    def of_one(part):
        if reduction == "max":
            limits = np.finfo if part.dtype.kind == "f" else np.iinfo
            return part.max(0, initial=limits(part.dtype).min)
        total = part.sum(0, part.dtype)
        return total if reduction == "sum" else total / max(len(part), 1)

    return lambda data, at: np.stack([of_one(data[at == k]) for k in range(count)])


def reduced(name, op, count, *inputs, batch_dims=0, **options):
    twin = each_row(segments(op.__name__.rpartition("_")[2], count), batch_dims)
    return Row(
        name, lambda x, at: op(x, at, count, batch_dims=batch_dims), twin, *inputs, **options
    )


def gathered(name, axis, batch_dims, *inputs):
    twin = each_row(lambda x, at: x.take(at, axis - batch_dims if axis > 0 else axis), batch_dims)
    return Row(
        name, lambda x, at: kd.gather(x, at, axis=axis, batch_dims=batch_dims), twin, *inputs
    )


def at_coordinates(x, at):
    return x[tuple(np.moveaxis(at, -1, 0))]


def scattered(shape):
    def twin(at, updates):
        result = np.zeros(shape, updates.dtype)
        np.add.at(result, tuple(np.moveaxis(at, -1, 0)), updates)
        return result

    return twin


def passed_on(nodes, senders, receivers):
    messages = kd.sin(kd.gather(nodes, senders, batch_dims=1))
    return kd.unsorted_segment_sum(messages, receivers, kd.shape(nodes)[1], batch_dims=1)


SUM, MEAN, MAX = kd.unsorted_segment_sum, kd.unsorted_segment_mean, kd.unsorted_segment_max
EVERY_SEGMENT = given([2, 0, 1, 1, 0, 2, 0], "int64")

ROWS = [
    gathered("gather in each row", 1, 1, batch(4, 3), ids(5)),
    gathered("gather of one in each row", -1, 1, batch(4), ids()),
    gathered("gather in two batch axes", 2, 2, batch(2, 4), ids(2, 3)),
    gathered("gather beyond the batch axes", 2, 1, batch(2, 4, 3), ids(2, 2)),
    gathered("gather in the rows of a weight", 1, 1, whole(2, 4, 3), ids(2, 3, kind=whole)),
    gathered("gather of flags in each row", 1, 1, batch(4, dtype="bool"), ids(3)),
    Row("gather_nd", kd.gather_nd, at_coordinates, whole(4, 5, 2), ids(3, 2)),
    Row("gather_nd of rows", kd.gather_nd, at_coordinates, whole(4, 2), ids(1)),
    Row("gather_nd across rows", kd.gather_nd, at_coordinates, batch(4), ids(2), splits=False),
    Row(
        "gather_nd in each row",
        lambda x, at: kd.gather_nd(x, at, batch_dims=1),
        each_row(at_coordinates),
        batch(4, 5),
        ids(3, 2),
    ),
    Row(
        "scatter_nd",
        lambda at, x: kd.scatter_nd(at, x, [4, 5, 2]),
        scattered((4, 5, 2)),
        ids(3, 2),
        batch(3, 2),
    ),
    Row(
        "scatter_nd to a shape that is a tensor",
        lambda at, x: kd.scatter_nd(at, x, [2 * kd.shape(x)[0], 4]),
        lambda at, x: scattered((2 * len(x), 4))(at, x),
        ids(2),
        batch(),
    ),
    reduced("segment sum", SUM, 5, batch(3), ids()),
    reduced("segment sum into many", SUM, 40, batch(2, 3), ids(2, below=40)),
    reduced("segment sum of integers", SUM, 4, batch(dtype="int32"), ids()),
    reduced("segment sum in each row", SUM, 5, batch(6, 3), ids(6), batch_dims=1),
    reduced("segment sum in two batch axes", SUM, 4, batch(2, 5), ids(2, 5), batch_dims=2),
    reduced("segment mean", MEAN, 5, batch(3), ids()),
    reduced("segment mean in each row", MEAN, 5, batch(6, 2), ids(6), batch_dims=1),
    reduced("segment max", MAX, 3, batch(3), EVERY_SEGMENT),
    reduced("segment max of empty ones", MAX, 6, batch(3), ids(), derivatives=0),
    reduced("segment max of integers", MAX, 5, batch(6, dtype="int32"), ids(6), batch_dims=1),
    reduced(
        "segment max in each row",
        MAX,
        2,
        batch(4, 2),
        given([[0, 1, 1, 0]] * 7, "int32"),
        batch_dims=1,
    ),
    Row(
        "message passing",
        passed_on,
        each_row(lambda x, senders, at: segments("sum", 4)(np.sin(x[senders]), at)),
        batch(4, 2),
        ids(6),
        ids(6),
    ),
]
