"""The kernels that only a GPU gets: joined and merged steps, attention, and tables' ids."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.opencl import cells
from kelpdist.backends.opencl.merging import Together
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import OutOfRangeError
from kelpdist.ops.rows import distinct
from tests.support.described_gpu import host_steps, launch_count, planned
from tests.support.opencl import SMALL_TILE, STYLES, Cases, pretend
from tests.support.ranks import assert_close, assert_identical

slow, very_slow = pytest.mark.slow, pytest.mark.very_slow


@pytest.fixture
def gpu(request, opencl, monkeypatch):
    """Takes further changes to the device as its parameter."""
    pretend(monkeypatch, STYLES["groups"] | getattr(request, "param", {}))


WITH_AND_WITHOUT_FLOAT64 = pytest.mark.parametrize(
    "gpu",
    [{}, pytest.param({"float64": False}, marks=very_slow)],
    indirect=True,
    ids=["", "dfloat"],
)


@slow
@WITH_AND_WITHOUT_FLOAT64
def test_normalizations_and_their_gradients(gpu):
    cases = Cases()
    for rows, width in [(37, 10), (3, 4096), (301, 67)]:
        cases.normalizations(rows, width)
    cases.assert_as_on_numpy()


@very_slow
@pytest.mark.parametrize(
    ("dtype", "widths", "options"),
    [
        ("float32", (20, 9), {"is_causal": True, "query_offset": [-70, 5], "dropout": 0.25}),
        ("float32", (131, 70), {"bias_rows": 131, "past": 70}),
        ("float64", (5, 67), {"bias_rows": 1, "is_causal": True}),
    ],
)
def test_attention_and_its_gradients(dtype, widths, options, gpu):
    cases = Cases(dtype)
    cases.attention(131, 150, widths, **options)
    cases.assert_as_on_numpy()


def test_attention_over_few_steps_takes_smaller_work_groups():
    def groups(rows, steps):
        x = kd.placeholder("float32", [rows, steps, 2, 16])
        plan = planned([kd.dot_product_attention(x, x, x)], {x: np.zeros(x.shape)})
        return [launch.group for _, work in plan.steps for launch in work]

    assert groups(1, 32) == groups(500, 32) == [64] and groups(1, 33) == [256]


def test_attention_takes_memory_in_proportion_to_the_length():
    def arena_bytes(steps):
        x = kd.placeholder("float32", [1, steps, 2, 16])
        gradients = kd.gradients(kd.dot_product_attention(x, x, x, is_causal=True), [x])
        return planned(gradients, {x: np.zeros(x.shape)}).plan.arena_bytes

    assert arena_bytes(4096) < 4.1 * arena_bytes(1024) < 4096**2


@pytest.mark.parametrize("style", ["groups", pytest.param("loops", marks=very_slow)])
def test_distinct_ids_and_sampled_classes_are_those_of_numpy(style, opencl, monkeypatch):
    pretend(monkeypatch, STYLES[style])
    cases = Cases()
    for count, limit in [(0, 5), (1, 1), (32, 3), (2311, 900), (300, 2**40)]:
        cases.repeated_ids(count, limit)
    cases.repeated_ids(700, 90, ranks=3, padded=True, cuts=(13, 13, 512))
    for count, classes in [(1, 1), (40, 40), (700, 1_000_000)]:
        cases.sampled_classes(count, classes)
    cases.assert_as_on_numpy()

    ids = kd.placeholder("int64", [3])
    for bad, padded in [(-1, False), (-2, True), (5, True)]:
        with pytest.raises(OutOfRangeError, match=f"index {bad} "):
            kd.Session(device="opencl").run(distinct(ids, 5, padded=padded).ids, {ids: [0, bad, 4]})


@very_slow
def test_segments_running_sums_and_sorting(gpu):
    cases = Cases()
    cases.segments(13, 301, 37)
    cases.orderings(3, 301)
    cases.assert_as_on_numpy()


@very_slow
@pytest.mark.parametrize("gpu", [{"float64": False}], indirect=True)
def test_classes_are_drawn_without_float64(gpu):
    cases = Cases()
    cases.sampled_classes(700, 1_000_000)
    cases.assert_as_on_numpy()


def test_a_sampled_softmax_trains_without_the_host():
    x, labels = kd.placeholder("float32", [None, 8]), kd.placeholder("int64", [None])
    table = kd.Variable(np.zeros((5000, 8), "float32"))
    loss = kd.reduce_mean(kd.losses.sampled_softmax_cross_entropy(labels, x, table, num_sampled=20))
    step = kd.optimizers.SGD(0.1, global_clipnorm=1).minimize(loss)
    assert not host_steps(planned([step], {x: np.zeros((32, 8)), labels: np.zeros(32)}))


def _sums(device):
    """Terms of very unlike sizes, so that any other order would show, even in 64 bits."""
    cases = Cases("float64")
    for shape in [(203,), (37, 50, 9), (1100, 40), (5, 3000)]:
        x = cases.rows(cases.rng.normal(size=shape) * 10.0 ** cases.rng.integers(8, size=shape))
        cases.fetches[f"batch {shape}"] = kd.reduce_sum(x, list(range(max(len(shape) - 1, 1))))
        cases.fetches[f"all {shape}"] = kd.reduce_sum(x)
        cases.fetches[f"rows {shape}"] = kd.reduce_sum(kd.transpose(x), list(range(len(shape) - 1)))
    cases.tables(37, 5, 11)
    return cases.run(device)


@slow
def test_sums_have_the_same_bits_on_one_rank_and_on_three(gpu):
    (alone,), on_cpu = run_on_threads(lambda: _sums("opencl"), 1), _sums("cpu")
    assert_close(alone, on_cpu)
    tables = [name for name in alone if name.startswith("table")]
    assert len(tables) == 2
    assert_identical([alone[name] for name in tables], [on_cpu[name] for name in tables])
    for each in run_on_threads(lambda: _sums("opencl"), 3):
        assert_identical(each, alone)


@slow
def test_a_fused_cell_has_the_bits_of_its_product_and_its_map(opencl, monkeypatch):
    pretend(monkeypatch, STYLES["groups"], tile=SMALL_TILE)
    cases = Cases()
    cases.recurrence(11, 261, gates=4)
    cases.assert_as_on_numpy()
    fused = cases.run("opencl")
    monkeypatch.setattr(cells, "_MOST_WORK", 0)
    assert_identical(cases.run("opencl"), fused)


def _recurrent(name, steps, all_steps):
    x = kd.placeholder("float32", [None, steps, 8])
    layer = getattr(kd.layers, name)(16, return_sequences=all_steps)
    y = layer(x)
    values = np.random.default_rng(0).normal(size=(5, steps, 8))
    return [y, *kd.gradients(y, [x, *layer.weights])], {x: values}


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
@pytest.mark.parametrize("all_steps", [True, False])
def test_a_recurrent_step_takes_one_launch_each_way(name, all_steps):
    shorter, longer = (launch_count(planned(*_recurrent(name, n, all_steps))) for n in (5, 6))
    assert longer == shorter + 2


@very_slow
def test_recurrent_layers_and_their_gradients(opencl, monkeypatch):
    pretend(monkeypatch, STYLES["groups"], tile=SMALL_TILE)
    cases = Cases()
    for name, steps, all_steps in [("LSTM", 4, False), ("GRU", 3, True), ("GRU", 2, False)]:
        cases.fetches[f"{name} {steps}"], feeds = _recurrent(name, steps, all_steps)
        cases.feeds |= feeds
    cases.assert_as_on_numpy()


def _updates():
    """More variables than a kernel has arguments, and a swap, in which the order matters."""
    variables = [kd.Variable(np.arange(3 * n + 2, dtype="float32")) for n in range(130)]
    first, second = kd.Variable([1, 2]), kd.Variable([3, 4])
    updates = [each.assign(each * each) for each in variables]
    return [*variables, first, second], kd.group(
        *updates, first.assign(second), second.assign(first)
    )


def test_many_updates_share_a_launch_within_the_limit_on_arguments():
    plan = planned([_updates()[1]], {})
    shared = [step for step, _ in plan.steps if isinstance(step, Together)]
    assert sorted(len(step.steps) for step in shared) == [2, 7, 123]
    assert launch_count(plan) == 5


def test_updates_that_share_a_launch_reach_their_own_variables(gpu):
    variables, step = _updates()
    kd.Session(device="opencl").run(step)
    *squared, first, second = (each.numpy() for each in variables)
    assert_identical(squared, [np.arange(len(x), dtype="float32") ** 2 for x in squared])
    assert (first.tolist(), second.tolist()) == ([3, 4], [1, 2])
