"""Both styles of kernel, at sizes that end within a tile, a span, a run or a segment."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.opencl import clblast, work
from kelpdist.backends.opencl.tiles import tiles_for
from kelpdist.errors import OutOfRangeError
from tests.support.opencl import SMALL_TILE, STYLES, Cases, pretend
from tests.support.plans import Classifier
from tests.support.ranks import assert_identical

pytestmark = pytest.mark.usefixtures("opencl")
slow = pytest.mark.slow


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=slow)])
@pytest.mark.parametrize("style", STYLES)
def test_awkward_sizes(style, dtype, monkeypatch):
    pretend(monkeypatch, STYLES[style], tile=SMALL_TILE if style == "groups" else None)
    cases = Cases(dtype)
    for sizes in [(131, 67, 75), (5, 1031, 9), (523, 300, 261), (37, 530, 3), (9, 7, 5, 2, 3)]:
        cases.product(*sizes)
    cases.product(4, 0, 5)
    cases.add("integers", cases.whole_numbers(9, 5, 300) @ cases.whole_numbers(9, 300, 7))
    cases.convolution((3, 13, 11, 5), (3, 2, 5, 37))
    cases.convolution((2, 9, 10, 24), (5, 3, 12, 16), strides=(2, 3))
    cases.convolution((2, 12, 9, 36), (3, 3, 36, 8), 2, [[2, 0], [1, 3]], dilations=(2, 3))
    cases.convolution((5, 9, 7, 67), (3, 3, 1, 134))
    cases.pooling((2, 7, 9, 67), (3, 2), (2, 1))
    for sizes in [(1, 70001, 1), (3, 1100, 67), (301, 10, 1), (2, 9001, 3), (5, 131, 1)]:
        cases.reductions(*sizes)
    cases.lookups(11, 2051, 23)
    cases.lookups(301, 5, 2100)
    cases.elementwise(2051, 3)
    cases.assert_as_on_numpy()


@pytest.mark.parametrize("style", STYLES)
def test_a_rows_bits_do_not_depend_on_the_other_rows(style, monkeypatch):
    """Few rows have their spans computed side by side, and many have not."""
    pretend(monkeypatch, STYLES[style] | {"compute_units": 2})
    rng = np.random.default_rng(0)
    rows, w = rng.normal(size=(1100, 700)).astype("float32"), rng.normal(size=(700, 70))
    x = kd.placeholder("float32", [None, 700])
    fetches, session = [kd.tanh(x @ w), kd.reduce_sum(x, 1)], kd.Session(device="opencl")
    whole = session.run(fetches, {x: rows})
    assert_identical(session.run(fetches, {x: rows[3:8]}), [each[3:8] for each in whole])


def test_a_scatter_adds_in_numpys_order(monkeypatch):
    pretend(monkeypatch, STYLES["groups"])
    cases = Cases()
    table, ids = cases.floats(7, 5), cases.whole_numbers(7, 900)
    cases.fetches["rows"] = kd.gradients(kd.gather(table, ids), [table], cases.floats(900, 5))
    assert_identical(cases.run("opencl"), cases.run("numpy"))


@slow
def test_a_loop_with_more_operands_than_a_kernel_has_arguments():
    cases = Cases()
    x = cases.floats(5)
    for _ in range(70):
        x = kd.where(cases.given(cases.rng.random(5) < 0.9), x, cases.floats(5))
    cases.add("chain", x + kd.Variable(np.ones(5, "float32")))
    cases.assert_as_on_numpy()


@pytest.mark.very_slow
def test_products_through_clblast(opencl, monkeypatch):
    if clblast.library() is None:
        pytest.skip("CLBlast is not installed")
    pretend(monkeypatch, {}, tile=tiles_for(opencl)[0], clblast=True)
    calls, enqueue = [], clblast.LibraryProduct.enqueue
    monkeypatch.setattr(clblast.LibraryProduct, "enqueue", lambda *a: calls.append(enqueue(*a)))
    cases = Cases()
    cases.product(131, 67, 75)
    cases.product(1000, 990, 1010)
    cases.assert_as_on_numpy()
    assert len(calls) == 6

    # Whether a result would overwrite checked input differs between ranks. Its bits must not.
    direct = cases.run("opencl")
    with monkeypatch.context() as patch:
        patch.setattr(work, "_is_apart", lambda *_: False)
        assert_identical(cases.run("opencl"), direct)
    assert len(calls) == 18

    net = Classifier(features=70, hidden=80, classes=65)
    feeds = net.feeds(90)
    feeds[net.y][5] = 77
    with pytest.raises(OutOfRangeError, match="label 77 "):
        kd.Session(device="opencl").run(net.step, feeds)
