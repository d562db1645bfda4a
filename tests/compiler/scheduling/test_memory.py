"""The arena, the order of writes to variables, and graphs of great depth."""

import itertools
import tracemalloc

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import OutOfRangeError
from kelpdist.memory.storage import ALIGNMENT
from tests.support.plans import Classifier, plan_of
from tests.support.random_graphs import Builder


def lifetimes(plan):
    """The first and last moment at which each buffer in the arena is used."""
    moments = [[feed.view for feed in plan.feeds]]
    for phase in plan.phases:
        moments += [[*step.inputs, *step.outputs] for step in phase.steps]
        moments.append([exchange.message for exchange in phase.collectives])
    spans = {}
    for now, views in enumerate([*moments, plan.results]):
        for view in views:
            if view.buffer.owner is None and view.size:
                spans[view.buffer] = spans.get(view.buffer, (now,))[0], now
    return spans


@pytest.mark.parametrize("seed", range(12))
def test_buffers_never_overlap_while_alive(seed):
    builder = Builder(seed, "float32")
    train, results = builder.build()
    plan = plan_of([train, *results], builder.feeds(), 0, 1 + seed % 3, alike=seed % 2)
    spans = lifetimes(plan)
    for buffer in spans:
        assert buffer.arena_offset % ALIGNMENT == 0
        assert 0 <= buffer.arena_offset <= plan.arena_bytes - buffer.nbytes
    for a, b in itertools.permutations(spans, 2):
        if a.arena_offset <= b.arena_offset < a.arena_offset + a.nbytes:
            assert spans[a][1] < spans[b][0] or spans[b][1] < spans[a][0]
    for view in (view for step in plan.steps for view in (*step.inputs, *step.outputs)):
        reach = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        assert view.offset + sum(min(0, each) for each in reach) >= 0
        last = view.offset + sum(max(0, each) for each in reach)
        assert last * view.dtype.itemsize < view.buffer.nbytes


def test_the_arena_reuses_memory():
    x = y = kd.placeholder("float32", [None, 64])
    for _ in range(20):
        y = kd.tanh(y @ np.eye(64))
    assert plan_of([y], {x: np.ones((16, 64))}).arena_bytes == 2 * 16 * 64 * 4


def test_a_steady_step_allocates_no_arrays():
    net = Classifier(lambda x: kd.dropout(x, 0.5), features=200, hidden=300, classes=100)
    feeds = net.feeds(512)

    def peak_on(device):
        session = kd.Session(device=device)
        session.run(net.step, feeds)
        tracemalloc.start()
        try:
            session.run(net.step, feeds)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python's own small objects come to less than a single float for each row of the batch.
    assert peak_on("cpu") < 512 * 4
    assert peak_on("numpy") > 512 * 300 * 4


@pytest.mark.on_opencl
def test_reads_see_the_values_from_before_the_step(device):
    start = np.arange(27, dtype="float32").reshape(3, 3, 3)
    a, b, c = (kd.Variable(each) for each in start)
    step = kd.group(kd.assign(a, b), kd.assign(b, a), kd.assign(c, c.T + c[0] + a))
    _, old = kd.Session(device=device).run([step, c[::-1]])
    np.testing.assert_array_equal(old, start[2, ::-1])
    expected = [start[1], start[0], start[2].T + start[2, 0] + start[0]]
    np.testing.assert_array_equal([a.numpy(), b.numpy(), c.numpy()], expected)


@pytest.mark.on_opencl
def test_a_failed_step_changes_no_variable(device):
    count, at = kd.Variable(0), kd.placeholder("int64", [None])
    step = [kd.assign_add(count, 1), kd.gather([1.0, 2.0], at)]
    with pytest.raises(OutOfRangeError, match=r"test_memory\.py:\d+.*index 2 is out of range"):
        kd.Session(device=device).run(step, {at: [0, 2]})
    assert count.numpy() == 0


def test_a_chain_of_5000_nodes_needs_no_recursion():
    x = y = kd.placeholder("float64", [None])
    for _ in range(2500):
        y = -kd.sin(y)
    fetches = [y, *kd.gradients(y, x)]
    value, slope = np.array([0.5, 1.0]), 1
    got = kd.Session(device="numpy").run(fetches, {x: value})
    for _ in range(2500):
        value, slope = -np.sin(value), slope * -np.cos(value)
    np.testing.assert_allclose(got, [value, slope], rtol=1e-10)


def test_a_shape_from_a_long_chain_needs_no_recursion():
    x = kd.placeholder("float32", [None, 2])
    sizes = kd.shape(x)
    for _ in range(1500):
        sizes = kd.identity(sizes)
    assert kd.zeros(sizes).shape == (None, 2)
