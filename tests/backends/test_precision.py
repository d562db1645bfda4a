"""Products and convolutions in bfloat16, against those of operands that were rounded beforehand."""

import itertools
import shutil

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends import native
from kelpdist.backends.host import processor
from kelpdist.backends.precision import rounded_to_bfloat16
from kelpdist.graph.sum_tree import SumTree
from tests.backends.native.test_convolution import WAYS, draw, exactly
from tests.backends.native.test_products import FLIPS, SIZES, TREES, Multiplier, matrices
from tests.support.ranks import assert_close, assert_identical

# Ties both ways, just beyond one, overflow, subnormal numbers, and NaNs that a carry would spoil.
EDGES = {
    0x3F808000: 0x3F800000,
    0x3F818000: 0x3F820000,
    0xBF808001: 0xBF810000,
    0x7F7FFFFF: 0x7F800000,
    0x7F800000: 0x7F800000,
    0x007FFFFF: 0x00000000,
    0x00800001: 0x00800000,
    0x7F800001: 0x7FC00000,
    0xFFFFFFFF: 0x7FC00000,
}
# The first four have pairs of channels and of windows. Some have sums whose halves would be odd.
CONVOLUTIONS = {
    "pairs": ((3, 27, 14, 6), (3, 3, 6, 21), (1, 1), "same", (1, 1)),
    "pairs, strides": ((3, 12, 16, 86), (3, 3, 86, 101), (2, 2), "same", (1, 1)),
    "pairs, crowded": ((2, 8, 8, 256), (1, 1, 256, 50), (2, 2), "valid", (1, 1)),
    "pairs, groups": ((2, 9, 10, 20), (3, 3, 10, 12), (1, 1), "valid", (1, 2)),
    "odd filters": ((2, 9, 9, 3), (3, 3, 3, 163), (2, 1), "same", (1, 1)),
    "narrow": ((3, 12, 12, 16), (3, 3, 16, 16), (1, 1), "same", (1, 1)),
    **WAYS,
}


def rounded(x):
    """By way of float64, and with no look at the bits."""
    fraction, exponent = np.frexp(x.astype("float64"))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent).astype("float32")


def multiplier(device="cpu"):
    multiply = Multiplier()
    multiply.session = kd.Session(device=device, precision="bfloat16")
    return multiply


def convolved(case, device="cpu"):
    strides, padding, dilations = CONVOLUTIONS[case][2:]
    arrays = draw(np.random.default_rng(0), *CONVOLUTIONS[case])
    with kd.Graph().as_default():
        x, w, g = fed = [kd.placeholder("float32", array.shape) for array in arrays]
        y = kd.conv2d(x, w, strides, padding, dilations=dilations)
        session = kd.Session(device=device, precision="bfloat16")
        feeds = dict(zip(fed, arrays, strict=True))
        return arrays, session.run([y, *kd.gradients(y, [x, w], g)], feeds)


def products():
    """Operands, and the rest of a multiplier's arguments."""
    rng = np.random.default_rng(0)
    for m, n, k in [*rng.choice(SIZES, (60, 3)), (3, 40, 5001), (1, 700, 601), (1, 1, 9000)]:
        yield matrices(m, n, k), (FLIPS[rng.integers(4)], None)
    odd = [(50, 300, 1100, 1, 1), (60, 70, 9, 129, 1), (49, 700, 77, 7, 3)]
    for (m, n, rows, terms, leaf), flips in itertools.product([*TREES[:-1], *odd], FLIPS[1:3]):
        yield matrices(m, n, rows * terms), (flips, SumTree(rows, leaf))


def all_results():
    multiply = multiplier()
    results = [multiply(*operands, *rest) for operands, rest in products()]
    return results + [convolved(case)[1] for case in CONVOLUTIONS]


@pytest.mark.slow
def test_rounding_is_pytorchs():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(2**23, 2**31 - 2**23, 100_000, "uint32").view("float32")
    assert_identical(rounded_to_bfloat16(x), torch.from_numpy(x).bfloat16().float().numpy())


