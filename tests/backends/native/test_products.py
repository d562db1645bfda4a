"""The matrix product of the `cpu` device, on shapes that reach each of its methods and edges."""

import itertools
import platform

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.compiler.summation.product_leaves import product_leaf
from kelpdist.graph.sum_tree import SumTree, halves
from kelpdist.ops.linalg import matmul_p
from tests.support.ranks import assert_close, assert_identical

SIZES = [1, 2, 3, 7, 8, 16, 17, 50, 97, 131, 300, 530]
FLIPS = list(itertools.product([False, True], repeat=2))
SPAN = 128
# Height, width, rows, terms a row, and rows a leaf.
TREES = [
    (100, 150, 128, 1, 32),
    (50, 70, 777, 1, 32),
    (97, 60, 13, 20, 2),
    (60, 53, 5, 300, 1),
    (7, 100, 9, 150, 2),
    (1, 40, 301, 1, 1),
    (40, 1, 100, 3, 7),
    (2, 2, 3001, 1, 40),
    (1, 1, 7000, 1, 32),
    (20, 30, 33, 1, 32),
    (4, 3, 100_001, 1, 64),
]


class Multiplier:
    """Multiplies arrays in a new session, each stored as it is or transposed."""

    def __init__(self):
        self.session = kd.Session(device="cpu")

    def __call__(self, left, right, flips=(False, False), tree=None):
        feeds, operands = {}, []
        for x, flip in zip((left, right), flips, strict=True):
            stored = np.ascontiguousarray(x.swapaxes(-1, -2) if flip else x)
            # With known sizes there is no batch, so the compiler chooses no tree.
            fed = kd.placeholder(x.dtype, stored.shape)
            feeds[fed] = stored
            operands.append(kd.matrix_transpose(fed) if flip else fed)
        return self.session.run(matmul_p(*operands, tree=tree), feeds)


def matrices(m, n, k, dtype="float32", planes=()):
    rng = np.random.default_rng([m, n, k])
    return [rng.normal(size=(*planes, *size)).astype(dtype) for size in [(m, k), (k, n)]]


def in_spans(terms):
    """The sum over the first axis, in the order of a leaf."""
    if len(terms) <= SPAN:
        return np.cumsum(terms, axis=0)[-1]
    first = SPAN
    while 2 * first < len(terms):
        first *= 2
    return in_spans(terms[:first]) + in_spans(terms[first:])


def in_a_tree(terms, rows, leaf):
    if rows <= leaf:
        return in_spans(terms)
    first, second = map(len, halves(range(rows)))
    cut = len(terms) // rows * first
    return in_a_tree(terms[:cut], first, leaf) + in_a_tree(terms[cut:], second, leaf)


def tree_products(dtype):
    multiply = Multiplier()
    return [
        multiply(*matrices(m, n, rows * terms, dtype), (True, False), SumTree(rows, leaf))
        for m, n, rows, terms, leaf in TREES
    ]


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [5, 77, 200, 1301, 4500])
def test_an_element_depends_only_on_its_two_vectors(dtype, k):
    multiply, (left, right) = Multiplier(), matrices(101, 163, k, dtype)
    whole = multiply(left, right)
    parts = [(1, 1), (2, 3), (1, 163), (2, 70), (101, 1), (9, 2), (16, 163), (31, 99), (101, 163)]
    for (m, n), flips in itertools.product(parts, FLIPS):
        assert_identical(multiply(left[-m:], right[:, -n:], flips), whole[-m:, -n:])


@pytest.mark.parametrize(
    "m, n, rows, terms, leaf", [*TREES, (9, 20, 1, 3000, 1), (3, 4, 1, 70_000, 1)]
)
def test_the_order_of_the_terms(m, n, rows, terms, leaf, threads):
    # Factors of 11 bits have exact products, so numpy's additions round as fused ones do.
    left, right = (x.astype("float16").astype("float32") for x in matrices(m, n, rows * terms))
    expected = in_a_tree(left.T[:, :, None] * right[:, None, :], rows, leaf)
    tree = SumTree(rows, leaf) if rows > 1 else None
    for count in 1, 3:
        threads(count)
        multiply = Multiplier()
        for flips in FLIPS:
            assert_identical(multiply(left, right, flips, tree), expected)


