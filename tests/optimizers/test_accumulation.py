"""Micro-batches of unequal sizes and weights take the steps of the large batches they make up."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers, optimizers
from kelpdist.errors import ArgumentError, GraphError
from tests.optimizers.problem import Problem, values
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(28, 3)), RNG.normal(size=(28, 2))
X[:4, 0] = X[19:23, 0] = -1  # A mask on this column leaves the first micro-batch no row.
LARGE = np.s_[:14, 14:]
MICRO = np.s_[:4, 4:5, 5:14, 14:19, 19:23, 23:]


def make_optimizer(micro_batches):
    # Unlike Adam, this rule does not hide a gradient's scale. Its first step is clipped.
    rate = optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    options = {"weight_decay": 0.2, "global_clipnorm": 4.0}
    return optimizers.SGD(rate, 0.5, gradient_accumulation_steps=micro_batches, **options)


def mean(problem, errors, penalty):
    return kd.reduce_mean(errors) + penalty, problem.rows


def total(problem, errors, penalty):
    return 0.05 * kd.reduce_sum(errors) + penalty, "sum"


def masked(problem, errors, penalty):
    mask = kd.maximum(problem.x[:, 0], 0)
    return kd.reduce_sum(mask * errors) / kd.reduce_sum(mask) + penalty, kd.reduce_sum(mask)


def mixed(problem, errors, penalty):
    (a, a_weight), (b, _) = masked(problem, errors, 0), total(problem, kd.sqrt(errors), 0)
    c = kd.reduce_sum(kd.sin(errors) / kd.cast(problem.rows, errors.dtype))
    return a + b + c + penalty, {a: a_weight, b: "sum", c: problem.rows}


def trained(objective, parts, micro_batches, device="numpy"):
    problem, optimizer = Problem(), make_optimizer(micro_batches)
    (w, b), errors = problem.model()
    loss, weight = objective(problem, errors, 0.1 * kd.reduce_sum(w * w))
    step = kd.Variable(0, trainable=False)
    train = optimizer.minimize(loss, weight=weight, global_step=step)
    problem.run(train, [(X[at], Y[at]) for at in parts], device)
    return values([w, b, step, optimizer.iterations, optimizer.slot(w, "momentum")])


@pytest.mark.parametrize("objective", [mean, total, masked, mixed])
def test_session(objective):
    got = assert_ranks_agree(lambda: trained(objective, MICRO, 3))
    assert_close(got, trained(objective, LARGE, None))


def test_devices(device):
    assert_close(trained(mixed, MICRO, 3, device), trained(mixed, LARGE, None))


def test_equal_weights_would_differ():
    naive = trained(lambda *given: (mean(*given)[0], kd.constant(1.0)), MICRO, 3)
    assert np.abs(naive[0] - trained(mean, LARGE, None)[0]).max() > 0.01


def test_gradients_can_be_read_and_changed_before_they_are_applied():
    def run(parts, micro_batches):
        problem = Problem()
        (weights, errors), session = problem.model(), kd.Session(device="numpy")
        optimizer = optimizers.SGD(0.1, gradient_accumulation_steps=micro_batches)
        pairs = optimizer.compute_gradients(kd.reduce_mean(errors), weight=problem.rows)
        train = optimizer.apply_gradients([(kd.tanh(g), v) for g, v in pairs])
        for at in parts:
            feeds = {problem.x: X[at], problem.y: Y[at]}
            last = session.run([g for g, _ in pairs], feeds)
            session.run(train, feeds)
        return last, values(weights)

    assert_close(run(MICRO, 3), run(LARGE, None))


def test_variables_hold_all_state_within_a_step():
    def run(parts, state=None):
        problem, optimizer = Problem(), make_optimizer(3)
        weights, errors = problem.model()
        loss, weight = mixed(problem, errors, 0)
        train = optimizer.minimize(loss, weight=weight)
        variables = [*weights, *optimizer.variables]
        for variable, value in zip(variables, state or values(variables), strict=True):
            variable.set_value(value)
        problem.run(train, [(X[at], Y[at]) for at in parts])
        return values(variables)

    assert_identical(run(MICRO[4:], run(MICRO[:4])), run(MICRO))


class Penalized(layers.Layer):
    def __init__(self, penalty):
        super().__init__()
        self.penalty = penalty

    def call(self, x):
        self.add_loss(self.penalty(x))
        return x


def fitted(parts, micro_batches, loss, penalty=None, weighted=False):
    with kd.Graph().as_default():
        x = kd.Input([3], "float64")
        hidden = layers.Dense(4, "tanh", kernel_regularizer="l2")(x)
        hidden = Penalized(penalty)(hidden) if penalty else hidden
        model = kd.Model(x, [layers.Dense(2)(hidden), layers.Dense(2)(hidden)])
        model.compile(make_optimizer(micro_batches), loss, [1, 0.3], device="numpy", strict=True)
        weights = [np.maximum(X[:, 0], 0), np.abs(X[:, 1])]
        data = [(X[at], [Y[at], -Y[at]], [w[at] for w in weights]) for at in parts]
        model.fit([each if weighted else each[:2] for each in data], verbose=0)
        return model.get_weights(), len(model.optimizer.variables)


SUMMED = kd.losses.MeanSquaredError(reduction="sum")
BY_COUNT = kd.losses.Huber(reduction="sum_over_batch_size")
FITS = {
    "means": ("mse", lambda h: kd.reduce_mean(h * h)),
    "weighted means": ("mse", lambda h: 0.1 * kd.reduce_sum(h * h), True),
    "sum and count": ([SUMMED, BY_COUNT], None, True),
    "scalar losses": (
        [lambda y, p: kd.reduce_mean(kd.abs(y - p)), lambda y, p: kd.reduce_sum(kd.abs(y - p))],
        lambda h: kd.nn.losses.weighting.weighted_mean(h[:, 0], h[:, 1] > 0),
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_fit(name):
    got = assert_ranks_agree(lambda: fitted(MICRO, 3, *FITS[name])[0], sizes=[3])
    assert_close(got, fitted(LARGE, None, *FITS[name])[0])


def test_means_over_the_same_rows_share_their_totals():
    plain, accumulating = (fitted(LARGE, n, *FITS["means"])[1] for n in (None, 2))
    assert accumulating - plain == 6 + 2  # One for each weight, the rows, and the micro-batches.


def test_fit_refuses_a_term_that_is_neither_sum_nor_mean():
    with pytest.raises(ArgumentError, match="not known how micro-batches combine"):
        fitted(MICRO, 3, "mse", kd.reduce_max)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda p, e: (kd.reduce_mean(e), None), "say how micro-batches combine"),
        (lambda p, e: (kd.reduce_mean(e), "mean"), "weight is 'sum', a scalar tensor"),
        (lambda p, e: (kd.reduce_mean(e), "sum"), "is a mean over rows"),
        (lambda p, e: (kd.reduce_sum(e / kd.cast(p.rows, e.dtype)), "sum"), "is a mean over rows"),
        (lambda p, e: (masked(p, e, 0)[0], p.rows), "does not divide by the weight"),
        (lambda p, e: (kd.reduce_mean(e), masked(p, e, 0)[1]), "does not divide by the weight"),
        (lambda p, e: (e, p.rows), "is a sum over rows"),
        (lambda p, e: (kd.reduce_mean(e), 32), "cannot be fixed at 32"),
        (lambda p, e: (kd.reduce_sum(e) / 32, p.rows), "is a sum over rows"),
        (lambda p, e: (2 * (kd.reduce_sum(e) + kd.reduce_mean(e)), "sum"), "mixes a sum"),
        (lambda p, e: ((a := kd.reduce_sum(e)) + kd.reduce_mean(e), {a: "sum"}), "not known how"),
    ],
)
def test_a_weight_that_does_not_fit_the_loss_is_refused(objective, message):
    problem = Problem()
    loss, weight = objective(problem, problem.model()[1])
    with pytest.raises(ArgumentError, match=message):
        make_optimizer(2).minimize(loss, weight=weight)


def test_foreign_gradients_and_a_second_set_of_variables_are_refused():
    (w, b), errors = Problem().model()
    loss, optimizer = kd.reduce_sum(errors), make_optimizer(2)
    with pytest.raises(ArgumentError, match="must come from one call"):
        optimizer.apply_gradients(zip(kd.gradients(loss, [w]), [w], strict=True))
    optimizer.minimize(loss, [w], weight="sum")
    with pytest.raises(GraphError, match="Make a new optimizer"):
        optimizer.minimize(loss, [b], weight="sum")
