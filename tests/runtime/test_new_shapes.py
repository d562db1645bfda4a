"""Feeds whose shapes keep changing: the same bits, few runs of the passes, and bounded memory."""

from unittest import mock

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console, errors
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler import pipeline
from kelpdist.compiler.plan import BlockLoop
from kelpdist.compiler.templates import BoundPlan
from kelpdist.runtime import plan_cache, planner, remarks
from tests.support.plans import last_plan_of
from tests.support.ranks import assert_identical

SHAPES = [(6, 21), (6, 30), (6, 23), (8, 27), (6, 40), (10, 19), (6, 9), (1, 22), (7, 33), (6, 25)]


@pytest.fixture
def passes():
    """Counts the runs of the passes, traced or plain."""
    with mock.patch.object(pipeline, "compile_step", wraps=pipeline.compile_step) as counting:
        yield counting


def language_model():
    text = kd.placeholder("int64", [None, None], "text")
    x = kd.layers.Dropout(0.2)(kd.layers.Embedding(9, 8)(text[:, :-1]), training=True)
    x += kd.layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(text[:, 1:], kd.layers.Dense(9)(x)))
    return text, [loss, kd.optimizers.SGD(0.1).minimize(loss)]


def trained(device):
    kd.set_seed(0)
    (text, step), session = language_model(), kd.Session(device=device)
    rng = np.random.default_rng(0)
    losses = [session.run(step, {text: rng.integers(9, size=shape)})[0] for shape in SHAPES]
    return losses, session.run(kd.trainable_variables())


def without_templates(program):
    with mock.patch.object(planner, "_PLAIN_SHAPES", 10**9):
        return run_on_threads(program, 1)[0]


