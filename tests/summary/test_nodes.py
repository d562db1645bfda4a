"""The expected tags, buckets and pixels are those that TensorFlow 2.22's compat.v1 gives."""

import sys

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, DTypeError, GraphError, KelpWarning, ShapeError
from tests.summary.reading import pixels_of, values_in
from tests.support.ranks import assert_ranks_agree


def fetch(summary, feeds=None):
    return values_in(kd.Session(device="numpy").run(summary, feeds))


def test_tags_follow_name_scopes():
    with kd.name_scope("a"):
        for value, name in enumerate(["my loss!", "my loss!", "/x/y"]):
            kd.summary.scalar(name, value)
    tags = {tag: value.simple_value for tag, value in fetch(kd.summary.merge_all()).items()}
    assert tags == {"a/my_loss_": 0, "a/my_loss__1": 1, "a/x/y": 2}


def test_merges_nest_and_merge_all_keeps_to_its_graph():
    assert kd.summary.merge_all() is None
    a, b, c = (kd.summary.scalar(name, 1.0) for name in "abc")
    assert list(fetch(kd.summary.merge([kd.summary.merge([c]), a]))) == ["c", "a"]
    assert list(fetch(kd.summary.merge_all())) == ["a", "b", "c"]
    assert list(fetch(b)) == ["b"] and not fetch(kd.summary.merge([]))
    with kd.Graph().as_default():
        assert kd.summary.merge_all() is None


def test_a_scalar_may_be_nan_or_too_large():
    x = kd.placeholder("float64", [])
    summary = kd.summary.scalar("x", x)
    assert np.isnan(fetch(summary, {x: np.nan})["x"].simple_value)
    assert fetch(summary, {x: -1e300})["x"].simple_value == -np.inf


def test_a_histogram_has_tensorflows_buckets():
    got = fetch(kd.summary.histogram("h", [0.0, 1.0, 1.0, -2.5]))["h"].histo
    assert (got.min, got.max, got.num, got.sum, got.sum_squares) == (-2.5, 1, 4, -0.5, 8.25)
    assert got.bucket == [0, 1, 0, 1, 0, 2, 0]
    assert got.bucket_limit == [
        *(-2.6170109961884593, -2.3791009056258718, 0, 1e-12),
        *(0.917246389039776, 1.0089710279437536, sys.float_info.max),
    ]


@pytest.mark.parametrize(
    "values", [np.zeros(0), np.array(3), np.uint8([200, 200]), [True], np.array([1e308, -1e308])]
)
def test_a_histogram_counts_any_numbers(values):
    got = fetch(kd.summary.histogram("h", values))["h"].histo
    assert (got.num, sum(got.bucket), got.sum) == (np.size(values), got.num, np.sum(values))


def test_a_histogram_leaves_nan_out_and_says_so_once():
    summary = kd.summary.histogram("h", [np.nan, 2.0, -np.inf])
    with pytest.warns(KelpWarning, match="2 of the 3 values for the histogram 'h'"):
        fetch(summary)
    got = fetch(summary)["h"].histo
    assert (got.num, got.min, got.max) == (1, 2, 2)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (np.float32([0, 0.25, 0.5, 2]), [0, 31, 63, 255]),
        (np.float64([-1, 0, 0.3, 0.5]), [1, 128, 166, 191]),
        (np.float32([0, 0, 1e-7, 0]), [0, 0, 0, 0]),
        (np.uint8([0, 1, 2, 90]), [0, 1, 2, 90]),
    ],
)
def test_images_are_scaled_as_in_tensorflow(row, expected, channels):
    batch = row.reshape(1, 1, 4, 1).repeat(channels, 3)
    got = fetch(kd.summary.image("i", batch, max_outputs=1))["i/image"].image
    assert (got.height, got.width, got.colorspace) == (1, 4, channels)
    assert pixels_of(got).tolist() == [[[value] * channels for value in expected]]


def test_pixels_that_are_not_finite_are_red():
    batch = np.float32([np.nan, 0, 1, np.inf]).reshape(1, 1, 4, 1).repeat(3, 3)
    got = pixels_of(fetch(kd.summary.image("i", batch))["i/image/0"].image)
    assert got.tolist() == [[[255, 0, 0], [0, 0, 0], [255, 255, 255], [255, 0, 0]]]


@pytest.mark.parametrize("rows", [0, 2, 5])
def test_the_first_images_are_each_scaled_alone(rows):
    x = kd.placeholder("float32", [None, 1, 1, 1])
    got = fetch(kd.summary.image("i", x), {x: np.arange(1, rows + 1).reshape(-1, 1, 1, 1)})
    assert list(got) == [f"i/image/{at}" for at in range(min(rows, 3))]
    assert all(pixels_of(value.image).item() == 255 for value in got.values())


def test_every_rank_fetches_the_summary_of_the_whole_batch(device):
    batch = np.arange(28.0).reshape(7, 2, 2, 1)

    def program():
        x = kd.placeholder("float32", [None, 2, 2, 1])
        kd.summary.scalar("total", kd.reduce_sum(x))
        kd.summary.histogram("all", x)
        kd.summary.image("first", x, 5)
        return kd.Session(device=device, strict=True).run(kd.summary.merge_all(), {x: batch})

    got = values_in(assert_ranks_agree(program, sizes=(3,)))
    assert (got["total"].simple_value, got["all"].histo.num, len(got)) == (378, 28, 7)


@pytest.mark.parametrize("make", [kd.summary.scalar, kd.summary.image])
def test_a_wrong_shape_is_refused_as_soon_as_it_is_known(make):
    with pytest.raises(ShapeError, match=r"'s' \(test_nodes.py:\d+\) needs .* \(None, 784\)"):
        make("s", kd.placeholder("float32", [None, 784]))
    assert kd.summary.merge_all() is None
    x = kd.placeholder("float32")
    with pytest.raises(ShapeError, match=r"'s' .* needs .* \(2,\)"):
        fetch(make("s", x), {x: [1, 2]})


def test_bad_arguments():
    x = kd.constant(1.0)
    summary = kd.summary.scalar("s", x)
    for call, error, message in [
        (lambda: kd.summary.scalar(x, "s"), ArgumentError, "a name and then a tensor"),
        (lambda: kd.summary.histogram("h", kd.no_op()), DTypeError, "is an op"),
        (lambda: kd.summary.image("i", np.ones((1, 2, 2, 1)), 0), ArgumentError, "max_outputs"),
        (lambda: kd.summary.image("i", np.ones((1, 2, 2, 2))), ShapeError, "1, 3 or 4 channels"),
        (lambda: kd.summary.merge(summary), ArgumentError, "list of summaries"),
        (lambda: kd.summary.merge([x]), GraphError, "merge takes summaries"),
        (lambda: kd.summary.merge([summary, kd.summary.merge_all()]), GraphError, "2 times"),
    ]:
        with pytest.raises(error, match=message):
            call()
