import numpy as np
import pytest

import kelpdist as kd
from kelpdist import nesting
from kelpdist.comm.threads import run_on_threads
from tests.support.plain_session import PlainSession
from tests.support.random_graphs import program
from tests.support.ranks import TOLERANCE, assert_identical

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


def check_ranks(seed, size, expected, device=lambda: "numpy", machines=()):
    first, *others = run_on_threads(lambda: program(seed, device=device()), size, 60, machines)
    assert_same(first, expected)
    for other in others:
        assert_identical(other, first)


@pytest.mark.parametrize("seed", range(24))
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
    "seed", [2, 5, 7, *seeds(range(8, 24), slow), *seeds(range(24, 200), very_slow)]
)
def test_blocks_and_shared_memory_change_nothing(seed, tiny_blocks):
    expected = program(seed, session=PlainSession)
    assert_same(program(seed, device="cpu"), expected)
    machines = [[0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1, 1, 1]][seed % 4]
    check_ranks(seed, len(machines), expected, lambda: "cpu", machines)


@pytest.mark.parametrize("seed", seeds(range(24, 100), slow) + seeds(range(100, 500), very_slow))
def test_many_more_seeds(seed):
    test_compiled_steps_equal_plain_evaluation_on_any_rank_count(seed)
