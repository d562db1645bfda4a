"""What stays on the device, and that everyone still sees a variable's current value."""

import copy

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors
from kelpdist.backends.opencl import transfers
from kelpdist.comm.threads import run_on_threads
from kelpdist.ops.guards import require_finite
from tests.support.opencl import STYLES, pretend
from tests.support.plans import Classifier
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

pytestmark = pytest.mark.usefixtures("opencl")


@pytest.fixture
def calls(monkeypatch):
    """Each call into pyopencl that allocates, builds, binds, transfers or waits."""
    import pyopencl as cl

    log = []

    def record(owner, name, describe=None):
        real = getattr(owner, name)

        def recording(*arguments, **options):
            log.append(describe(*arguments, **options) if describe else name)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, recording)

    def transfer(queue, target, source, is_blocking=True, **_):
        host, way = (target, "down") if isinstance(target, np.ndarray) else (source, "up")
        if not isinstance(host, np.ndarray):
            return "copy"
        return (way, host.nbytes, *["blocking"] * is_blocking)

    for name in ("Buffer", "Kernel", "enqueue_map_buffer", "wait_for_events"):
        record(cl, name)
    record(cl._cl.Kernel, "set_arg")
    record(cl.Program, "build")
    record(cl.Event, "wait")
    record(cl.CommandQueue, "finish")
    record(cl, "enqueue_copy", transfer)
    record(cl, "enqueue_nd_range_kernel", lambda *_: "kernel")
    return log


def test_a_steady_step_moves_only_feeds_and_fetches_and_waits_once(calls):
    net, session = Classifier(), kd.Session(device="opencl")
    session.run(net.step, net.feeds(16))
    assert {"Buffer", "Kernel", "set_arg"} <= set(calls)
    net.weights[0].numpy()
    calls.clear()
    session.run(net.step, net.feeds(16))
    feeds, loss, accuracy, failure_flag = [("up", 16 * 20 * 4), ("up", 16 * 8)], *[("down", 4)] * 3
    others = [call for call in calls if call != "kernel"]
    assert set(others[:2]) == set(feeds) and others[2:] == [loss, accuracy, failure_flag, "finish"]


def test_a_new_batch_size_builds_nothing_and_older_plans_follow_the_arena(calls, monkeypatch):
    pretend(monkeypatch, STYLES["loops"])  # A GPU may want another tile.

    def losses(device):
        with kd.Graph().as_default():
            net, session = Classifier(), kd.Session(device=device)
            found = [session.run(net.step, net.feeds(16))[1]]
            calls.clear()
            return found + [session.run(net.step, net.feeds(n))[1] for n in (1500, 16, 3, 1500)]

    expected = losses("numpy")
    assert_close(losses("opencl"), expected)
    assert "kernel" in calls and "build" not in calls


def test_old_plans_on_any_device_see_the_current_value(monkeypatch):
    pretend(monkeypatch, {}, {})
    v = kd.Variable(np.zeros(3, "int64"))
    step, double = v.assign_add(1), v * 2
    sessions = [kd.Session(device=name) for name in ("cpu", "numpy", "opencl:0", "opencl:1")]
    rng, expected = np.random.default_rng(0), 0
    for _ in range(400):
        session, action = sessions[rng.integers(4)], rng.integers(7)
        if action < 2:
            session.run(step)
            expected += 1
        elif action == 2:
            v.set_value([expected := int(rng.integers(100))] * 3)
        elif action == 3:
            assert session.run(double).tolist() == [2 * expected] * 3
        elif action == 4:
            assert session.run(v).tolist() == [expected] * 3
        else:
            assert (v.storage if action == 5 else copy.deepcopy(v.storage)).read()[0] == expected
    for session in sessions:
        session.close()
    assert v.numpy().tolist() == [expected] * 3


@pytest.mark.parametrize("style", ["loops", pytest.param("groups", marks=pytest.mark.slow)])
def test_bad_input_raises_as_on_numpy_and_commits_nothing(style, monkeypatch):
    pretend(monkeypatch, STYLES[style])
    net = Classifier()
    fetches = [*net.step, require_finite(net.loss, kd.gradients(net.loss, net.weights))]
    session, good = kd.Session(device="opencl"), net.feeds(16)
    session.run(fetches, good)
    before = [v.numpy() for v in kd.global_variables()]
    for kind, change in [
        (errors.OutOfRangeError, {net.y: np.r_[good[net.y][:-2], 9, -1]}),
        (errors.NonFiniteError, {net.x: good[net.x] * np.nan}),
    ]:
        with pytest.raises(kind) as expected:
            kd.Session(device="numpy").run(fetches, good | change)
        with pytest.raises(kind) as got:
            session.run(fetches, good | change)
        assert str(got.value) == str(expected.value)
        assert_identical([v.numpy() for v in kd.global_variables()], before)
    session.run(fetches, good)
    assert net.optimizer.iterations.numpy() == 2


def trained(device):
    net, session = Classifier(), kd.Session(device=device)
    return [session.run(net.step, net.feeds(16))[1:] for _ in range(3)], session.run(net.weights)


def test_buckets_leave_while_the_backward_pass_goes_on(calls, monkeypatch):
    monkeypatch.setattr(transfers, "BUCKET_BYTES", 256)
    expected = assert_ranks_agree(lambda: trained("opencl"), sizes=[2])
    assert_close(expected, run_on_threads(lambda: trained("numpy"), 1)[0])
    calls.clear()
    run_on_threads(lambda: trained("numpy" if kd.rank() else "opencl"), 2)
    first = calls.index("copy")
    assert calls[first + 1] == ("down", 256)
    assert "kernel" in calls[first : calls.index("finish", first)]


def test_unlike_ranks_stay_identical():
    first, *others = run_on_threads(lambda: trained(["opencl", "cpu"][kd.rank()]), 2)
    assert_identical(others, [first])
    assert_close(first, run_on_threads(lambda: trained("numpy"), 1)[0])
