import math

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.ops.random import threefry

COUNT = 200_000


def normal_cdf(x):
    return 0.5 + 0.5 * np.vectorize(math.erf)(x / math.sqrt(2))


def assert_distributed(values, cdf):
    """Kolmogorov and Smirnov's test, which a true sample fails once in a thousand seeds."""
    ordered = np.sort(values.astype(np.float64), axis=None)
    sample = np.arange(50, ordered.size, 100)
    distance = abs(cdf(ordered[sample]) - sample / ordered.size).max()
    assert distance < 1.95 / math.sqrt(ordered.size)


def test_threefry_is_jaxs():
    jax_random = pytest.importorskip("jax.extend.random")
    words = np.random.default_rng(0).integers(0, 2**63, 101)
    key, counters = words[:1], words[1:]
    halves = [np.uint32([x & 0xFFFFFFFF, x >> 32]).ravel() for x in (key, counters)]
    expected = jax_random.threefry_2x32(*halves)
    np.testing.assert_array_equal(np.concatenate(threefry(key, counters)), expected)


def test_threefry_gives_the_published_answer():
    zero = np.zeros(1, np.int64)
    assert np.concatenate(threefry(zero, zero)).tolist() == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distributions(dtype, device):
    shape = [COUNT // 100, 100]
    fetches = [
        kd.random_uniform(shape, dtype=dtype),
        kd.random_uniform(shape, -1, 3, dtype),
        kd.random_normal(shape, 1, 2, dtype),
        kd.truncated_normal(shape, 1, 2, dtype),
        kd.random_uniform(shape, -2, 3, "int32"),
    ]
    draws = kd.Session(device=device).run(fetches)
    unit, uniform, normal, truncated, integers = draws
    assert_distributed(unit, lambda x: x)
    assert_distributed(uniform, lambda x: (x + 1) / 4)
    assert_distributed(normal, lambda x: normal_cdf((x - 1) / 2))
    tail = normal_cdf(-2)
    assert_distributed(truncated, lambda x: (normal_cdf((x - 1) / 2) - tail) / (1 - 2 * tail))
    assert 3.99 < abs(truncated - 1).max() <= 4 < abs(normal - 1).max() / 2
    np.testing.assert_allclose(np.bincount(integers.ravel() + 2), [COUNT / 5] * 5, rtol=0.02)

    series = [*draws, np.roll(unit, 1, 0), np.roll(unit, 1, 1)]
    correlations = np.corrcoef([each.ravel() for each in series]) - np.eye(len(series))
    assert abs(correlations).max() < 4.5 / math.sqrt(COUNT)

    kd.set_seed(0)
    assert unit.tobytes() == kd.Session(device="numpy").run(fetches)[0].tobytes()


def test_uniform_never_reaches_maxval():
    draws = kd.Session(device="numpy").run(kd.random_uniform([1000], 2**22, 2**22 + 2))
    assert draws.min() == 2**22 and draws.max() < 2**22 + 2


def test_an_empty_range_of_integers_is_refused():
    with pytest.raises(kd.errors.ArgumentError, match="minval=5 up to maxval=2"):
        kd.random_uniform([3], 5, 2, "int32")


def test_runs_differ_and_the_seed_repeats_them():
    noise, session = kd.random_normal([4]), kd.Session(device="numpy")

    def two_runs(seed):
        kd.set_seed(seed)
        return [session.run(noise).tolist() for _ in range(2)]

    first, second = two_runs(1)
    assert first != second
    assert two_runs(1) == [first, second] != two_runs(2)


def test_categorical_draws_follow_the_softmax():
    logits = np.log([[1, 2, 3, 4], [7, 1, 1, 1]]) + 500
    logits = np.pad(logits, [(0, 0), (1, 1)], constant_values=-np.inf).astype("float32")
    drawn = kd.Session(device="numpy").run(kd.random_categorical(logits, COUNT))
    shares = [np.bincount(row, minlength=6) / COUNT for row in drawn]
    np.testing.assert_allclose(
        shares, [[0, 0.1, 0.2, 0.3, 0.4, 0], [0, 0.7, 0.1, 0.1, 0.1, 0]], 0.03
    )
