"""The ranks of a machine form a kernel's gradient in blocks, with the bits of one process."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.native.steps import runs_in_blocks
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler.convolution.blocks import cost
from kelpdist.compiler.convolution.geometry import WEIGHTS, geometry_of
from kelpdist.compiler.convolution.methods import FOURIER, WINOGRAD, best_method
from kelpdist.compiler.costs import Costs, Link
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.target import Target, Tiling
from kelpdist.runtime.request import Request
from tests.support.plans import calls_of, last_plan_of
from tests.support.ranks import assert_identical

# The images without their batch, the kernel, the stride, and the method.
CONVOLUTIONS = {
    "winograd": ((8, 8, 53), (3, 3, 53, 70), 1, WINOGRAD),
    "winograd in subtrees": ((32, 32, 16), (3, 3, 16, 32), 1, WINOGRAD),
    "flat winograd": ((24, 1, 64), (3, 1, 64, 96), 1, WINOGRAD),
    "fourier": ((14, 14, 35), (5, 5, 35, 50), 1, FOURIER),
    "direct": ((9, 9, 20), (3, 3, 20, 37), 2, None),
    "grouped": ((6, 6, 12), (3, 3, 4, 15), 1, None),
    "depthwise": ((6, 6, 19), (3, 3, 1, 19), 1, None),
}


def training(image, kernel, stride, rows, dtype="float32"):
    """The kernel becomes its gradient, and a large variable changes too."""
    rng = np.random.default_rng(0)
    x = kd.placeholder(dtype, [None, *image])
    w, large = kd.Variable(rng.normal(0, 0.1, kernel), dtype=dtype), kd.Variable(np.ones(2**14))
    (gradient,) = kd.gradients(kd.reduce_sum(kd.square(kd.conv2d(x, w, stride, "same"))), [w])
    images = rng.normal(size=(rows, *image)).astype(dtype)
    images[:, 1:, :, ::3] = 0  # So that some gradients are only noise.
    return kd.group(kd.assign(w, gradient), kd.assign(large, 2 * large)), {x: images}, w


@pytest.mark.parametrize(
    ("ranks", "count", "dtype"),
    [
        (3, 3, "float32"),
        pytest.param(8, 1, "float32", marks=pytest.mark.slow),
        pytest.param(16, 1, "float32", marks=pytest.mark.slow),
        pytest.param(8, 2, "float64", marks=[pytest.mark.slow, pytest.mark.very_slow]),
    ],
)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_blocks_have_the_bits_of_the_whole(monkeypatch, threads, name, ranks, count, dtype):
    *sizes, method = CONVOLUTIONS[name]
    monkeypatch.setenv("KELPDIST_SPLIT", "gather")
    threads(count)

    def program():
        (train, feeds, w), session = training(*sizes, rows=37, dtype=dtype), kd.Session()
        session.run(train, feeds)
        return w.numpy(), calls_of(last_plan_of(session), "convolve_to_kernel")

    ((expected, (whole,)),) = run_on_threads(program, 1)
    images, features = (x.shape for x in whole.inputs)
    g = geometry_of(WEIGHTS, [images, expected.shape, features], whole.node.attrs)
    assert best_method(g) is method
    results = run_on_threads(program, ranks)
    for kernel, calls in results:
        assert_identical(kernel, expected)
        assert all(call.block for call in calls)
    assert sum(len(calls) for _, calls in results) > ranks // 2


def busiest_share(image, kernel, rows, machines, **options):
    """Of the work on the kernel's gradient; and whether its operands are gathered."""
    train, feeds, _ = training(image, kernel, 1, rows)
    step = Request(kd.get_default_graph(), [train], list(feeds)).step_for(list(feeds.values()))

    def work(*place):
        target = Target(*place, tiling=Tiling(1, runs_in_blocks), shares_memory=True, **options)
        plan, placements = compile_step(step, target)
        calls = calls_of(plan, "convolve_to_kernel")
        return sum(cost(x.node, x.block) for x in calls), bool(placements.from_operands)

    most, is_gathered = max(work(rank, machines) for rank in range(len(machines)))
    return most / work()[0], is_gathered


@pytest.mark.parametrize(
    ("image", "kernel", "rows"),
    [((14, 14, 32), (5, 5, 32, 64), 128), ((4, 4, 512), (3, 3, 512, 512), 32)],
)
def test_long_leaves_leave_no_rank_idle(image, kernel, rows):
    assert busiest_share(image, kernel, rows, [0] * 16, way="reduce")[0] >= 1 / 8
    assert busiest_share(image, kernel, rows, [0] * 16)[0] < 1 / 10


def test_large_operands_stay_where_each_rank_has_leaves_of_its_own():
    assert busiest_share((14, 14, 32), (5, 5, 32, 64), 128, [0] * 4) == (1 / 4, False)


@pytest.mark.parametrize(("gigabits", "expected"), [(1, False), (400, True)])
def test_between_hosts_idle_ranks_count_against_the_bytes(gigabits, expected):
    costs, machines = Costs(Link(1e-6, gigabits * 1e9 / 8)), [0] * 16 + [16] * 16
    shapes = (14, 14, 32), (5, 5, 32, 64)
    assert busiest_share(*shapes, 128, machines, costs=costs)[1] is expected
