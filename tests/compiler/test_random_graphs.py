import os
import tempfile

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import nesting
from kelpdist.comm.threads import run_on_threads
from tests.support.awkward_graphs import AwkwardBuilder
from tests.support.plain_session import PlainSession
from tests.support.random_graphs import program
from tests.support.ranks import TOLERANCE, assert_identical
from tests.support.same_bits import Layout, assert_same_bits, layouts, one_layout

pytestmark = pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow


def seeds(numbers, mark):
    return [pytest.param(seed, marks=mark) for seed in numbers]


def assert_same(got, expected, dtype="float64"):
    """The graphs' terms are of order 1, so that is the scale of a result that cancels, too."""
    for a, b in zip(nesting.leaves(got), nesting.leaves(expected), strict=True):
        assert np.isfinite(b).all()
        limit = TOLERANCE[dtype] * max(1, np.abs(b).max())
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, strict=True)


def check_ranks(seed, size, expected, device=lambda: "numpy"):
    first, *others = run_on_threads(lambda: program(seed, device=device()), size)
    assert_same(first, expected)
    for other in others:
        assert_identical(other, first)


@pytest.mark.parametrize(
    "seed", [*range(12), *seeds(range(12, 100), slow), *seeds(range(100, 500), very_slow)]
)
def test_compiled_steps_equal_plain_evaluation_on_any_rank_count(seed):
    expected = program(seed, session=PlainSession)
    assert_same(program(seed), expected)
    check_ranks(seed, 2 + seed % 3, expected)


@pytest.mark.parametrize(("seed", "dtype"), [(1, "float32"), (2, "float64"), (3, "float32")])
def test_devices_agree(seed, dtype, device):
    assert_same(program(seed, dtype, device), program(seed, dtype, session=PlainSession), dtype)


@pytest.mark.parametrize(("seed", "size"), [(2, 2), (5, 3)])
def test_unlike_ranks_stay_identical(seed, size):
    check_ranks(seed, size, program(seed), lambda: "numpy" if kd.rank() else "cpu")


@pytest.mark.parametrize(
    "seed", [2, *seeds([5, 7, *range(8, 24)], slow), *seeds(range(24, 200), very_slow)]
)
def test_blocks_and_shared_memory_change_nothing(seed, tiny_blocks):
    layout = Layout(["00", "000", "010", "00111"][seed % 4])
    got = assert_same_bits(lambda: program(seed, device="cpu"), [layout])
    assert_same(got, program(seed, session=PlainSession))


@pytest.mark.parametrize(
    "seed", [*range(6), *seeds(range(6, 48), slow), *seeds(range(48, 300), very_slow)]
)
def test_ordering_the_sums_keeps_their_values(seed):
    expected = program(seed, session=PlainSession, kind=AwkwardBuilder)
    assert_same(program(seed, kind=AwkwardBuilder), expected)


def check_bits(seed, dtype, jobs, request):
    if seed % 3 == 0:
        request.getfixturevalue("tiny_blocks")
    expected = assert_same_bits(lambda: program(seed, dtype, "cpu", kind=AwkwardBuilder), jobs)
    assert all(np.isfinite(each).all() for each in nesting.leaves(expected))


@pytest.mark.parametrize(
    "seed", [*range(4), *seeds(range(4, 12), slow), *seeds(range(12, 100), very_slow)]
)
def test_a_job_has_the_bits_of_one_process(seed, request):
    check_bits(2000 + seed, "float64" if seed % 5 == 4 else "float32", [one_layout(seed)], request)


@pytest.mark.parametrize("rows", [3, 6, 24])
def test_blocks_do_not_change_the_sign_of_a_sum_of_zeros(rows, request):
    def total():
        x = kd.placeholder("float32", [None, 8])
        return kd.Session(device="cpu").run(kd.reduce_sum(-x, 0), {x: np.zeros((rows, 8))})

    whole = total()
    request.getfixturevalue("tiny_blocks")
    assert_identical(total(), whole)


@pytest.fixture(scope="module")
def own_cache():
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture
def quick_builds(own_cache, monkeypatch):
    """Optimizing a program's C takes longer than all its jobs, and nobody needs it again."""
    monkeypatch.setenv("KELPDIST_CFLAGS", f"-O0 {os.environ.get('KELPDIST_CFLAGS', '')}")
    monkeypatch.setenv("KELPDIST_CACHE", own_cache)


@pytest.mark.parametrize("seed", seeds(range(24), slow) + seeds(range(24, 2000), very_slow))
def test_every_rank_count_has_the_bits_of_one_process(seed, request, quick_builds):
    check_bits(seed, "float32", layouts(seed), request)
