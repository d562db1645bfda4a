"""On ``cpu``, loops also reduce their rows and compute cheap values again. No bit depends on it."""

import platform
import shutil

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.compiler import pipeline
from kelpdist.compiler.plan import BlockLoop, Map
from kelpdist.compiler.scheduling import fusion
from tests.support.plans import last_plan_of
from tests.support.ranks import assert_close, assert_identical
from tests.support.same_bits import Layout, assert_same_bits


def rms_norm(x):
    return x * kd.rsqrt(kd.reduce_mean(kd.square(x), -1, keepdims=True) + 1e-6)


def masked_softmax(x):
    return kd.activations.softmax(kd.where(x[0] > -1, x, -1e30))


def transposed(x):
    return kd.activations.log_softmax(kd.transpose(x, [0, 2, 1]))


def only_a_value_a_row(x):
    return kd.reduce_logsumexp(x, -1) * kd.reduce_min(kd.tanh(x), -1)


def in_two_types(x):
    wide = kd.cast(x, "float64")
    return kd.cast(wide - kd.reduce_max(wide * wide, -1, keepdims=True), "float32")


def of_a_broadcast(x):
    return x * kd.reduce_sum(kd.broadcast_to(x[..., :1], kd.shape(x)), -1, keepdims=True)


def layer_norm(x):
    return kd.layers.LayerNormalization()(x)


def two_lengths(x):
    return x / kd.reduce_sum(kd.exp(x[..., :-1]), -1, keepdims=True)


RARER = [masked_softmax, transposed, only_a_value_a_row, in_two_types, of_a_broadcast, two_lengths]


def without_row_loops(monkeypatch):
    monkeypatch.setattr(pipeline, "fuse", lambda local, for_caches: fusion.fuse(local))


def simple_steps(session):
    for step in last_plan_of(session).steps:
        yield from (x.step for x in step.body) if isinstance(step, BlockLoop) else [step]


@pytest.mark.parametrize(
    "function",
    [layer_norm, *(pytest.param(each, marks=pytest.mark.slow) for each in [rms_norm, *RARER])],
)
def test_the_bits_are_those_of_separate_kernels(function, monkeypatch, threads):
    threads(2)
    cases = []
    for shape in (2, 3, 9), (7, 9, 64), (5, 33, 203), (1, 8, 1500):
        x = kd.placeholder("float32", [None, *shape[1:]])
        y = function(x)
        g, draw = kd.placeholder("float32", y.shape), np.random.default_rng(0).standard_normal
        feeds = {x: draw(shape), g: draw((shape[0], *y.shape[1:]))}
        cases.append(([y, *kd.gradients(y, [x], g)], feeds))

    def results(device):
        session = kd.Session(device=device)
        return session, [session.run(*case) for case in cases]

    session, fused = results("cpu")
    assert any(isinstance(x, Map) and x.formula.by_rows for x in simple_steps(session))
    assert_close(fused, results("numpy")[1])
    without_row_loops(monkeypatch)
    assert_identical(fused, results("cpu")[1])


@pytest.mark.parametrize("function", [kd.activations.softmax, layer_norm, rms_norm])
def test_a_function_is_one_loop_and_its_gradient_another(function):
    x, kernel = kd.placeholder("float32", [None, 48]), kd.Variable(np.ones((48, 48), "float32"))
    y = function(x) @ kernel
    session = kd.Session(device="cpu")
    session.run(kd.gradients(y, [x], y), {x: np.ones((8, 48))})
    kinds = [
        "loop" if isinstance(step, Map) else step.node.primitive.name
        for step in simple_steps(session)
    ]
    assert kinds == ["loop", "matmul", "matmul", "loop"]


def trained():
    with kd.Graph().as_default():
        x = kd.placeholder("float32", [None, 20, 12])
        hidden = kd.layers.Dense(75, "gelu")(x)
        y = kd.layers.Dense(12, "softmax")(layer_norm(hidden) + rms_norm(hidden))
        train = kd.optimizers.Adam().minimize(kd.reduce_mean(x * y))
        session, rows = kd.Session(device="cpu"), np.random.default_rng(0).random((37, 20, 12))
        return {count: session.run([train, y], {x: rows[:count]})[1] for count in (37, 2, 36)}


@pytest.mark.slow
def test_ranks_change_no_bit():
    assert_same_bits(trained, [Layout("000"), Layout("01", threads=2)])


@pytest.mark.very_slow
@pytest.mark.parametrize(("compiler", "flags"), [("clang", ""), ("cc", "-mno-avx512f")])
def test_compilers_and_vector_widths_change_no_bit(compiler, flags, monkeypatch):
    if not shutil.which(compiler) or (flags and platform.machine() != "x86_64"):
        pytest.skip(f"there is no {compiler} {flags}")
    usual = trained()
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("KELPDIST_CFLAGS", flags)
    assert_identical(trained(), usual)


@pytest.mark.parametrize("length", [2, 19, 67, 5000])
def test_extremes_keep_special_values_at_any_position(length):
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 3, -3], np.float32)
    rows = np.tile(specials[:, None, None, None], (1, len(specials), 3, length))
    for place, column in enumerate([0, length // 2, length - 1]):
        rows[:, :, place, column] = specials
    x = kd.placeholder("float32", rows.shape)
    got = kd.Session(device="cpu").run([kd.reduce_max(x, -1), kd.reduce_min(x, -1)], {x: rows})
    np.testing.assert_array_equal(got, [rows.max(-1), rows.min(-1)])


def test_a_variable_is_normalized_in_place():
    start = np.random.default_rng(0).standard_normal((300, 100)).astype(np.float32)
    rows, lengths = kd.Variable(start), kd.Variable(np.ones((300, 1), np.float32))
    norms = kd.sqrt(kd.reduce_sum(rows * rows, -1, keepdims=True))
    step = [kd.assign(rows, (rows + lengths) / norms), kd.assign(lengths, norms)]
    kd.Session(device="cpu").run(step)
    wanted = np.linalg.norm(start, axis=-1, keepdims=True)
    assert_close([rows.numpy(), lengths.numpy()], [(start + 1) / wanted, wanted])


def test_batch_normalization_stores_nothing_but_its_result(monkeypatch):
    depth, shape, make = 8, (512, 64), kd.layers.BatchNormalization

    def run():
        with kd.Graph().as_default():
            x = kd.placeholder("float32", [None, shape[1]])
            net = kd.Sequential([y for _ in range(depth) for y in (kd.layers.Dense(64), make())])
            train = kd.optimizers.SGD().minimize(kd.reduce_mean(net(x, training=True) * x))
            session = kd.Session(device="cpu")
            session.run(train, {x: np.random.default_rng(0).random(shape)})
            return net.get_weights(), last_plan_of(session).arena_bytes / (4 * np.prod(shape))

    values, arrays = run()
    assert arrays < 2 * depth + 6  # A product and a result for each layer, and a few besides.
    without_row_loops(monkeypatch)
    plain_values, plain_arrays = run()
    assert plain_arrays > 3 * depth
    assert_identical(values, plain_values)
