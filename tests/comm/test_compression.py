"""Half-precision transport."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.comm import compression
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_close, assert_identical

X = np.random.default_rng(0).normal(size=(9, 101)).astype("float32")


def test_rounding_is_pytorchs():
    torch = pytest.importorskip("torch")
    bits = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)
    bits[::3] = bits[::3] & 0xFFFF0000 | 0x8000  # Ties.
    values = np.append(bits.view(np.float32), np.float32([np.inf, -np.inf, 3.4e38, -0.0]))
    compression.narrow(values, halves := np.empty(values.shape, np.uint16))
    expected = torch.tensor(values).bfloat16().float().numpy()
    np.testing.assert_array_equal(compression.widen(halves, np.empty_like(values)), expected)


def step(transport, device="numpy"):
    x = kd.placeholder("float32", [None, 101])
    dense = kd.layers.Dense(203, kernel_initializer="zeros")
    loss = kd.reduce_sum(kd.square(1e3 * dense(x) - 1e3 * x[:, :1]))  # Beyond float16's range.
    train = kd.optimizers.SGD(1e-8).minimize(loss)
    sess, meter = kd.Session(device=device, transport=transport), comm.world().meter
    sess.run(kd.global_variables_initializer())
    before = meter.bytes_sent
    return sess.run([train, loss], {x: X})[1], *dense.get_weights(), meter.bytes_sent - before


@pytest.mark.parametrize("size", [2, 3])
def test_only_large_gradients_are_rounded_and_replicas_stay_identical(size, device):
    loss, kernel, bias, sent = run_on_threads(lambda: step("exact"), size)[0]
    first, *others = run_on_threads(lambda: step("bfloat16", device), size)
    assert_close([first[0], first[2]], [loss, bias])
    assert_close(first[1], kernel, tolerance=2**-7)
    assert np.abs(first[1] - kernel).max() > 1e-4 * np.abs(kernel).max()
    assert first[3] < 0.52 * sent
    assert_identical([other[:3] for other in others], [first[:3]] * (size - 1))


def test_ranks_must_choose_the_same_transport():
    with pytest.raises(errors.RankError, match="the ranks differ"):
        run_on_threads(lambda: step("bfloat16" if kd.rank() else "exact"), 2)
