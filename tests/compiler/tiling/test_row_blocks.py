"""Large steps run block by block, on any number of threads."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors
from kelpdist.compiler.plan import BlockLoop
from tests.support import jobs
from tests.support.plans import Classifier, last_plan_of
from tests.support.ranks import assert_close, assert_identical


def trained(device, rows=(301, 77), **sizes):
    with kd.Graph().as_default():
        net = Classifier(lambda x: kd.dropout(x, 0.2), **sizes)
        session = kd.Session(device=device)
        results = [session.run(net.step, net.feeds(count))[1:] for count in rows]
        gradients = session.run(kd.gradients(net.loss, net.weights), net.feeds(rows[0]))
        return results, gradients


def test_threads_change_no_bit(threads):
    sizes = {"features": 70, "hidden": 333, "classes": 1001}
    threads(1)
    expected = trained("cpu", **sizes)
    assert_close(expected, trained("numpy", **sizes))
    for count in 2, 5:
        threads(count)
        assert_identical(trained("cpu", **sizes), expected)


def test_a_softmax_with_its_loss_and_gradient_is_one_pass_that_stores_nothing(threads):
    threads(2)
    net, session = Classifier(classes=5000), kd.Session(device="cpu")
    session.run(net.step, net.feeds(400))
    plan, logits = last_plan_of(session), 400 * 5000
    touching = [s for s in plan.steps if any(x.size == logits for x in s.inputs)]
    assert type(touching[0]) is BlockLoop
    gradients = sorted(step.node.primitive.name for step in touching[1:])
    assert gradients == ["batch_sum", "matmul", "matmul"]  # For the bias, the kernel and the input.
    assert plan.arena_bytes < 1.2 * 4 * logits  # The gradient takes the place of the logits.


@pytest.mark.parametrize("row", [0, 200, 399])
def test_a_bad_label_in_any_block_is_named_and_changes_nothing(row, threads):
    threads(3)
    net, session = Classifier(classes=500), kd.Session(device="cpu")
    feeds, before = net.feeds(400), [each.numpy() for each in net.weights]
    feeds[net.y][row] = 512
    with pytest.raises(errors.OutOfRangeError, match="label 512"):
        session.run(net.step, feeds)
    assert_identical([each.numpy() for each in net.weights], before)


def test_a_bad_index_that_the_tile_group_itself_computes_is_named():
    x, table = kd.placeholder("float32", [None, 1]), kd.Variable(np.ones(5, "float32"))
    doubled = x @ kd.constant([[2.0]])
    result = (doubled - 100 + kd.gather(table, kd.cast(doubled, "int64"))) @ kd.ones([1, 2])
    rows = np.ones((50_000, 1))
    rows[-1] = 4
    with pytest.raises(errors.OutOfRangeError, match="index 8"):
        kd.Session(device="cpu").run(result, {x: rows})


@pytest.mark.parametrize(
    "mixing",
    [
        lambda x: x[::-1] * x,
        lambda x: kd.transpose(x) - x,
        lambda x: x[1:] + x[:-1],
        lambda x: x - kd.reduce_max(x, 0),
        lambda x: x / kd.reduce_sum(x),
        lambda x: x + x[7],
        lambda x: kd.gather(x, np.arange(200)[::-1]) + x,
    ],
)
def test_rows_that_need_other_rows_wait_for_them(mixing, threads):
    threads(3)
    x = kd.placeholder("float64", [200, 200])
    result, feeds = mixing(kd.exp(x)), {x: np.random.default_rng(0).random((200, 200))}
    assert_close(*(kd.Session(device=each).run(result, feeds) for each in ("cpu", "numpy")))


def test_threads_sleep_when_idle_and_a_forked_child_has_its_own(tmp_path):
    program = """
        import os, time
        import numpy as np
        import kelpdist as kd
        from kelpdist.backends import native

        product = kd.ones([300, 300]) @ kd.Variable(np.ones((300, 300), "f"))
        native.thread_count = lambda: 1
        kd.Session().run(product)  # Building the kernels takes threads too, which end in a while.
        native.thread_count = lambda: 3
        session = kd.Session()

        def new_threads():
            before = os.listdir("/proc/self/task")
            assert (session.run(product) == 300).all()
            return set(os.listdir("/proc/self/task")).difference(before)

        helpers = new_threads()
        assert len(helpers) == 2 and not new_threads()
        if not os.fork():
            os._exit(len(new_threads()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 2

        def is_asleep(thread):
            return open(f"/proc/self/task/{thread}/stat").read().split()[2] == "S"

        while not all(map(is_asleep, helpers)):
            time.sleep(0.01)
    """
    jobs.run_script(program, tmp_path, env={"KELPDIST_DEVICE": "cpu"}, timeout=60)


@pytest.mark.slow
def test_two_volumes_have_work_for_many_threads_and_keep_their_bits(threads):
    x = kd.placeholder("float32", [None, 24, 32, 32, 8])
    w = np.random.default_rng(0).normal(size=(3, 3, 3, 8, 16)).astype("float32")
    feeds = {x: np.random.default_rng(1).normal(size=(2, *x.shape[1:]))}
    y = kd.max_pool3d(kd.conv3d(x, w, 1, "SAME"), 2, 2, "VALID")
    threads(1)
    expected = kd.Session(device="cpu").run(y, feeds)
    assert_close(expected, kd.Session(device="numpy").run(y, feeds))
    threads(3)
    assert_identical((session := kd.Session(device="cpu")).run(y, feeds), expected)
    large = [s for s in last_plan_of(session).steps if type(s) is BlockLoop]
    tasks = [s.tasks for s in large if max(view.size for view in s.inputs) > 2**16]
    assert tasks and min(tasks) >= 16
