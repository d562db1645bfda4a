"""Sorting and running sums on axes that are longer than those of the table."""

import numpy as np
import pytest

import kelpdist as kd


@pytest.mark.parametrize("length", [0, 1, 64, 301])
def test_sorting_is_stable_and_puts_nan_above_all(length, device):
    values = np.random.default_rng(0).choice([*range(20), np.nan, np.inf, -0.0], (3, length))
    x, count = kd.placeholder("float32", [None, None]), min(length, 5)
    fetches = [kd.argsort(x), kd.argsort(x, direction="DESCENDING"), kd.top_k(x, count).indices]
    rising, falling, top = kd.Session(device=device).run(fetches, {x: values})
    keys = np.nan_to_num(values, nan=200, posinf=100)
    np.testing.assert_array_equal(rising, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(falling, np.argsort(-keys, kind="stable"))
    np.testing.assert_array_equal(top, falling[:, :count])


def test_a_long_running_sum_does_not_drift(device):
    terms = np.full((20_000, 70), 0.1, "float32")
    x = kd.placeholder("float32", terms.shape)
    got = kd.Session(device=device).run(kd.cumsum(x), {x: terms})
    np.testing.assert_allclose(got, np.cumsum(terms, 0, "float64"), rtol=1e-7)


def test_a_roll_takes_a_list_that_holds_tensors():
    x, values = kd.placeholder("int32", [None, 3]), np.arange(12).reshape(4, 3)
    rolled = kd.roll(x, [kd.shape(x)[0] // 2, 1], [0, -1])
    got = kd.Session(device="numpy").run(rolled, {x: values})
    assert got.tolist() == np.roll(values, (2, 1), (0, 1)).tolist()
