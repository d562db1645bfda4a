"""A few training steps on the default device and all ranks, checked against plain numpy."""

import numpy as np

from kelpdist import comm, ops
from kelpdist.errors import KelpError
from kelpdist.graph.graph import Graph
from kelpdist.launcher.diagnostics import Finding, Level
from kelpdist.optimizers import SGD
from kelpdist.runtime.session import Session

_STEPS, _RATE, _TOLERANCE = 3, 0.5, 1e-4


def self_test() -> Finding:
    ranks = comm.size()
    where = f"on {ranks} ranks" if ranks > 1 else "in one process"
    try:
        error = _error_of_training(rows=5 * ranks + 1)  # The ranks' shares are uneven.
    except KelpError as failure:
        return Finding("self-test", f"failed {where}", Level.FAULT, str(failure))
    if not error <= _TOLERANCE:
        fix = (
            "Try it with KELPDIST_DEVICE=numpy. If that passes, the device's driver or the C "
            "compiler is at fault; if not, the MPI library or numpy."
        )
        return Finding("self-test", f"weights are off by {error:.1g} {where}", Level.FAULT, fix)
    return Finding("self-test", f"passed {where}")


def _error_of_training(rows: int) -> float:
    random = np.random.default_rng(0)
    x, y, expected = (random.uniform(-1, 1, shape) for shape in ((rows, 7), (rows, 3), (7, 3)))
    with Graph().as_default(), Session() as session:
        inputs, targets = (ops.placeholder("float32", [None, width]) for width in (7, 3))
        weights = ops.Variable(expected.astype(np.float32))
        loss = ops.reduce_mean(ops.square(ops.tanh(ops.matmul(inputs, weights)) - targets))
        step = SGD(_RATE).minimize(loss)
        for _ in range(_STEPS):
            session.run(step, {inputs: x, targets: y})
            output = np.tanh(x @ expected)
            expected -= _RATE * x.T @ (2 * (output - y) * (1 - output**2)) / y.size
        return float(np.abs(session.run(weights) - expected).max())
