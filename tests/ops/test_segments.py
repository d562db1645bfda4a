"""What the rows of tests/cases/ops_segments.py leave out."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tests.support.ranks import assert_close, assert_ranks_agree

RANDOM = np.random.default_rng(0)
DATA, IDS = RANDOM.normal(size=(3, 9, 4)), RANDOM.integers(5, size=(3, 9))
SUM, MEAN, MAX = kd.unsorted_segment_sum, kd.unsorted_segment_mean, kd.unsorted_segment_max


def test_values_and_two_derivatives_are_pytorchs():
    torch = pytest.importorskip("torch")
    data = DATA.round()  # With ties.
    ids, pairs = torch.tensor(IDS), np.stack([IDS % 3, IDS], -1)
    wide = ids[..., None].expand(-1, -1, 4)

    def reduced(how, start):
        return lambda x: x.new_full((3, 5, 4), start).scatter_reduce(
            1, wide, x, how, include_self=False
        )

    twins = [
        (lambda x: kd.gather(x, IDS, batch_dims=1), lambda x: x.gather(1, wide)),
        (lambda x: kd.gather_nd(x, pairs), lambda x: x[ids % 3, ids]),
        (
            lambda x: kd.scatter_nd(pairs, x, [3, 5, 4]),
            lambda x: x.new_zeros(3, 5, 4).index_put((ids % 3, ids), x, accumulate=True),
        ),
        (lambda x: SUM(x[0], IDS[0], 5), lambda x: x.new_zeros(5, 4).index_add(0, ids[0], x[0])),
        (lambda x: SUM(x, IDS, 5, batch_dims=1), reduced("sum", 0)),
        (lambda x: MEAN(x, IDS, 5, batch_dims=1), reduced("mean", 0)),
        (
            lambda x: kd.maximum(MAX(x, IDS, 5, batch_dims=1), -9),
            lambda x: reduced("amax", -99)(x).clamp(min=-9),
        ),
    ]
    for ours, theirs in twins:
        y = ours(x := kd.constant(data))
        (first,) = kd.gradients(kd.sin(y), x)
        got = kd.Session(device="numpy").run([y, first, *kd.gradients(first * first, x)])
        y = theirs(x := torch.tensor(data, requires_grad=True))
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        (second,) = torch.autograd.grad((first * first).sum(), x)
        assert_close(got, [each.detach().numpy() for each in (y, first, second)])


def test_ranks_count_a_few_ids_in_a_long_table():
    def program():
        ids = kd.placeholder("int64", [None])
        return kd.Session().run(SUM(kd.ones_like(ids), ids, 500), {ids: IDS[0]})

    assert_close(assert_ranks_agree(program, [3]), np.bincount(IDS[0], minlength=500))


@pytest.mark.on_opencl
def test_ids_out_of_range(device):
    x, ids = kd.placeholder("float32", [None, 2]), kd.placeholder("int32", [None, 2])
    session, feeds = kd.Session(device=device), {x: np.ones((2, 2))}
    fetches = [
        *(op(x, ids, 2, batch_dims=batch) for op in (SUM, MEAN, MAX) for batch in (0, 1)),
        kd.gather(x, ids, batch_dims=1),
        *kd.gradients(kd.gather(x, ids, batch_dims=1), x),
        kd.gather_nd(x, ids),
        kd.gather_nd(x, ids[..., None], batch_dims=1),
        kd.scatter_nd(ids, x[:, 0], [2, 2]),
    ]
    # As flat positions, the coordinates (0, 2) and (1, -1) would be in range.
    for bad, last_row in ((2, [0, 2]), (-1, [1, -1])):
        for fetch in fetches:
            with pytest.raises(OutOfRangeError, match=rf"test_segments\.py.* {bad} is out of"):
                session.run(fetch, feeds | {ids: [[0, 1], last_row]})


@pytest.mark.parametrize(
    "build, kind, words",
    [
        (lambda: SUM(DATA, IDS.T, 5), ShapeError, r"\(3, 9, 4\).*\(9, 3\)"),
        (lambda: SUM(DATA, DATA, 5), DTypeError, "segment ids must be integers"),
        (lambda: SUM(DATA > 0, IDS, 5), DTypeError, "bool"),
        (lambda: SUM(DATA, IDS, None), ArgumentError, "num_segments.*None"),
        (lambda: MAX(DATA, IDS, -1), ArgumentError, "at least 0.*-1"),
        (lambda: MEAN(DATA, IDS, 5, batch_dims=3), ShapeError, "batch_dims.*0 to 2"),
        (lambda: kd.gather(DATA, IDS.T, batch_dims=1), ShapeError, r"\(3, 9, 4\).*\(9, 3\)"),
        (lambda: kd.gather(DATA, IDS, axis=0, batch_dims=1), ShapeError, "axis 0.*batch_dims=1"),
        (lambda: kd.gather(IDS, IDS, batch_dims=2), ShapeError, "an axis after"),
        (lambda: kd.gather_nd(DATA, IDS), ShapeError, r"at most 3.*\(3, 9\)"),
        (lambda: kd.scatter_nd(IDS[:, :2], DATA, [5, 5]), ShapeError, r"updates of shape \(3,\)"),
    ],
)
def test_mistakes(build, kind, words):
    with pytest.raises(kind, match=rf"test_segments\.py.*{words}"):
        build()


def test_a_maximum_keeps_nan_and_has_one_zero(device):
    x = kd.placeholder("float32", [None])
    values = [1, np.nan, 2, -0.0, 0.0, 0.0, -0.0, -0.0]
    got = kd.Session(device=device).run(MAX(x, [0, 0, 0, 1, 1, 2, 2, 3], 4), {x: values})
    np.testing.assert_array_equal(got, [np.nan, 0, 0, 0])
    assert not np.signbit(got[1:]).any()


@pytest.mark.parametrize("rows, nodes, edges", [(0, 3, 2), (2, 3, 0), (2, 0, 0)])
@pytest.mark.on_opencl
def test_nothing_to_pass_on(rows, nodes, edges, device):
    x, ids = kd.placeholder("float32", [None, None, 2]), kd.placeholder("int64", [None, None])
    y = SUM(kd.gather(x, ids, batch_dims=1), ids, kd.shape(x)[1], batch_dims=1)
    feeds = {x: np.ones((rows, nodes, 2)), ids: np.zeros((rows, edges), "int64")}
    for got in kd.Session(device=device).run([y, *kd.gradients(y, x)], feeds):
        np.testing.assert_array_equal(got, np.zeros((rows, nodes, 2), "float32"), strict=True)


def test_slices_of_every_length_are_copied_whole(device):
    x, ids = kd.placeholder("int8", [None, None, None]), kd.placeholder("int64", [None, None])
    found, session = kd.gather(x, ids, batch_dims=1), kd.Session(device=device)
    for width in (1, 15, 16, 17, 63, 64, 65, 512, 513):
        table = RANDOM.integers(100, size=(3, 200, width), dtype="int8")
        got = session.run(found, {x: table, ids: IDS})
        np.testing.assert_array_equal(got, np.take_along_axis(table, IDS[..., None], 1))


def test_message_passing_in_a_loop_is_split():
    def program():
        x, ids = kd.placeholder("float64", [None, 9, 4]), kd.placeholder("int64", [None, 9])

        def step(h, _):
            messages = kd.sin(kd.gather(h, ids, batch_dims=1))
            return kd.maximum(MAX(messages, ids[:, ::-1], 9, batch_dims=1), -2)

        both = kd.scan(step, kd.range(3), x)[-1], step(step(step(x, 0), 0), 0)
        fetches = [[y, *kd.gradients(y, x)] for y in both]
        return kd.Session(device="numpy", strict=True).run(fetches, {x: DATA, ids: IDS})

    assert_close(*assert_ranks_agree(program, [3]))


def test_the_mean_of_narrow_integers_does_not_overflow():
    mean = kd.unsorted_segment_mean(np.array([200, 201, 7], "uint8"), [0, 0, 1], 3)
    assert kd.Session(device="numpy").run(mean).tolist() == [200.5, 7, 0]