@pytest.mark.parametrize("flips", FLIPS)
@pytest.mark.parametrize("width", [1, 40])
def test_edges_of_the_rounding(device, width, flips):
    given, expected = (
        np.array([*x] * 5, "uint32").view("float32") for x in (EDGES, EDGES.values())
    )
    multiply, column = multiplier(device), np.stack([given, np.zeros_like(given)], 1)
    ones, expected = np.ones((2, width), "float32"), np.tile(expected[:, None], width)
    np.testing.assert_array_equal(multiply(column, ones, flips), expected)
    np.testing.assert_array_equal(multiply(ones.T, column.T, flips), expected.T)


def test_a_product_has_the_bits_of_float32_on_rounded_operands(threads):
    for count in 1, 3:
        threads(count)
        multiply, plain = multiplier(), Multiplier()
        for operands, rest in products():
            assert_identical(multiply(*operands, *rest), plain(*map(rounded, operands), *rest))


@pytest.mark.parametrize("flips", FLIPS)
def test_half_a_pair_adds_nothing(flips):
    """Not a neighbour's infinity, and not the zero that would change the sign of another."""
    left, right = np.full((20, 3), -1e-30, "float32"), np.full((3, 20), 1e-30, "float32")
    left[1::2], right[:, 1::2] = np.inf, np.inf
    got = multiplier()(left, right, flips)
    assert_identical(got, Multiplier()(left, right, flips))
    assert np.signbit(got[0, 0]) and not got[0, 0]


def test_stacks_and_slices_of_matrices(device):
    left, right = matrices(9, 40, 300, planes=(2, 3))
    a, b = (kd.placeholder("float32", x.shape) for x in (left, right))
    session = kd.Session(device=device, precision="bfloat16")
    got = session.run(a[::-1, 1:, :, 3:] @ b[:, :2, 3:, 5:], {a: left, b: right})
    assert_close(got, rounded(left)[::-1, 1:, :, 3:] @ rounded(right)[:, :2, 3:, 5:])


def test_the_products_of_a_loop_round_their_operands(device):
    """Without an activation, the last state is a chain of products that can be spelled out."""
    rng, steps = np.random.default_rng(0), 70
    given = rng.normal(size=(5, steps, 6)).astype("float32")
    x, layer = kd.placeholder("float32", given.shape), kd.layers.SimpleRNN(9, None, use_bias=False)
    last, state = layer(x), kd.zeros([5, 9])
    kernel, recurrent = layer.weights
    for step in range(steps):
        state = x[:, step] @ kernel + state @ recurrent
    session = kd.Session(device=device, precision="bfloat16")
    assert "loop" in session.explain(last, {x: given})
    assert_close(*session.run([last, state], {x: given}))


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_other_types_are_not_rounded(dtype, device):
    x = kd.placeholder(dtype, (1, 1))
    assert kd.Session(device=device, precision="bfloat16").run(x @ x, {x: [[257]]}) == 257**2


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case == "pairs" else pytest.mark.very_slow)
        for case in CONVOLUTIONS
    ],
)
def test_convolutions_round_their_operands(case, device, threads):
    threads(1)
    arrays, got = convolved(case, device)
    assert_close(got, exactly([*map(rounded, arrays)], CONVOLUTIONS[case][2:]), 4e-6)
    threads(3)
    assert_identical(convolved(case, device)[1], got)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pairs, strides", "winograd"])
def test_other_methods_round_their_operands(case, threads):
    test_convolutions_round_their_operands(case, "cpu", threads)


@pytest.mark.very_slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", ""), ("cc", "-DVECTOR_BYTES=32"), ("cc", "-DVECTOR_BYTES=16"), ("clang", "")],
)
def test_instructions_widths_and_compilers_change_no_bit(compiler, flags, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    if "avx512_bf16" not in processor():
        pytest.skip("this processor lacks AVX512-BF16")
    monkeypatch.setattr(native, "pairs_are_faster", lambda _: True)
    usual = all_results()
    monkeypatch.setattr(native, "pairs_are_faster", lambda _: compiler == "clang")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("KELPDIST_CFLAGS", flags)
    assert_identical(all_results(), usual)
