"""Every activation and its slope against PyTorch: at its kinks, and far out on both sides."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import activations
from kelpdist.errors import ArgumentError

NEAR = np.array([-6, -2.5, -1, -0.3, -1e-3, 0, 1e-3, 0.3, 0.5, 1, 2.5, 6, 7])
FAR = np.array([-1e4, -800, -104, -89, -30, -15, 0, 15, 30, 89, 104, 800, 1e4])
POINTS = np.stack([NEAR, FAR])
SLOPES = np.cos(np.arange(POINTS.size)).reshape(POINTS.shape)

# By name: the arguments, and the same function of PyTorch's `F` and `x`.
CASES = [
    ("linear", {}, lambda F, x: x * 1),
    ("relu", {}, lambda F, x: F.relu(x)),
    ("relu", {"threshold": 0.5}, lambda F, x: F.threshold(x, 0.5, 0)),
    ("relu", {"max_value": 2.5}, lambda F, x: F.hardtanh(x, 0, 2.5)),
    ("relu6", {}, lambda F, x: F.relu6(x)),
    ("leaky_relu", {}, lambda F, x: F.leaky_relu(x, 0.2)),
    ("elu", {}, lambda F, x: F.elu(x)),
    ("elu", {"alpha": 0.4}, lambda F, x: F.elu(x, 0.4)),
    ("selu", {}, lambda F, x: F.selu(x)),
    ("gelu", {}, lambda F, x: F.gelu(x)),
    ("gelu", {"approximate": True}, lambda F, x: F.gelu(x, approximate="tanh")),
    ("sigmoid", {}, lambda F, x: x.sigmoid()),
    ("tanh", {}, lambda F, x: x.tanh()),
    ("softplus", {}, lambda F, x: F.softplus(x, threshold=40)),
    ("softsign", {}, lambda F, x: F.softsign(x)),
    ("silu", {}, lambda F, x: F.silu(x)),
    ("swish", {"beta": 1.7}, lambda F, x: F.silu(1.7 * x) / 1.7),
    ("mish", {}, lambda F, x: F.mish(x)),
    ("softmax", {}, lambda F, x: x.softmax(-1)),
    ("softmax", {"axis": 0}, lambda F, x: x.softmax(0)),
    ("log_softmax", {}, lambda F, x: x.log_softmax(-1)),
]


def values_and_slopes(points, dtype, device):
    """All cases in one plan, as each plan costs a run of the compiler."""
    x = kd.placeholder(dtype, [None, None])
    ys = [activations.get(name)(x, **options) for name, options, _ in CASES]
    fetches = [[y, *kd.gradients(y, x, SLOPES.astype(dtype))] for y in ys]
    return kd.Session(device=device).run(fetches, {x: points})


def test_every_activation_has_a_case():
    assert {name for name, *_ in CASES} == set(activations.__all__) - {"get"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-6)])
def test_values_and_slopes_match_pytorch(dtype, tolerance, device):
    torch = pytest.importorskip("torch")
    got = values_and_slopes(POINTS, dtype, device)
    for (name, options, twin), ours in zip(CASES, got, strict=True):
        x = torch.tensor(POINTS, requires_grad=True)
        (y := twin(torch.nn.functional, x)).backward(torch.tensor(SLOPES))
        for a, b in zip(ours, (y.detach(), x.grad), strict=True):
            assert a.dtype == dtype
            np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=f"{name} {options}")


def test_all_are_finite_far_out_and_none_hides_a_nan(device):
    finite = values_and_slopes(POINTS, "float32", device)
    broken = values_and_slopes(np.full_like(POINTS, np.nan), "float32", device)
    for case, fine, (values, _) in zip(CASES, finite, broken, strict=True):
        assert np.isfinite(fine).all() and np.isnan(values).all(), case[:2]


def test_names():
    assert activations.get(None) is activations.linear and activations.get(kd.sin) is kd.sin
    with pytest.raises(ArgumentError, match="Did you mean 'relu'"):
        activations.get("rellu")
