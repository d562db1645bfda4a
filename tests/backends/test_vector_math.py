"""The float32 functions that back ends write themselves, against float64."""

import math

import numpy as np
import pytest

import kelpdist as kd

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")}
FUNCTIONS |= {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "softplus": lambda x: np.logaddexp(x, 0)}
FUNCTIONS["erf"] = np.vectorize(math.erf)
TINY = np.finfo(np.float32).tiny


def sweep(stride):
    """Evenly spaced bit patterns, so every exponent and NaN; and where something changes."""
    spread = np.arange(0, 2**32, stride, dtype=np.uint32).view(np.float32)
    edges = np.float32([0, 1, 2, 0.5**0.5, 2**0.5, 4, 10, 87.33655, 88.72284, 104, np.inf, 3.4e38])
    near = (edges.view(np.int32)[:, None] + np.int32(range(-64, 65))).view(np.float32).ravel()
    values = np.concatenate([spread, near, -near])
    return values[~((values != 0) & (abs(values) < TINY))]  # Subnormal numbers count as zero.


@pytest.mark.parametrize("stride", [4099, pytest.param(257, marks=pytest.mark.slow)])
@np.errstate(all="ignore")
def test_within_four_units_in_the_last_place(stride, device):
    x, values = kd.placeholder("float32", [None]), sweep(stride)
    fetches = {name: getattr(kd.ops, name)(x) for name in FUNCTIONS}
    for name, got in kd.Session(device=device).run(fetches, {x: values}).items():
        exact = FUNCTIONS[name](values.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite], err_msg=name)
        allowed = np.where(abs(exact) < 4 * TINY, 4 * TINY, 4 * np.spacing(abs(rounded)))
        wrong = finite & ~(abs(got - exact) <= allowed)
        assert not wrong.any(), (name, values[wrong][:5], got[wrong][:5], exact[wrong][:5])
        zero = (exact == 0) & (values == 0)
        assert np.array_equal(np.signbit(got[zero]), np.signbit(exact[zero])), name
