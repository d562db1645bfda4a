"""``==`` and ``!=`` compare elements for ops and sessions, and objects for Python."""

from unittest import mock

import numpy as np
import pytest

import kelpdist as kd
import kelpdist.compat.v1 as tf
from kelpdist.errors import DTypeError, ShapeError
from tests.support.ranks import assert_ranks_agree

IDS = np.array([[3, 1, 0], [2, 0, 0], [0, 4, 4], [1, 1, 1]])


def test_values_are_compared_element_by_element():
    def program():
        ids, row = kd.placeholder("int64", [None, 3]), np.array([3, 0, 4])
        found = [ids == 0, ids != 0, np.int64(1) == ids, row == ids, ids != [1, 1, 0], ids == ids]
        found += [(ids == 0) | (ids == 1), (ids == 0) != (ids < 2), kd.where(ids == 0, -1, ids)]
        row[:] = 0
        return kd.Session(device="numpy").run(found, {ids: IDS})

    expected = [IDS == 0, IDS != 0, IDS == 1, np.equal(IDS, [3, 0, 4]), IDS != [1, 1, 0]]
    expected += [IDS == IDS, IDS < 2, IDS == 1, np.where(IDS == 0, -1, IDS)]
    np.testing.assert_array_equal(assert_ranks_agree(program, sizes=[2]), expected)


def test_a_padding_mask_masks():
    ids = kd.Input([None], "int64")
    vectors = kd.layers.Embedding(5, 2)(ids)
    model = kd.Model(ids, kd.layers.GRU(2)(vectors, mask=ids != 0))
    model.compile(device="numpy")
    padded, bare = model.predict(np.array([[3, 1, 0, 0]])), model.predict(np.array([[3, 1]]))
    np.testing.assert_allclose(padded, bare, rtol=1e-6)


def test_python_goes_by_identity_and_builds_nothing():
    x, w = kd.placeholder("float32", [None, 3]), kd.Variable(np.ones((2, 5), "int32"))
    others = [w, x + 0, kd.no_op(), None, "x", 0, 1.5, 2**80, [None], (), {}, np.ones(7), [w, 1]]
    before = list(kd.get_default_graph().tensors)
    for other in others:
        assert [bool(x == other), bool(other == x)] == [False, False]
        assert [bool(x != other), bool(other != x)] == [True, True]
    assert [bool(x == x), bool(x != x), x == mock.ANY] == [True, False, True]
    assert x not in others
    assert [*others, x].index(x) == len(others)
    assert ({x: 1, w: 2}[w], (x, w) == (x, w), (x, w) == (w, x)) == (2, True, False)
    assert list(kd.get_default_graph().tensors) == before


def test_a_comparison_keeps_the_graph_scope_and_line_where_it_was_written():
    with kd.Graph().as_default() as graph, kd.name_scope("inner"):
        x = kd.constant([1, 2])
        mask, line = x == 2, kd.no_op().site
        misfit, mixed = x == [1, 2, 3], x != kd.constant([1.0, 2.0])
    assert (mask.name, mask.graph, mask.site) == ("inner/equal", graph, line)
    assert graph.get_tensor_by_name("inner/equal") is mask
    assert kd.Session(graph, device="numpy").run(~mask, {mask: [True, True]}).tolist() == [0, 0]
    with pytest.raises(ShapeError, match=rf"test_equality.py:{line.line + 1}\)"):
        kd.logical_not(misfit)
    with pytest.raises(DTypeError, match=r"kd\.cast"):
        kd.logical_not(mixed)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.placeholder(tf.float32, []),
        lambda: tf.constant(0.0),
        lambda: tf.Variable(0.0),
        lambda: tf.get_variable("w", []),
    ],
)
def test_tensorflow_1_programs_keep_their_operators(make):
    x = make() * 0
    assert (x == 0) is False
    assert (x != 0) is True
    assert (x == x) is True
    # TensorFlow rounds the quotient first.
    quotients = (x + np.array([1, -1], "f")) // [0.1, 3e38]
    assert kd.Session().run(quotients, {x: 0}).tolist() == [10, -1]
    with kd.Graph().as_default():
        assert isinstance(kd.constant(0) == 0, kd.Tensor)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_are_divided_down_as_in_python(device, dtype):
    info = np.finfo(dtype)
    sizes = [0, 1, 0.1, 2, 6, 3, 7e6, 1e-30, 1e30, 3e38, info.max, np.inf, np.nan]
    values = np.array([*sizes, *np.negative(sizes)], dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    x, y = kd.placeholder(dtype, [None]), kd.placeholder(dtype, [None])
    found = kd.Session(device=device).run([x // y, x % y], {x: a, y: b})
    with np.errstate(all="ignore"):
        expected = np.divmod(a, b)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
        np.testing.assert_array_equal(*(np.signbit(v[wanted == 0]) for v in (got, wanted)))


def test_a_comparison_masks_a_product_as_a_number_would():
    x, ids = kd.constant([1.5, 2.5, 3.5]), kd.constant([4, 0, 7])
    masked = kd.Session().run([x * (ids != 0), (ids == 0) * x, kd.reduce_sum(x + (ids == 0))])
    assert [each.tolist() for each in masked] == [[1.5, 0, 3.5], [0, 2.5, 0], 8.5]
