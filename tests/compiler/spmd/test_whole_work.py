"""Drawn batches and pairs of rows are split, and large work that is not gets reported."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import KelpWarning
from tests.support.plans import calls_of, collectives_of, plan_of
from tests.support.ranks import assert_close, assert_ranks_agree

ROWS = 22  # No other size is a multiple of it.


def weight(*shape):
    return kd.Variable(np.random.default_rng(shape).normal(0, 0.4, shape), dtype="float32")


def network(*widths):
    first, second = weight(*widths[:2]), weight(*widths[1:])
    bias = weight(widths[1])
    return lambda x: kd.tanh(x @ first + bias) @ second


def fed(rows=ROWS, seed=0):
    x = kd.placeholder("float32", [None, 6])
    return x, {x: np.random.default_rng(seed).normal(size=(rows, 6))}


def generator():
    fake = network(4, 9, 6)(kd.random_normal([ROWS, 4]))
    return kd.reduce_mean(kd.ops.softplus(network(6, 7, 1)(kd.dropout(fake, 0.2)))), {}


def convolutional_generator():
    hidden = kd.layers.BatchNormalization()(
        kd.truncated_normal([ROWS, 4]) @ weight(4, 8), training=True
    )
    images = kd.layers.Conv2DTranspose(3, 3, strides=2)(kd.reshape(hidden, [-1, 2, 2, 2]))
    return kd.reduce_mean(kd.square(kd.tanh(images) - 0.5)), {}


def joined_with_a_feed(copies=1, rows=ROWS):
    x, feeds = fed(rows)
    fake = network(4, 9, 6)(kd.random_normal([copies * ROWS, 4]))
    scores = network(6, 7, 1)(kd.concat([x, fake], 0))
    return kd.reduce_mean(scores[rows:]) - kd.reduce_mean(kd.tanh(scores[:rows])), feeds


def joined_with_half_as_many():
    return joined_with_a_feed(copies=2)


def joined_with_a_shorter_feed():
    return joined_with_a_feed(rows=4)


def points_joined_with_an_edge():
    edge, feeds = fed(8)
    points = kd.concat([kd.random_uniform([ROWS, 6]), edge, np.ones((2, 6), "float32")], 0)
    values = network(6, 9, 1)(points)
    (slope,) = kd.gradients(kd.reduce_sum(values), [points])
    return kd.reduce_mean(kd.square(slope[:ROWS] - 1)) + kd.reduce_mean(values[ROWS:]), feeds


def gradient_penalty():
    x, feeds = fed()
    rows = kd.shape(x)[0]
    fake = network(4, 9, 6)(kd.random_normal([rows, 4]))
    between = x + kd.random_uniform([rows, 1]) * (fake - x)
    (slope,) = kd.gradients(kd.reduce_sum(network(6, 7, 1)(between)), [between])
    return kd.reduce_mean(kd.square(kd.norm(slope, axis=1) - 1)), feeds


def collocation_points():
    (edge, feeds), solution = fed(7), network(6, 9, 1)
    points = kd.concat([kd.random_uniform([ROWS, 1]), kd.random_uniform([ROWS, 5], -1, 1)], 1)
    (slope,) = kd.gradients(kd.reduce_sum(solution(points)), [points])
    return kd.reduce_mean(kd.square(slope - 1)) + kd.reduce_mean(kd.square(solution(edge))), feeds


def drawn_examples():
    examples = np.random.default_rng(0).normal(size=(50, 6)).astype("float32")
    chosen = kd.gather(examples, kd.random_uniform([ROWS], 0, 50, "int64"))
    return kd.reduce_mean(kd.square(network(6, 9, 6)(chosen) - chosen)), {}


def towers():
    (a, feeds), (b, more) = fed(), fed(seed=1)
    return network(6, 9, 5)(a), network(6, 7, 5)(b), feeds | more


def unit(z):
    return z / kd.norm(z, axis=1, keepdims=True)


def both_ways(logits, labels):
    entropy = kd.losses.softmax_cross_entropy
    return kd.reduce_mean(entropy(labels, logits) + entropy(labels, logits.T))


def clip():
    a, b, feeds = towers()
    return both_ways(unit(a) @ unit(b).T * kd.exp(weight()), kd.range(kd.shape(a)[0])), feeds


def clip_with_fed_labels():
    (a, b, feeds), labels = towers(), kd.placeholder("int64", [None])
    return both_ways(a @ b.T, labels), feeds | {labels: np.arange(ROWS)[::-1]}


def softmax_of_columns():
    a, b, feeds = towers()
    logits = kd.matmul(a, b, transpose_b=True)
    both = kd.activations.log_softmax(logits, 0) + kd.activations.log_softmax(logits, 1)
    return -kd.reduce_mean(both * kd.eye(kd.shape(a)[0])), feeds


def simclr():
    a, b, feeds = towers()
    z, rows = unit(kd.concat([a, b], 0)), kd.shape(a)[0]
    logits = z @ z.T / 0.5 - 1e9 * kd.eye(2 * rows)
    labels = kd.concat([kd.range(rows) + rows, kd.range(rows)], 0)
    return kd.reduce_mean(kd.losses.softmax_cross_entropy(labels, logits)), feeds


def distances_within_classes():
    (x, feeds), y = fed(), kd.placeholder("int64", [None])
    z = network(6, 9, 5)(x)
    squares = kd.reduce_sum(z * z, 1)
    distances = squares[None, :] - 2 * z @ z.T + squares[:, None]
    same = kd.equal(y[None, :], y[:, None])
    loss = kd.reduce_mean(kd.where(same, distances, kd.exp(-distances)))
    return loss, feeds | {y: np.arange(ROWS) % 3}


MODELS = [
    *(generator, joined_with_a_feed, joined_with_half_as_many, gradient_penalty),
    *(collocation_points, drawn_examples, clip, clip_with_fed_labels, softmax_of_columns),
    *(simclr, distances_within_classes, convolutional_generator),
    *(joined_with_a_shorter_feed, points_joined_with_an_edge),
]


def training(model, device):
    def program():
        kd.set_seed(1)
        loss, feeds = model()
        step = [kd.optimizers.SGD(0.1).minimize(loss), loss]
        session = kd.Session(device=device, strict=True)
        losses = [session.run(step, feeds)[1] for _ in range(2)]
        return losses, [each.numpy() for each in kd.trainable_variables()]

    return program


@pytest.mark.parametrize("model", MODELS)
def test_no_product_runs_whole(model):
    loss, feeds = model()
    step = kd.optimizers.SGD(0.1).minimize(loss)

    def work(rank, size):
        products = calls_of(plan_of([step], feeds, rank, size), "matmul")
        return sum(np.prod(x.inputs[0].shape) * x.inputs[1].shape[-1] for x in products)

    assert work(0, 2) + work(1, 2) == work(0, 1)


@pytest.mark.parametrize("model", MODELS)
def test_ranks_agree_on_numpy(model):
    assert_ranks_agree(training(model, "numpy"), [3])


@pytest.mark.slow
@pytest.mark.parametrize("model", [gradient_penalty, clip])
def test_same_bits_between_hosts(model):
    assert_ranks_agree(training(model, "cpu"), [3], machines=(0, 1, 0))


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_same_bits_on_any_number_of_ranks(model):
    assert_ranks_agree(training(model, "cpu"), [2, 3, 5])


@pytest.mark.slow
@pytest.mark.parametrize("model", [generator, clip])
def test_every_device_gives_the_same(model, device):
    expected = run_on_threads(training(model, "numpy"), 1)
    assert_close(run_on_threads(training(model, device), 2)[:1], expected)


@pytest.mark.parametrize("rows", [(2, 7), (7, 2), (4, 9)])
def test_sides_of_different_lengths(rows):
    def program():
        (a, feeds), (b, more), w = fed(rows[0]), fed(rows[1], seed=1), weight(6, 5)
        loss = kd.reduce_sum(kd.square(kd.activations.softmax(a @ w @ (b @ w).T)))
        return kd.Session(device="numpy", strict=True).run(kd.gradients(loss, w), feeds | more)

    assert_ranks_agree(program, [3])


def test_the_contrastive_loss_and_its_gradient_are_right():
    a, b = (np.random.default_rng(seed).normal(size=(7, 6)) for seed in (0, 1))
    scores = np.exp(a @ b.T)
    rows, columns = scores / scores.sum(1, keepdims=True), scores / scores.sum(0)
    slope = (rows + columns - 2 * np.eye(7)) / 7

    def program():
        x, y = (kd.placeholder("float64", [None, 6]) for _ in "xy")
        loss = both_ways(x @ y.T, kd.range(kd.shape(x)[0]))
        session = kd.Session(device="numpy", strict=True)
        return session.run([loss, kd.gradients(loss, [x, y])], {x: a, y: b})

    expected = [-np.log(np.diag(rows * columns)).mean(), slope @ b, slope.T @ a]
    assert_close(run_on_threads(program, 3)[2], expected)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_draw_that_has_to_be_gathered_is_no_fault(rows):
    def program():
        kd.set_seed(1)
        x, feeds = fed(rows)
        fake = network(4, 9, 6)(kd.random_normal([ROWS, 4]))
        fetches = [fake[1:5], kd.reduce_sum(fake)] + [kd.concat([x, fake], 0)] * (rows < 3)
        return kd.Session(device="numpy", strict=True).run(fetches, feeds)

    assert_ranks_agree(program, [3])


@pytest.mark.parametrize(
    "noisy",
    [
        lambda w: w + 0.1 * kd.random_normal([6, 6]),
        lambda w: kd.dropout(w, 0.5),
        lambda w: w + kd.random_normal([6, 3]) @ weight(3, 6),
    ],
)
def test_noise_on_weights_is_no_batch(noisy):
    (x, feeds), w = fed(), weight(6, 6)
    data = np.ones((ROWS, 6), "float32")
    for batch, given, sent in (x, feeds, ["all_reduce"]), (data, {}, []):
        loss = kd.reduce_sum(kd.tanh(batch @ noisy(w) @ noisy(w)))
        step = kd.optimizers.SGD(0.1).minimize(loss)
        assert collectives_of(plan_of([step], given, 0, 2)) == sent


def test_random_initial_values_are_no_batch():
    w, draw = weight(6, 6), kd.random_normal([6, 6])
    for value in draw, draw @ np.eye(6, dtype="float32"), draw @ w:
        assert collectives_of(plan_of([kd.assign(w, value)], {}, 0, 2)) == []


def large_step(shape, rows=256):
    x, w = kd.placeholder("float32", shape), weight(400, 400)
    (gradient,) = kd.gradients(kd.reduce_sum(kd.tanh(x @ w)), [w])
    step = kd.assign_sub(
        w, 1e-9 * gradient @ gradient.T @ gradient if shape[0] is None else gradient
    )
    return kd.group(step), {x: np.ones((rows, 400))}


def test_large_whole_work_is_reported_once_and_passes_strict():
    def program():
        session, step = kd.Session(device="numpy", strict=True), large_step([256, 400])
        session.run(*step), session.run(*step)
        return session.explain(*step, ranks=2)

    with pytest.warns(KelpWarning, match=r"test_whole_work.py:\d+\) cannot be split") as caught:
        report, _ = run_on_threads(program, 2)
    assert len(caught) == 1
    assert "100% of a rank's arithmetic" in report.split("What cannot be split:")[1]


@pytest.mark.parametrize(("shape", "rows"), [([None, 400], 8), ([None, 400], 1), ([8, 400], 8)])
def test_optimizers_short_batches_and_small_work_are_not_reported(shape, rows):
    report = kd.Session(device="numpy").explain(*large_step(shape, rows), ranks=2)
    assert "arithmetic" not in report.split("What cannot be split:")[1]


def test_a_product_over_a_partitioned_tables_rows_is_reported_and_passes_strict():
    def program():
        layer = kd.layers.Embedding(50, 4, partitioned=True)
        layer(np.array([1]))
        (table,) = layer.weights
        return kd.Session(device="numpy", strict=True).run(table.T @ table)

    with pytest.warns(KelpWarning, match="gathers all rows of a partitioned table") as caught:
        assert_ranks_agree(program, [2])
    assert len(caught) == 1


def test_large_elementwise_work_is_reported_unless_it_is_cut_or_on_weights():
    x, scale, big = kd.placeholder("float32", [None, 1000]), weight(1000), weight(1000, 1000)
    noise, session = kd.random_normal([1000, 1000]), kd.Session(device="numpy")
    for noisy, is_reported in (
        (scale * noise, True),
        (x * scale * noise, False),
        (big * noise, False),
    ):
        step = kd.optimizers.SGD(0.1).minimize(kd.reduce_sum(kd.tanh(noisy)))
        report = session.explain(step, {x: np.ones((1000, 1000))}, ranks=2)
        assert ("arithmetic" in report.split("What cannot be split:")[1]) == is_reported
