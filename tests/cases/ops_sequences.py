import numpy as np

import kelpdist as kd
from kelpdist.ops.scanning import scan
from tests.support.op_table import Row, batch, whole


def in_python(step, sequences, states, reverse=False):
    order, outputs = -1 if reverse else 1, []
    for elements in list(zip(*sequences, strict=True))[::order]:
        output, states = step(elements, states)
        outputs.append(output)
    return [np.stack(each[::order]) for each in zip(*outputs, strict=True)], states


def loop(name, program, *inputs):
    def run(scan, tanh):
        return lambda *xs: [y for part in program(scan, tanh, *xs) for y in part]

    return Row(name, run(scan, kd.tanh), run(in_python, np.tanh), *inputs)


def recurrence(scan, tanh, x, h, w):
    def step(elements, states):
        new = tanh(elements[0] + states[0] @ w)
        return [new], [new]

    return scan(step, [x], [h])


def tangle(scan, tanh, x, h, w):
    """States that swap, a weight that is used in two ways, and outputs that are just passed on."""

    def step(elements, states):
        new = tanh(states[1] @ w + elements[0]) * (elements[1] @ (w * w))
        return [states[0], elements[1] @ w[::-1] * w[0], h], [new, states[0]]

    return scan(step, [x, x * x], [h, h], reverse=True)


def rollout(u, w):
    return np.stack([u := np.tanh(u @ w) for _ in range(3)])


def slopes(x, w):
    """Of ``tanh(x @ w)`` with respect to its argument."""
    return 1 - np.tanh(x @ w) ** 2


ROWS = [
    loop("scan", recurrence, batch(3, 2, axis=1), batch(2), whole(2, 2)),
    loop("scan in reverse", tangle, batch(3, 2, axis=1), batch(2), whole(2, 2, within=(-1, 1))),
    Row(
        "sequence_mask",
        lambda n: [kd.sequence_mask(n, 4), kd.sequence_mask(n, kd.shape(n)[1], "int32")],
        lambda n: [np.arange(4) < n[..., None], (np.arange(2) < n[..., None]).astype("int32")],
        batch(2, dtype="int32", within=(0, 5)),
    ),
    Row(
        "slices that cover a tensor",
        lambda x: [x[:, 2:] * 2, x[:, :1], kd.square(x[:, 1:2]), x * x],
        lambda x: [x[:, 2:] * 2, x[:, :1], np.square(x[:, 1:2]), x * x],
        batch(4),
    ),
    Row(
        "rollout",
        lambda u, w: kd.scan(lambda u, _: kd.tanh(u @ w), kd.range(3), u),
        rollout,
        batch(2),
        whole(2, 2),
    ),
    Row(
        "scan from the last element",
        lambda x: kd.scan(kd.multiply, x, reverse=True),
        lambda x: np.cumprod(x[::-1], 0)[::-1],
        batch(3, 2, axis=1),
    ),
    Row(
        "batch_jacobian",
        lambda x, w: kd.batch_jacobian(kd.tanh(x @ w), x),
        lambda x, w: slopes(x, w)[:, :, None] * w.T,
        batch(3),
        whole(3, 2),
    ),
    Row(
        "jacobian",
        lambda x, w: kd.jacobian(kd.reduce_sum(kd.tanh(x @ w), 0), w),
        lambda x, w: np.einsum("bi,bj,jk->kij", x, slopes(x, w), np.eye(2, dtype=x.dtype)),
        batch(3),
        whole(3, 2),
    ),
]
