import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


def time_major(x, w):
    steps = kd.reshape(kd.transpose(x, [1, 0, 2]), [-1, 3])
    return kd.transpose(kd.reshape(kd.tanh(steps @ w), [2, -1, 4]), [1, 0, 2])


def reshaped(name, shape, *inputs, **options):
    return Row(name, lambda x: kd.reshape(x, shape), lambda x: x.reshape(shape), *inputs, **options)


def joined(name, axis, *inputs, **options):
    build, twin = (lambda *xs: kd.concat(xs, axis)), (lambda *xs: np.concatenate(xs, axis))
    return Row(name, build, twin, *inputs, **options)


def through_shape(x):
    sizes = kd.shape(x)
    return [
        kd.reshape(x, [sizes[0], sizes[1] * sizes[2]]),
        kd.reshape(x, kd.concat([sizes[:1], [-1]], 0)),
        kd.reshape(x, kd.concat([sizes[0, None], [-1]], 0)),
        kd.reshape(x, [sizes[..., 0], -1]),
    ]


ROWS = [
    reshaped("flatten", [-1], batch(2, 3)),
    reshaped("rows and time as one", [-1, 3], batch(2, 3)),
    reshaped("time-major rows as one", [-1, 3], batch(2, 3, axis=1)),
    reshaped("reshape of booleans", [-1, 1, 2], batch(2, dtype="bool")),
    reshaped("reshape across rows", [2, -1], batch(2), splits=False),
    reshaped("reshape of empty rows", [7, 0], batch(0, 3)),
    Row("time-major", time_major, lambda x, w: np.tanh(x @ w), batch(2, 3), whole(3, 4)),
    Row("reshape by sizes", through_shape, lambda x: [x.reshape(7, 6)] * 4, batch(2, 3)),
    Row(
        "reshape of a transpose",
        lambda x: kd.reshape(kd.transpose(x, [0, 2, 1]), [-1, 6]),
        lambda x: x.transpose(0, 2, 1).reshape(-1, 6),
        batch(2, 3),
    ),
    Row(
        "transpose",
        lambda x: [x.T, kd.transpose(x, [-1, 0, 1]), kd.matrix_transpose(x)],
        lambda x: [x.T, x.transpose(2, 0, 1), x.swapaxes(1, 2)],
        batch(2, 3),
    ),
    Row(
        "expand_dims and squeeze",
        lambda x: [kd.expand_dims(x, 0), kd.expand_dims(x, -1), kd.squeeze(x), kd.squeeze(x, -1)],
        lambda x: [x[None], x[..., None], x[:, 0, :, 0], x[..., 0]],
        batch(1, 3, 1),
    ),
    Row("shape", kd.shape, lambda x: np.int32(x.shape), batch(2, 0)),
    Row(
        "broadcast_to",
        lambda x, w: [kd.broadcast_to(x, [2, 7, 3]), kd.broadcast_to(w, [4, 3])],
        lambda x, w: [np.broadcast_to(x, (2, 7, 3)), np.broadcast_to(w, (4, 3))],
        batch(1),
        whole(3),
    ),
    Row(
        "filled",
        lambda x, value: [kd.zeros_like(x), kd.ones_like(x, "int8"), kd.fill(kd.shape(x), value)],
        lambda x, value: [np.zeros_like(x), np.ones_like(x, "int8"), np.full_like(x, value)],
        batch(2),
        whole(),
    ),
    Row(
        "made from nothing",
        lambda: [kd.zeros([2, 0]), kd.ones([3], "bool"), kd.eye(2, 3), kd.constant([1, 2])],
        lambda: [
            np.zeros((2, 0), "f"),
            np.ones(3, bool),
            np.eye(2, 3, dtype="f"),
            np.int32([1, 2]),
        ],
    ),
    Row(
        "range",
        lambda x: [kd.range(kd.shape(x)[0]), kd.range(5, 0, -2), kd.range(0, 1, 0.25)],
        lambda x: [np.int32(range(7)), np.int32([5, 3, 1]), np.float32([0, 0.25, 0.5, 0.75])],
        batch(),
    ),
    Row(
        "passed on",
        lambda x: [
            kd.identity(x),
            kd.ensure_shape(x, [7, None]),
            kd.ops.ensure_same_shape(x, x * 2),
            kd.placeholder_with_default(x, None),
            kd.convert_to_tensor([x, x]),
        ],
        lambda x: [x, x, x, x, np.stack([x, x])],
        batch(2),
    ),
    Row(
        "stop_gradient",
        lambda x: kd.gradients(x * kd.stop_gradient(x), x),
        lambda x: x,
        batch(2),
        derivatives=0,
    ),
    joined("concat of columns", -1, batch(2), batch(0), batch(3), whole(7, 1)),
    joined("concat of batches", 0, batch(2), batch(2)),
    joined("concat of integers", 1, batch(2, dtype="int16"), batch(1, dtype="int16")),
    joined("concat of one", 0, batch(2)),
    joined("concat of a batch and a row", 0, batch(2), whole(1, 2), splits=False),
    Row(
        "stack",
        lambda x, y: [kd.stack([x, y], axis) for axis in (0, 1, -1)],
        lambda x, y: [np.stack([x, y], axis) for axis in (0, 1, -1)],
        batch(3),
        batch(3),
    ),
    Row("unstack", lambda x: kd.unstack(x, axis=-1), lambda x: list(x.T), batch(3)),
    Row("unstack of time steps", kd.unstack, list, batch(3, 2, axis=1)),
    Row("split", lambda x: kd.split(x, 3, -1), lambda x: np.split(x, 3, -1), batch(6)),
    Row(
        "split by sizes",
        lambda x: [*kd.split(x, [1, -1, 2], 1), *kd.split(x, [6, 0], 1), *kd.split(x, [-1, 0], 1)],
        lambda x: [*np.split(x, [1, 4], 1), *np.split(x, [6], 1), *np.split(x, [6], 1)],
        batch(6),
    ),
    Row(
        "split of joined batches",
        lambda x, y: kd.split(kd.tanh(kd.concat([x, y], 0)), 2),
        lambda x, y: [np.tanh(x), np.tanh(y)],
        batch(2),
        batch(2),
    ),
    Row("tile", lambda x: kd.tile(x, [2, 3]), lambda x: np.tile(x, (2, 3)), batch(2)),
    Row(
        "methods",
        lambda x: [x.sum(1), x.mean((0, 2), keepdims=True), x.reshape(-1, 6), x.reshape([-1, 3])],
        lambda x: [x.sum(1), x.mean((0, 2), keepdims=True), x.reshape(-1, 6), x.reshape([-1, 3])],
        batch(2, 3),
    ),
    Row(
        "circular padding",
        lambda x: kd.pad(x, [[0, 0], [2, 1], [0, 2]], "circular"),
        lambda x: np.pad(x, [[0, 0], [2, 1], [0, 2]], "wrap"),
        batch(3, 2),
    ),
    Row(
        "padding and parts of a tensor's size",
        lambda x: [
            kd.pad(x, [[0, 0], [kd.shape(x)[1] - 3, 1]], constant_values=2),
            kd.pad(x, [[0, 0], [0, kd.shape(x)[1] // 2]], "reflect"),
            *kd.split(x, [-1, kd.shape(x)[1] // 4], 1),
        ],
        lambda x: [
            np.pad(x, [[0, 0], [1, 1]], constant_values=2),
            np.pad(x, [[0, 0], [0, 2]], "reflect"),
            *np.split(x, [3], 1),
        ],
        batch(4),
    ),
]
