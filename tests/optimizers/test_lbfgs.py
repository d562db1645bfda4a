"""L-BFGS with a session. It is no update rule, so it has no row in the table of optimizers."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.optimizers import LBFGS, curvature, line_search
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(23, 3)), RNG.normal(size=(23, 1))


def rosenbrock(size=10):
    w = kd.Variable(np.full(size, -1.2))
    return w, kd.reduce_sum(100 * kd.square(w[1:] - kd.square(w[:-1])) + kd.square(1 - w[:-1]))


def numpy_session():
    return kd.Session(device="numpy")


def test_it_solves_least_squares():
    x, w, b = kd.placeholder("float64", [None, 3]), kd.Variable(np.zeros((3, 1))), kd.Variable(0.0)
    squares = kd.square(x @ w + kd.cast(b, "float64") - Y)  # Unreduced, and of two types.
    result = LBFGS(gradient_tolerance=1e-5).run(numpy_session(), squares, {x: X})
    solution, (residual,), *_ = np.linalg.lstsq(np.c_[X, np.ones(23)], Y, rcond=None)
    assert result.converged and result.iterations < 15
    assert result.loss == pytest.approx(residual, rel=1e-10)
    assert_close(np.r_[w.numpy()[:, 0], b.numpy()], solution[:, 0], 1e-5)


def test_it_needs_about_as_many_evaluations_as_scipy():
    optimize = pytest.importorskip("scipy.optimize")
    w, loss = rosenbrock()
    options = {"maxcor": 10, "gtol": 1e-7, "ftol": 0}
    theirs = optimize.minimize(
        optimize.rosen, w.numpy(), (), "L-BFGS-B", optimize.rosen_der, options=options
    )
    optimizer = LBFGS(history_size=10, gradient_tolerance=1e-7, loss_tolerance=0)
    result = optimizer.run(numpy_session(), loss)
    assert result.converged and result.evaluations < 1.25 * theirs.nfev
    assert_close(w.numpy(), theirs.x, 1e-7)


def test_the_direction_is_that_of_dense_bfgs_on_the_latest_pairs():
    size, history = curvature.LANES, curvature.Curvature(3)
    root, steps = RNG.normal(size=(size, size)), RNG.normal(size=(5, size))
    changes, gradient = steps @ (root @ root.T), RNG.normal(size=size)
    for step, change in zip(steps, changes, strict=True):
        history.remember(step, change)
    history.remember(steps[0], -changes[0])
    inverse = np.eye(size) * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for s, y in zip(steps[2:], changes[2:], strict=True):
        left = np.eye(size) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    assert_close(history.direction(gradient), -inverse @ gradient)


def test_a_dot_product_has_the_order_of_plain_loops():
    a, b = RNG.normal(size=(2, 600 * curvature.LANES))
    lanes, total = [0.0] * curvature.LANES, 0.0
    for at, term in enumerate((a * b).tolist()):
        lanes[at % curvature.LANES] += term
    for lane in lanes:
        total += lane
    assert curvature.dot(a, b) == total


@pytest.mark.parametrize("first", [1e-3, 0.1, 10, 1e3])
@pytest.mark.parametrize(
    "function",  # The first two of Moré and Thuente's, and one that ends at a wall.
    [
        lambda t: (-t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2),
        lambda t: ((u := t + 0.004) ** 5 - 2 * u**4, 5 * u**4 - 8 * u**3),
        lambda t: (-2 * t - np.log(1 - t), 1 / (1 - t) - 2) if t < 1 else (np.inf, np.nan),
    ],
)
def test_the_line_search_meets_the_strong_wolfe_conditions(function, first):
    def trial(t):
        return line_search.Trial(t, *function(t), None, None)

    found = line_search.search(trial, start := trial(0.0), first, 25)
    assert found.loss <= start.loss + 1e-4 * found.length * start.slope
    assert abs(found.slope) <= 0.9 * abs(start.slope)


def test_limits_and_callbacks():
    (_, loss), session, steps, seen = rosenbrock(), numpy_session(), [], []

    def on_step(number, value):
        steps.append((number, value, session.run(loss)))
        return number == 4

    optimizer = LBFGS()
    result = optimizer.run(
        session, loss, on_step=on_step, fetches=[loss], on_evaluation=seen.append
    )
    numbers, told, real = map(list, zip(*steps, strict=True))
    assert numbers == [1, 2, 3, 4] and told == real == sorted(told, reverse=True)
    assert (result.loss, result.evaluations, result.converged) == (told[-1], len(seen), False)
    assert optimizer.run(session, loss, max_iterations=3).iterations == 3
    assert optimizer.iterations.numpy() == 7
    for limit in range(1, 6):
        before = session.run(loss)
        result = LBFGS(30).run(session, loss, max_evaluations=limit)
        assert result.evaluations == limit and "max_evaluations" in result.reason
        assert session.run(loss) == result.loss <= before


def test_a_run_goes_on_where_a_saved_one_ended(tmp_path):
    def begin():
        kd.reset_default_graph()
        optimizer = LBFGS(history_size=4)
        return *rosenbrock(), optimizer, numpy_session(), kd.Saver(state={"lbfgs": optimizer})

    w, loss, optimizer, session, saver = begin()
    optimizer.run(session, loss, max_iterations=12)
    expected = w.numpy()
    w, loss, optimizer, session, saver = begin()
    optimizer.run(session, loss, max_iterations=6)
    path = saver.save(session, tmp_path / "half")
    w, loss, optimizer, session, saver = begin()
    saver.restore(session, path)
    optimizer.run(session, loss, max_iterations=6)
    assert_identical(w.numpy(), expected)


def test_other_variables_start_without_a_curvature():
    used, found = LBFGS(), []
    used.run(numpy_session(), rosenbrock(4)[1], max_iterations=5)
    for optimizer in used, LBFGS():
        found.append(optimizer.run(numpy_session(), rosenbrock(7)[1], max_iterations=5))
    assert found[0] == found[1]


def test_random_ops_draw_once_for_a_run():
    w, session = kd.Variable(np.zeros(3)), numpy_session()
    loss, optimizer, found = kd.square(w - kd.random_normal([3], dtype="float64")), LBFGS(), []
    for _ in range(2):
        assert optimizer.run(session, loss).loss < 1e-16
        found.append(w.numpy())
    assert (found[0] != found[1]).all()


def test_a_wrong_gradient_ends_the_run_and_changes_nothing():
    w = kd.Variable(np.ones(2))
    result = LBFGS().run(numpy_session(), kd.square(kd.stop_gradient(2 * w) - w))
    assert not result.converged and "line search" in result.reason
    assert w.numpy().tolist() == [1, 1]


def fitted(device):
    with kd.Graph().as_default():
        x, y = kd.placeholder("float32", [None, 3]), kd.placeholder("float32", [None, 1])
        loss = kd.reduce_mean(kd.square(layers.Dense(1)(layers.Dense(5, "tanh")(x)) - y))
        session = kd.Session(device=device, strict=True)
        result = LBFGS().run(session, loss, {x: X, y: Y}, max_iterations=12)
        return {"result": result[:3], "weights": session.run(kd.trainable_variables())}


@table_jobs(quick=[Layout("010")])
def test_ranks_have_the_bits_of_one_process(jobs):
    assert_same_bits(lambda: fitted("cpu"), jobs)


def test_ranks_that_round_differently_decide_alike():
    assert_ranks_agree(lambda: fitted(["cpu", "numpy"][kd.rank()]), sizes=[2], tolerance=1e-2)


def test_misuse_is_explained():
    w, loss = rosenbrock()
    with pytest.raises(errors.UnsupportedError, match=r"optimizer\.run\(session"):
        LBFGS().minimize(loss)
    with pytest.raises(errors.UnsupportedError, match="clipnorm is not supported"):
        LBFGS(clipnorm=1.0)
    with pytest.raises(errors.ArgumentError, match="session first"):
        LBFGS().run(loss, {})
    with pytest.raises(errors.NonFiniteError, match="L-BFGS cannot start"):
        LBFGS().run(numpy_session(), kd.log(w))
    with pytest.raises(errors.GraphError, match="no gradient"):
        LBFGS().run(numpy_session(), kd.stop_gradient(loss))
