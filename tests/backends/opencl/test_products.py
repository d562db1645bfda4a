"""Products add in one order, whatever the tile, the number of parts and the number of ranks."""

import itertools

import pytest

import kelpdist as kd
from kelpdist.backends.opencl import products
from kelpdist.backends.opencl.tiles import possible_levels
from kelpdist.comm.threads import run_on_threads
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


@pytest.mark.parametrize("style", ["groups", pytest.param("loops", marks=slow)])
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