@pytest.mark.parametrize(
    "device", ["numpy", pytest.param("opencl", marks=pytest.mark.very_slow)], indirect=True
)
def test_templates_change_no_bit(device):
    (got,) = run_on_threads(lambda: trained(device), 1)
    assert_identical(got, without_templates(lambda: trained(device)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "machines", [[0], [0, 0], [0, 1], pytest.param([0, 0, 0], marks=pytest.mark.very_slow)], ids=str
)
def test_templates_change_no_bit_in_blocks_and_on_ranks(machines, tiny_blocks):
    expected = without_templates(lambda: trained("cpu"))
    for got in run_on_threads(lambda: trained("cpu"), len(machines), machines=machines):
        assert_identical(got, expected)


def test_new_lengths_are_bound_without_the_passes(passes):
    (text, step), session = language_model(), kd.Session(device="numpy")
    for length in range(20, 40):
        session.run(step, {text: np.zeros((4, length), int)})
    assert passes.call_count == 3


def test_their_steps_are_not_even_built(tiny_blocks):
    x = kd.placeholder("float32", [None, 6])
    total, session = kd.reduce_sum(kd.square(x + 1), 0), kd.Session(device="cpu")
    for rows in range(60, 90):
        np.testing.assert_array_equal(session.run(total, {x: np.ones((rows, 6))}), [4 * rows] * 6)
    plans = [entry.alone.plan for entry in session._plans.entries.values()]
    assert sum(isinstance(x, BoundPlan) and "whole" not in vars(x) for x in plans) > 20
    assert any(isinstance(step, BlockLoop) for step in plans[-1].steps)


def test_fed_integers_that_decide_a_shape_are_bound_too(passes):
    x, count = kd.placeholder("float32", [50]), kd.placeholder("int32", [])
    mean, session = (
        kd.reduce_mean(x[: count + 1] * kd.ones([count + 1])),
        kd.Session(device="numpy"),
    )
    for last in range(5, 30):
        assert session.run(mean, {x: np.arange(50), count: last}) == last / 2
    assert passes.call_count == 3


def test_a_bound_plan_runs_on_each_device(device):
    x = kd.placeholder("float32", [None, None])
    mean, session = kd.reduce_mean(x * x, 0), kd.Session(device=device)
    for size in range(3, 9):
        np.testing.assert_array_equal(session.run(mean, {x: np.full((size, size + 2), 3)}), 9)
    assert isinstance(last_plan_of(session), BoundPlan)


def test_ranks_whose_templates_differ_plan_afresh(tiny_blocks):
    """Rank 1 has traced other sizes, and so might tile in another way."""

    def program():
        x, w = kd.placeholder("float32", [None, 6]), kd.Variable(np.ones(6, "float32"))
        train = kd.optimizers.SGD(2**-10).minimize(kd.reduce_sum(x * w))
        session = kd.Session(device="cpu")
        for rows in (20, 22, 24, 26, 28):
            session.run(train, {x: np.ones((rows, 6))})
            (planning,) = session._plans._planners.values()
            if rows == 24 and kd.rank() == 1:
                planning._templates.clear()
        return planning._templates[0].sizes, w.numpy().tolist(), last_plan_of(session).shared_bytes

    for origin, weights, shared_bytes in run_on_threads(program, 2):
        assert (origin, weights) == ((26, 6), [1 - 120 / 1024] * 6)
        assert shared_bytes


def test_a_template_does_not_hide_a_bad_feed():
    x, y = kd.placeholder("float32", [None], "x"), kd.placeholder("float32", [None], "y")
    total, session = kd.reduce_sum(x * y), kd.Session(device="numpy")
    for rows in range(5, 10):
        assert session.run(total, {x: np.ones(rows), y: np.ones(rows)}) == rows
    with pytest.raises(errors.ShapeError, match=r"\(4,\) and \(3,\) do not broadcast.*'y' \(3,\)"):
        session.run(total, {x: np.ones(4), y: np.ones(3)})
    assert session.run(total, {x: np.ones(4), y: [2]}) == 8


def test_a_bound_plan_explains_bad_input(passes):
    ids = kd.placeholder("int64", [None])
    rows, session = kd.gather(kd.Variable(np.ones((5, 2))), ids), kd.Session(device="cpu")
    for count in range(6, 10):
        session.run(rows, {ids: [0] * count})
    with pytest.raises(errors.OutOfRangeError, match="7"):
        session.run(rows, {ids: [0] * 11 + [7]})
    assert passes.call_count == 3


def test_tracing_stops_where_it_never_pays():
    x = kd.placeholder("float32", [None])
    digits = kd.graph.primitive.Primitive(
        "digits of the length",
        shape=lambda x: (),
        lower=lambda node: kd.constant(len(str(node.inputs[0].dims[0])), "float32"),
    )
    del kd.graph.primitive.PRIMITIVES[digits.name]
    result, session = digits(x), kd.Session(device="numpy")
    with mock.patch.object(planner, "StepTemplate", wraps=planner.StepTemplate) as traces:
        for rows in range(70, 130):
            assert session.run(result, {x: np.ones(rows)}) == len(str(rows))
    assert traces.call_count < 8


def test_the_cache_is_bounded_by_what_plans_cost(monkeypatch):
    def kept(fetch):
        session = kd.Session(device="numpy")
        for rows in range(1, 101):
            session.run(fetch, {x: np.ones((1, 1000 * rows))})
        return len(session._plans.entries)

    monkeypatch.setattr(plan_cache, "CACHE_BYTES", 2**24)
    x = kd.placeholder("float64", [None, None])
    assert kept(kd.reduce_sum(x)) == 100
    # Each of these plans holds a constant of up to 800 kB.
    assert 16 < kept(x * kd.cast(kd.range(kd.shape(x)[1]), "float64")) < 25


@pytest.mark.parametrize(
    ("seconds_between", "builds_ops", "expected"),
    [(0, False, "new shape or value of 'x'"), (0, True, "Build the ops once"), (100, False, None)],
)
def test_a_notice_when_planning_dominates(
    seconds_between, builds_ops, expected, monkeypatch, capsys
):
    now = [0.0]

    def slowly(*arguments, load=plan_cache.PlanCache._load):
        now[0] += 1
        return load(*arguments)

    monkeypatch.setattr(remarks, "time", mock.Mock(monotonic=lambda: now[0]))
    monkeypatch.setattr(plan_cache.PlanCache, "_load", slowly)
    monkeypatch.setattr(console, "_noticed", set())
    x = kd.placeholder("float32", [None], "x")
    total, session = kd.reduce_sum(x), kd.Session(device="numpy")
    for rows in range(80):
        now[0] += seconds_between
        session.run(kd.reduce_sum(x) if builds_ops else total, {x: np.ones(rows)})
    lines = capsys.readouterr().err.splitlines()
    assert [expected in line for line in lines] == ([True] if expected else [])
