"""On one machine a step's collectives end at barriers, which also tell of a rank's failure."""

import time

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.comm.threads import run_on_threads
from kelpdist.runtime.executable import Executable
from tests.support.plans import Classifier, last_plan_of
from tests.support.ranks import assert_ranks_agree


def normalized(x):
    return x - kd.reduce_mean(x, axis=0) + kd.reduce_max(x, axis=0)


def test_a_step_is_one_phase_and_sends_nothing():
    def program():
        net, session, meter = Classifier(normalized), kd.Session(), comm.world().meter
        session.run(net.step, net.feeds(32))
        before = meter.bytes_sent
        session.run(net.step, net.feeds(32))
        plan = last_plan_of(session)
        return len(plan.phases), len(plan.collectives) > 2, meter.bytes_sent - before

    assert run_on_threads(program, 4) == [(1, True, 0)] * 4


@pytest.mark.parametrize("late", [None, 0, 2])
def test_a_bad_row_fails_every_rank_and_changes_nothing(monkeypatch, late):
    """A rank that is late makes the others' barrier time out, and be entered again."""
    run = Executable.run

    def delayed(*arguments):
        time.sleep(0.08 * (kd.rank() == late))
        return run(*arguments)

    def program():
        net, session = Classifier(normalized), kd.Session()
        before = net.weights[0].numpy()
        with pytest.raises(errors.OutOfRangeError, match="7"):
            session.run(net.step, net.feeds(9) | {net.y: np.array([0] * 8 + [7])})
        assert np.array_equal(net.weights[0].numpy(), before)
        return session.run(net.step, net.feeds(9)), net.weights[0].numpy()

    monkeypatch.setattr(Executable, "run", delayed)
    assert_ranks_agree(program, [3])


def test_a_step_that_numpy_runs_fails_every_rank_too():
    def program():
        x, w = kd.placeholder("float32", [None, 2, 2]), kd.Variable(1.0)
        train = kd.assign_add(w, kd.reduce_sum(kd.matrix_inverse(x)))
        matrices = np.stack([np.eye(2)] * 3 + [np.zeros((2, 2))])
        with pytest.raises(errors.KelpError, match="singular"):
            kd.Session().run(train, {x: matrices})
        return kd.Session().run(train, {x: matrices[[0, 1, 2, 0]]})

    assert assert_ranks_agree(program, [2]) == 9
