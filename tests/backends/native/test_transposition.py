"""Large transposed arrays are copied in tiles, and a transposed weight's gradient needs no copy."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.native import steps
from tests.support.ranks import assert_ranks_agree

CASES = [
    ((70, 131), (1, 0), "float32"),
    ((37, 19, 3, 3), (2, 3, 1, 0), "float32"),
    ((3, 3, 19, 70), (3, 2, 0, 1), "float32"),
    ((3, 2, 33, 65), (1, 0, 3, 2), "float32"),
    ((6, 6, 5, 5, 7), (4, 3, 2, 1, 0), "float64"),
]


@pytest.mark.parametrize(("shape", "perm", "dtype"), CASES)
def test_a_loop_reads_a_transposed_copy(shape, perm, dtype, monkeypatch):
    launches, launch = [], steps.launch_transposition
    monkeypatch.setattr(steps, "launch_transposition", lambda *x: launches.append(x) or launch(*x))
    value = np.random.default_rng(0).normal(size=shape).astype(dtype)
    got = kd.Session(device="cpu").run(-kd.transpose(kd.Variable(value), perm))
    np.testing.assert_array_equal(got, -value.transpose(perm))
    assert launches


def test_the_gradient_of_a_transposed_weight_is_one_product():
    rng = np.random.default_rng(0)
    x, w = kd.placeholder("float64", [None, 5]), kd.Variable(rng.normal(size=(3, 5)))
    (gradient,) = kd.gradients(kd.reduce_sum(kd.square(x @ kd.transpose(w))) / 2, [w])
    session, rows = kd.Session(device="numpy"), rng.normal(size=(4, 5))
    np.testing.assert_allclose(session.run(gradient, {x: rows}), w.numpy() @ rows.T @ rows)
    products = [
        line for line in session.explain(gradient, {x: rows}).splitlines() if "matmul(" in line
    ]
    assert "float64[3, 5]" in products[-1]


def test_ranks_divide_the_transposition_of_a_gradient():
    def program():
        rng = np.random.default_rng(0)
        kernel = kd.Variable(rng.normal(size=(70, 32, 3, 3)).astype("float32"))
        x = kd.placeholder("float32", [None, 3, 3, 32])
        loss = kd.reduce_mean(kd.tanh(kd.conv2d(x, kd.transpose(kernel, [2, 3, 1, 0]), 1, "valid")))
        train, session = kd.optimizers.SGD(0.1).minimize(loss), kd.Session(device="cpu")
        feeds = {x: rng.normal(size=(6, 3, 3, 32)) / 10}
        assert "float32[35, 32, 3, 3]" in session.explain(train, feeds, ranks=2)
        session.run(train, feeds)
        return kernel.numpy()

    assert_ranks_agree(program, sizes=[3])
