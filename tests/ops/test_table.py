"""Every check that a row of tests/cases/ops_*.py gets."""

import inspect
import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import KelpWarning
from kelpdist.graph.primitive import PRIMITIVES, Primitive
from tests.support.op_table import families, weighted_total, weights_like
from tests.support.ranks import assert_close, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

FAMILIES = families()
ROWS = [row for module in FAMILIES.values() for row in module.ROWS]
FLOATS = ("float32", "float64")
STEP = 1e-6


def rows(condition=lambda row: True):
    return pytest.mark.parametrize("row", list(filter(condition, ROWS)), ids=repr)


def differentiable(order):
    def condition(row):
        return row.expected and row.derivatives >= order and any(not x.dtype for x in row.inputs)

    return condition


def differences(function, array):
    """The gradient by central differences, moving each element of ``array`` in place."""
    slopes = np.zeros_like(array)
    for at in np.ndindex(array.shape):
        middle = array[at]
        array[at] = middle + STEP
        above = function()
        array[at] = middle - STEP
        slopes[at] = (above - function()) / (2 * STEP)
        array[at] = middle
    return slopes


def run_or_zeros(session, gradients, feeds):
    pairs = zip(gradients, feeds.values(), strict=True)
    return [np.zeros_like(x) if g is None else session.run(g, feeds) for g, x in pairs]


@rows(lambda row: row.expected)
def test_value_is_numpys(row):
    for dtype in FLOATS:
        results, _, feeds = row.graph(dtype)
        values = kd.Session(device="numpy").run(results, feeds)
        assert_close(values, row.twin(feeds.values()))
        for result, value in zip(results, values, strict=True):
            assert result.dtype == value.dtype
            assert kd.graph.shapes.compatible(result.shape, value.shape)


@rows(differentiable(1))
def test_gradient_matches_finite_differences(row):
    _, gradients, feeds = row.graph("float64")
    got = run_or_zeros(kd.Session(device="numpy"), gradients, feeds)
    for gradient, array in zip(got, feeds.values(), strict=True):
        if array.dtype.kind == "f" and np.isfinite(array).all():
            expected = differences(lambda: weighted_total(row.twin(feeds.values())), array)
            np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7, strict=True)


@rows(differentiable(2))
def test_second_derivative_matches_finite_differences(row):
    _, gradients, feeds = row.graph("float64")
    gradients = [g for g in gradients if g is not None]
    if not gradients:
        return
    session, rng = kd.Session(device="numpy"), np.random.default_rng(0)
    second = kd.gradients(gradients, list(feeds), [weights_like(g) for g in gradients])
    for got, (fed, array) in zip(run_or_zeros(session, second, feeds), feeds.items(), strict=True):
        if array.dtype.kind == "f":
            way = rng.normal(size=array.shape)
            above, below = (
                weighted_total(session.run(gradients, feeds | {fed: array + step * way}))
                for step in (STEP, -STEP)
            )
            slope = (above - below) / (2 * STEP)
            assert np.sum(got * way) == pytest.approx(slope, rel=1e-6, abs=1e-7)


def run_family(family, dtype, device):
    """One plan for the whole family, since each plan costs a run of the device's compiler."""
    with kd.Graph().as_default():
        fetches, feeds = {}, {}
        for row in FAMILIES[family].ROWS:
            fetches[row.name], fed = row.fetches(dtype)
            feeds |= fed
        return kd.Session(device=device).run(fetches, feeds)


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.on_opencl), "float64"])
@pytest.mark.parametrize("family", FAMILIES)
def test_device_agrees_with_numpy(family, dtype, device):
    if device == "numpy":
        pytest.skip("it is the reference")

    got, wrong = run_family(family, dtype, device), {}
    for name, expected in run_family(family, dtype, "numpy").items():
        try:
            assert_close(got[name], expected)
        except AssertionError as error:
            wrong[name] = str(error)
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())


@pytest.mark.parametrize("family", FAMILIES)
def test_blocks_agree_with_numpy(family, tiny_blocks):
    test_device_agrees_with_numpy(family, "float32", "cpu")


@pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")
@table_jobs(quick=[Layout("010")])
@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_have_the_bits_of_one_process(family, jobs):
    assert_same_bits(lambda: run_family(family, "float32", "cpu"), jobs)


def program_of(row, **options):
    return lambda: kd.Session(device="numpy", **options).run(*row.fetches("float64"))


@rows(lambda row: row.splits)
def test_nothing_runs_whole(row):
    run_on_threads(program_of(row, strict=True), 2)


@pytest.mark.slow
@rows(lambda row: row.splits)
def test_ranks_agree_on_numpy(row):
    assert_ranks_agree(program_of(row, strict=True))


@rows(lambda row: not row.splits)
def test_ranks_agree_and_warn_where_rows_mix(row):
    with pytest.warns(KelpWarning, match=r"\(op\w+\.py:\d+\).* cannot be split"):
        assert_ranks_agree(program_of(row))


def test_rows_have_distinct_names():
    assert len({row.name for row in ROWS}) == len(ROWS)


def print_a_large_batch():
    x = kd.placeholder("float32", [None, 2**14])
    kd.Session(device="numpy").run(kd.debug_print(-x), {x: np.ones((2, 2**14))})


def attend_with_a_cache():
    x, cache = np.ones((1, 1, 2)), kd.layers.KeyValueCache(1, 1)
    kd.Session(device="numpy").run(kd.layers.MultiHeadAttention(1, 2)(x, x, cache=cache))


@pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")
def test_every_primitive_is_reached(monkeypatch):
    reached, call = {"variable"}, Primitive.__call__

    def recording(primitive, *inputs, **attrs):
        reached.add(primitive.name)
        return call(primitive, *inputs, **attrs)

    monkeypatch.setattr(Primitive, "__call__", recording)
    for row in ROWS:
        run_on_threads(program_of(row), 1 if {"all_reduce", "all_to_all"} <= reached else 2)
    run_on_threads(print_a_large_batch, 2)
    attend_with_a_cache()
    without_a_value = {"group", "report", "initialize"}
    only_on_cpu = {"attention_forward", "attention_backward"}
    assert set(PRIMITIVES) - reached == without_a_value | only_on_cpu


def test_every_public_op_has_a_row():
    public = {name for name in kd.__all__ if getattr(kd, name) is getattr(kd.ops, name, None)}
    sources = "".join(inspect.getsource(module) for module in FAMILIES.values())
    missing = public.difference(re.findall(r"\bkd\.(\w+)", sources))
    without_a_value = {name for name in public if "variables" in name} | {"group", "no_op"}
    assert missing == without_a_value | {"placeholder"}
