"""Products add in one order, whatever the tile, the number of parts and the number of ranks."""

import itertools

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import nesting
from kelpdist.backends.opencl import product_stages, products
from kelpdist.backends.opencl.tiles import possible_levels
from kelpdist.comm.threads import run_on_threads
from tests.support.described_gpu import launch_count, planned
from tests.support.opencl import SMALL_TILE, STYLES, Cases, all_tiles, pretend
from tests.support.ranks import assert_close, assert_identical

pytestmark = pytest.mark.usefixtures("opencl")
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow


def add_batch_sum(cases, rows, terms, height, width):
    """A weight's gradient, whose sum follows the batch's tree."""
    x, g = (kd.placeholder("float32", [None, terms, n]) for n in (height, width))
    for fed in (x, g):
        cases.feeds[fed] = cases.rng.normal(size=(rows, *fed.shape[1:])).astype("float32")
    x, g = kd.reshape(x, [-1, height]), kd.reshape(g, [-1, width])
    cases.add("batch sum", kd.transpose(x) @ g)


def long_sums():
    cases = Cases()
    add_batch_sum(cases, 37, 3, 5, 7)  # Many short leaves, at two depths.
    add_batch_sum(cases, 5, 519, 9, 6)  # Each leaf has three chains.
    add_batch_sum(cases, 7, 300, 5, 2)  # Too thin for a tile.
    images = cases.rows(cases.rng.normal(size=(11, 19, 17, 3)))
    y = kd.conv2d(images, kernel := cases.floats(2, 2, 3, 5), 1, "VALID")
    cases.add(
        "kernel", *kd.gradients(y, [kernel], cases.rows(cases.rng.normal(size=(11, 18, 16, 5))))
    )
    cases.add("one leaf", kd.transpose(cases.floats(2101, 35)) @ cases.floats(2101, 19))
    return cases


def test_the_number_of_parts_changes_no_bit(monkeypatch):
    cases, results = long_sums(), []
    pretend(monkeypatch, STYLES["groups"] | {"compute_units": 2**20}, tile=SMALL_TILE)
    for most in (0, 1, 3, 9):

        def levels(product, dtype, *_, most=most):
            return possible_levels(product, dtype)[: most + 1]

        monkeypatch.setattr(products, "possible_levels", levels)
        monkeypatch.setattr(products, "tile_and_levels", lambda *a: (SMALL_TILE, levels(*a)[-1]))
        results.append(cases.run("opencl"))
    pretend(monkeypatch, STYLES["loops"], tile=all_tiles(*pretend(monkeypatch, STYLES["loops"]))[0])
    assert_close(results[0], cases.run("numpy"))
    for other in [*results[1:], cases.run("opencl")]:
        assert_identical(other, results[0])


def test_three_ranks_add_a_product_as_one_does(monkeypatch):
    pretend(monkeypatch, STYLES["groups"], tile=SMALL_TILE)
    (alone,) = run_on_threads(lambda: long_sums().run("opencl"), 1)
    assert_identical(run_on_threads(lambda: long_sums().run("opencl"), 3), [alone] * 3)


@slow
@pytest.mark.parametrize("style", ["loops", pytest.param("groups", marks=very_slow)])
def test_all_tiles_give_the_same_bits(style, monkeypatch):
    cases, results = Cases(), []
    cases.add("product", cases.floats(131, 532) @ cases.floats(532, 135))
    for tile in all_tiles(*pretend(monkeypatch, STYLES[style])):
        pretend(monkeypatch, STYLES[style], tile=tile)
        results.append(cases.run("opencl"))
    assert len(results) > 1
    assert_close(results[0], cases.run("numpy"))
    for other in results[1:]:
        assert_identical(other, results[0])


@pytest.mark.parametrize("style", ["groups", pytest.param("loops", marks=very_slow)])
def test_the_phases_of_strided_image_gradients(style, monkeypatch):
    """Some meet no weight, and some have no pixel."""
    pretend(monkeypatch, STYLES[style], tile=SMALL_TILE if style == "groups" else None)
    cases = Cases()
    for stride, window, dilation, before in itertools.product((2, 3, 6), (1, 3), (1, 2, 3), (0, 2)):
        x, w = cases.floats(2, 7, 5, 5), cases.floats(window, 2, 5, 3)
        y = kd.conv2d(x, w, (stride, 8 - stride), [[before, 1], [1, before]], dilations=dilation)
        cases.add("images", *kd.gradients(y, [x], cases.floats(*y.shape)))
    x, w = cases.floats(1, 5, 5, 10), cases.floats(3, 3, 5, 302)  # Sums of unlike depths.
    y = kd.conv2d(x, w, 2, "SAME")
    cases.add("groups", *kd.gradients(y, [x], cases.floats(*y.shape)))
    cases.assert_as_on_numpy()


@very_slow
def test_an_epilogue_saves_a_launch_and_changes_no_bit(monkeypatch):
    def launches():
        return launch_count(planned(nesting.leaves(cases.fetches), cases.feeds))

    pretend(monkeypatch, STYLES["groups"], tile=SMALL_TILE)
    monkeypatch.setattr(products, "tile_and_levels", lambda p, *_: (SMALL_TILE, p.depth))
    cases = Cases()
    cases.epilogues()
    joined, fewer = cases.run("opencl"), launches()
    assert_close(joined, cases.run("numpy"))
    monkeypatch.setattr(product_stages, "epilogue_of", lambda *_: None)
    assert launches() == fewer + 3
    assert_identical(cases.run("opencl"), joined)


def test_what_cannot_be_an_epilogue():
    x, column = kd.placeholder("float32", [8, 8]), kd.placeholder("float32", [8, 1])
    feeds, v = {x: np.zeros((8, 8)), column: np.zeros((8, 1))}, kd.Variable(np.zeros((8, 8), "f4"))
    y = x @ x
    assert launch_count(planned([y + x], feeds)) == 1
    for fetch in (y + kd.transpose(y), y + kd.transpose(x), y + column, -y[1:], v.assign(-y)):
        assert launch_count(planned([fetch], feeds)) == 2


def _trained_network():
    """With every kind of sum over the batch that a convolutional network has."""
    model = kd.Sequential(
        [
            kd.layers.Conv2D(8, 3, padding="same", activation="relu"),
            kd.layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False),
            kd.layers.BatchNormalization(),
            kd.layers.Flatten(),
            kd.layers.Dropout(0.2),
            kd.layers.Dense(5),
        ]
    )
    x, y = kd.placeholder("float32", [None, 18, 17, 4]), kd.placeholder("int64", [None])
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(y, model(x, training=True)))
    step, rng = kd.optimizers.Adam().minimize(loss), np.random.default_rng(0)
    session, losses = kd.Session(device="opencl", strict=True), []
    for _ in range(3):
        feeds = {x: rng.normal(size=(23, *x.shape[1:])), y: rng.integers(5, size=23)}
        losses.append(session.run([step, loss], feeds)[1])
    return losses, model.get_weights()


@very_slow
def test_training_has_the_same_bits_on_one_rank_and_on_three(monkeypatch):
    pretend(monkeypatch, STYLES["groups"] | {"compute_units": 132}, tile=SMALL_TILE)
    (alone,) = run_on_threads(_trained_network, 1)
    assert_identical(run_on_threads(_trained_network, 3), [alone] * 3)
