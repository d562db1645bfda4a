"""The matrix product of the `cpu` device, on shapes that reach each of its methods and edges."""

import platform

import numpy as np
import pytest

import kelpdist as kd
from tests.support.ranks import assert_close, assert_identical

SIZES = [1, 2, 3, 7, 8, 16, 17, 50, 97, 131, 300, 530]


def products(dtype, count=60):
    """The device's results, and numpy's in float64."""
    rng, session = np.random.default_rng(0), kd.Session(device="cpu")
    a, b = (kd.placeholder(dtype, [None, None], batch_axis=None) for _ in range(2))
    shapes = [*rng.choice(SIZES, (count, 3)), (3, 40, 5000), (1, 700, 600), (700, 1, 600)]
    got, expected = [], []
    for m, n, k in shapes:
        left, right = (rng.normal(size=size).astype(dtype) for size in [(m, k), (k, n)])
        flips = rng.random(2) < 0.5
        feeds = {a: left.T if flips[0] else left, b: right.T if flips[1] else right}
        got.append(session.run(kd.matmul(a, b, *flips), feeds))
        expected.append((left.astype("float64") @ right).astype(dtype))
    return got, expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_are_numpys_and_threads_change_no_bit(dtype, threads):
    threads(1)
    got, expected = products(dtype)
    assert_close(got, expected)
    for count in 2, 7, 12:
        threads(count)
        assert_identical(products(dtype)[0], got)


def test_stacks_and_slices_of_matrices(threads):
    threads(3)
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 5, 60, 90)), rng.normal(size=(2, 1, 100, 70))
    a, b = kd.Variable(left), kd.Variable(right)
    got = kd.Session(device="cpu").run(a[..., 3:83] @ b[..., 10:90, 1:])
    assert_close(got, left[..., 3:83] @ right[..., 10:90, 1:])


def test_nan_and_infinity_stay_in_their_rows_and_columns():
    left, right = np.ones((2, 37, 37), np.float32)
    left[36, 5], right[2, 36] = np.nan, np.inf
    got = kd.Session(device="cpu").run(kd.Variable(left) @ kd.Variable(right))
    np.testing.assert_array_equal(got, (left[..., None] * right).sum(1))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize("flag", ["-mno-avx", "-mno-fma", "-mno-avx512f"])
def test_narrower_processors(flag, monkeypatch):
    monkeypatch.setenv("CC", f"cc {flag}")
    assert_close(*products("float32"))