@pytest.mark.parametrize(
    "m, n, rows, terms, leaf",
    [(130, 70, 16, 128, 1), (90, 200, 67, 30, 2), (64, 100, 2048, 1, 32), (2100, 70, 1, 50, 1)],
)
def test_threads_that_keep_to_their_rows_change_no_bit(m, n, rows, terms, leaf, threads):
    operands, results = matrices(m, n, rows * terms), []
    for count in 1, 2, 12, 16:
        threads(count)
        results.append(Multiplier()(*operands, (rows > 1, False), SumTree(rows, leaf)))
        assert_identical(results[-1], results[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("planes", [(), (2,)])
def test_a_tree_is_the_sum_of_its_halves(dtype, planes, threads):
    threads(5)
    multiply = Multiplier()
    for m, n, rows, terms, leaf in TREES:
        left, right = matrices(m, n, rows * terms, dtype, planes)
        sums = []
        for part in (range(rows), *halves(range(rows))):
            own, tree = slice(part.start * terms, part.stop * terms), SumTree(len(part), leaf)
            sums.append(multiply(left[..., own], right[..., own, :], (True, False), tree))
        assert_identical(sums[0], sums[1] + sums[2])
        assert_close(sums[0], (left.astype("float64") @ right).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_that_stream_from_memory_change_no_bit(dtype, threads, monkeypatch):
    left, right = matrices(40, 531, 1003, dtype)
    whole, x = Multiplier()(left, right), kd.placeholder(dtype, [None, 1003])
    both = [x @ kd.Variable(right), kd.matmul(x, kd.Variable(right.T), transpose_b=True)]
    monkeypatch.setattr("kelpdist.backends.native.products._MOST_CACHED_BYTES", 0)
    for count in 1, 2, 7:
        threads(count)
        session = kd.Session(device="cpu")
        for m in 1, 2, 3, 7, 16:
            assert_identical(session.run(both, {x: left[:m]}), [whole[:m]] * 2)
        assert len(session._backend._workspace.streamed) == 2


@pytest.mark.parametrize("m, n, k", [(2100, 150, 1100), (16, 7000, 1100)])
def test_unfinished_sums_that_outgrow_the_scratch_space(m, n, k, threads):
    threads(1)
    multiply, (left, right) = Multiplier(), matrices(m, n, k, "float64")
    whole = multiply(left, right)
    assert_close(whole, left @ right)
    assert_identical(multiply(left[-9:], right[:, -50:]), whole[-9:, -50:])


@pytest.mark.parametrize(
    "rows, terms, height, width, leaf",
    [
        (128, 1, 784, 200, 32),
        (32, 20, 200, 800, 2),
        (16, 128, 256, 768, 1),
        (128, 1, 1024, 10, 4),
        (32, 1, 6, 1, 1),
        (4096, 1, 784, 200, 64),
        (1_000_000, 1, 4, 3, 128),
        (0, 0, 0, 0, 1),
    ],
)
def test_leaves_are_short_for_thin_results_and_long_for_huge_batches(
    rows, terms, height, width, leaf
):
    assert product_leaf(rows, terms, height, width) == leaf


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


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several widths")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [16, 32])
def test_the_width_of_vectors_changes_no_bit(dtype, width, monkeypatch):
    widest = products(dtype)[0], tree_products(dtype)
    monkeypatch.setenv("KELPDIST_CFLAGS", f"-DVECTOR_BYTES={width}")
    assert kd.Session(device="cpu").device == "cpu"
    assert_identical((products(dtype)[0], tree_products(dtype)), widest)
