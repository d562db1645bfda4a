"""The ranks of a machine hold one copy of their large variables, and each updates a slice."""

import gc
import itertools
import shutil
import threading

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, console, errors
from kelpdist.backends.native import steps as native_steps
from kelpdist.comm import shared_memory
from kelpdist.comm.threads import ThreadCommunicator, run_on_threads
from kelpdist.compiler.plan import Barrier
from kelpdist.memory.pages import Pages
from kelpdist.ops.guards import require_finite
from kelpdist.runtime.executable import Executable
from tests.support import jobs
from tests.support.plans import last_plan_of
from tests.support.ranks import assert_identical, assert_ranks_agree

pytestmark = pytest.mark.skipif(not shared_memory.FOLDER.is_dir(), reason="needs /dev/shm")


class Job:
    """Its kernel and its table are large enough to be shared, and its biases are not."""

    def __init__(self, optimizer=None, device="cpu", dtype="float64"):
        self.x, self.ids = kd.placeholder(dtype, [None, 130]), kd.placeholder("int64", [None])
        rng = np.random.default_rng(0)
        self.kernel, self.table, self.bias = self.weights = [
            kd.Variable(rng.normal(0, 0.1, shape), dtype=dtype)
            for shape in [(130, 131), (900, 131), (131,)]
        ]
        hidden = kd.tanh(self.x @ self.kernel + self.bias) + kd.gather(self.table, self.ids)
        self.loss = kd.reduce_mean(kd.square(hidden))
        optimizer = optimizer or kd.optimizers.SGD(0.5)
        pairs = optimizer.compute_gradients(self.loss, weight=kd.cast(kd.shape(self.x)[0], dtype))
        self.gradients = [gradient for gradient, _ in pairs]
        self.train = optimizer.apply_gradients(pairs)
        self.session = kd.Session(device=device)

    def feeds(self, rows=11):
        rng = np.random.default_rng(rows)
        return {self.x: rng.normal(size=(rows, 130)), self.ids: rng.integers(0, 900, rows)}

    def step(self, *fetches, rows=11):
        return self.session.run([self.train, self.loss, *fetches], self.feeds(rows))[1:]

    def values(self):
        return [each.numpy() for each in self.weights]

    def is_shared(self):
        return [is_shared(each) for each in (self.kernel, self.table)]


def is_shared(variable):
    """Asks the operating system."""
    start = variable.storage.array.ctypes.data
    with open("/proc/self/maps") as maps:
        for line in maps:
            addresses, rights = line.split()[:2]
            if start in range(*(int(each, 16) for each in addresses.split("-"))):
                return rights.endswith("s")


OPTIMIZERS = {
    "sgd": lambda: kd.optimizers.SGD(0.5),
    "global clipping": lambda: kd.optimizers.Adam(global_clipnorm=0.01, weight_decay=0.1),
    "lazy": lambda: kd.optimizers.Adam(lazy=True, clipnorm=0.01),
    "accumulation": lambda: kd.optimizers.SGD(0.5, momentum=0.9, gradient_accumulation_steps=2),
}


@pytest.mark.parametrize(
    ("optimizer", "machines"),
    [
        *itertools.product(OPTIMIZERS, [[0, 0], [0, 1, 0, 1, 1]]),
        ("sgd", [0] * 10),
        ("sgd", [0, 1, 0]),
    ],
    ids=str,
)
def test_training_is_that_of_one_process(optimizer, machines, monkeypatch):
    monkeypatch.setattr("kelpdist.compiler.scheduling.messages.SMALLEST_BUCKET_BYTES", 4096)

    def program():
        job = Job(OPTIMIZERS[optimizer]())
        results = []
        for rows in 11, 1, 23:  # With fewer rows than ranks there is no exchange.
            results.append(job.step(rows=rows))
            assert job.is_shared() == [kd.size() > 1] * 2
        # A fetched variable has its value from before the step.
        return results, job.step(job.kernel, job.gradients[0]), job.values()

    assert_ranks_agree(program, [len(machines)], machines=machines)


def test_between_machines_only_slices_travel(monkeypatch):
    monkeypatch.setattr("kelpdist.compiler.scheduling.messages.SMALLEST_BUCKET_BYTES", 4096)

    def sent_by_a_step():
        x, w = kd.placeholder("float32", [None, 200]), kd.Variable(np.ones((200, 300), "f"))
        train, meter = kd.optimizers.SGD().minimize(kd.reduce_sum(x @ w)), comm.world().meter
        session = kd.Session(device="cpu")
        session.run(train, {x: np.ones((512, 200))})
        before = meter.bytes_sent
        session.run(train, {x: np.ones((512, 200))})
        return meter.bytes_sent - before

    sent = run_on_threads(sent_by_a_step, 6, machines=[0, 0, 0, 1, 1, 1])
    assert sent == pytest.approx([4 * 200 * 300 / 3] * 6, rel=0.01)


def test_a_step_that_is_not_finite_changes_nothing():
    def program():
        job = Job()
        guard = require_finite(job.loss, job.gradients)
        job.step(guard)
        before, feeds = job.values(), job.feeds()
        feeds[job.x][-1, -1] = np.inf  # The loss stays finite, and so does most of the gradient.
        with pytest.raises(errors.NonFiniteError, match="gradient"):
            job.session.run([job.train, job.loss, guard], feeds)
        assert_identical(job.values(), before)
        return job.step(guard), job.values()

    assert_ranks_agree(program, [3])


@pytest.mark.parametrize("setter", [0, 1])
def test_what_one_rank_sets_is_its_own_until_the_next_run(setter):
    def program():
        job = Job()
        job.step()
        trained = job.kernel.numpy()
        if kd.rank() == setter:
            job.kernel.set_value(np.zeros((130, 131)))
        comm.world().all_gather_object(None)
        assert_identical(job.kernel.numpy(), trained * (kd.rank() != setter) + 0.0)
        results = job.step()
        assert job.is_shared() == [kd.size() > 1] * 2
        return results, job.values()

    assert_ranks_agree(program, [3])


def test_one_rank_alone_evaluates_and_saves(tmp_path):
    def program():
        job = Job(kd.optimizers.Adam())
        job.step()
        if kd.rank() == kd.size() - 1:
            job.session.run(job.loss, job.feeds())
        if kd.rank() == 0:
            kd.Saver().save(job.session, tmp_path / f"{kd.size()}/model")
        assert job.is_shared() == [kd.size() > 1] * 2
        ahead = job.step(), job.values()
        kd.Saver().restore(job.session, kd.latest_checkpoint(tmp_path / str(kd.size())))
        assert_identical((job.step(), job.values()), ahead)
        return ahead

    assert_ranks_agree(program, [3])


def test_sessions_that_share_nothing_take_copies_first(device):
    def program():
        job = Job()
        first, second = job.session, kd.Session(device=device)
        for job.session in first, second, first, second:
            job.step()
        assert job.is_shared() == [kd.size() > 1 and device == "cpu"] * 2
        return job.values()

    assert_ranks_agree(program, [2])


def test_setting_a_partitioned_table_does_not_end_the_sharing(monkeypatch, capsys):
    monkeypatch.setattr(console, "_noticed", set())

    def program():
        job, layer = Job(), kd.layers.Embedding(4001, 16, partitioned=True)
        layer(job.ids)
        job.step(kd.group(kd.assign(layer.embeddings, kd.ones([4001, 16]))))
        job.step()
        assert job.is_shared() == [True, True]

    run_on_threads(program, 2)
    assert not capsys.readouterr().err


def test_ranks_may_be_in_different_sessions():
    def program():
        job = Job()
        sessions = [job.session, kd.Session(device="cpu")]
        for job.session in [*sessions, sessions[kd.rank() % 2], *sessions]:
            job.step()
        assert job.is_shared() == [kd.size() > 1] * 2
        return job.values()

    assert_ranks_agree(program, [2])


def test_the_arena_may_grow_by_less_than_a_page(tiny_blocks):
    def program():
        x, session = kd.placeholder("float64", [None, 1]), kd.Session(device="cpu")
        weights = [kd.Variable(np.ones((1, width))) for width in (8, 40)]
        for w in weights:
            session.run(kd.optimizers.SGD().minimize(kd.reduce_sum(x @ w)), {x: np.ones((4, 1))})
        return [w.numpy() for w in weights]

    assert_ranks_agree(program, [2])


def test_shared_memory_does_not_pile_up():
    def files():
        comm.world().all_gather_object(None)
        with open("/proc/self/maps") as maps:
            found = {line.split()[5] for line in maps if "shm/kelpdist-" in line}
        comm.world().all_gather_object(None)
        return found

    def program():
        others, job = files(), Job(kd.optimizers.SGD(global_clipnorm=1.0))
        for rows in 4, 40, 80, 160, 20:
            job.step(rows=rows)
            if rows == 40:
                job.session.run(kd.global_variables_initializer())
        assert len(files() - others) == 3  # The arena, the kernel and the table.
        job.session.close()
        assert len(files() - others) == 2

    gc.disable()  # Memory this large must not wait for the collector.
    try:
        run_on_threads(program, 2)
    finally:
        gc.enable()


def test_variables_that_are_set_after_each_step_are_soon_left_unshared(monkeypatch, capsys):
    monkeypatch.setattr(console, "_noticed", set())

    def program():
        job = Job()
        for _ in range(8):
            job.step()
            job.kernel.set_value(job.kernel.numpy().clip(-0.1, 0.1))
        job.step()
        assert job.is_shared() == [False, False]
        return job.values()

    assert_ranks_agree(program, [2])
    assert capsys.readouterr().err.count("so often changed") == 1


def test_an_interrupted_setting_leaves_a_whole_value(monkeypatch):
    def program():
        job = Job()
        job.step()
        return job.kernel

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    mine, theirs = run_on_threads(program, 2)
    before = theirs.numpy()
    monkeypatch.setattr(Pages, "_ask_for_huge_pages", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mine.set_value(before + 1)
    assert_identical([mine.numpy(), theirs.numpy()], [before + 1, before])


@pytest.mark.parametrize("trouble", ["short", "missing"])
def test_without_shared_memory_there_is_one_notice(trouble, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(console, "_noticed", set())
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path / ("none" * (trouble == "missing")))
    usage = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=2**20))

    def program():
        job = Job()
        results = job.step(), job.step(rows=5), job.step()
        assert job.is_shared() == [False, False]
        return results, job.values()

    assert_ranks_agree(program, [3])
    (notice,) = capsys.readouterr().err.splitlines()
    assert "--shm-size" in notice and ("1 MiB free" if trouble == "short" else "No such") in notice
    assert not list(tmp_path.iterdir())


def test_a_rank_that_is_interrupted_before_the_barrier_leaves_the_variables_whole(monkeypatch):
    run, doomed, kept = Executable.run, set(), {}

    def interrupted(*arguments):
        if kd.rank() in doomed:
            raise KeyboardInterrupt
        return run(*arguments)

    def program():
        job = Job()
        job.step()
        kept[kd.rank()] = job, job.values()
        comm.world().all_gather_object(doomed.add(1))
        job.step()

    monkeypatch.setattr(Executable, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_on_threads(program, 3)
    for job, before in kept.values():
        assert_identical(job.values(), before)


def test_a_late_rank_is_waited_for(monkeypatch):
    run, wait, waited = Executable.run, ThreadCommunicator.wait_until, []
    has_waited = threading.Event()

    def late(*arguments):
        if kd.rank() == 1:
            assert has_waited.wait(30)
        return run(*arguments)

    def waiting(world, done):
        waited.append(done())
        has_waited.set()
        wait(world, done)

    def program():
        job = Job()
        return job.step(), job.values()

    monkeypatch.setattr(Executable, "run", late)
    monkeypatch.setattr(ThreadCommunicator, "wait_until", waiting)
    # Making a bound plan's steps would take so long that this rank became the late one.
    monkeypatch.setattr("kelpdist.backends.native._steps_as_run", lambda *_: 1 / 0)
    assert_ranks_agree(program, [2])
    assert waited[0] is False


def test_variables_that_a_stuck_rank_left_half_changed_cannot_be_saved(monkeypatch):
    launch_of, kept = native_steps.launch_of, {}

    def never_complete(step, *arguments):
        if isinstance(step, Barrier) and step.amid_commits:
            step = Barrier(step.ranks + 1, step.outputs, True)
        return launch_of(step, *arguments)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    def program():
        job = kept[kd.rank()] = Job()
        job.step()

    monkeypatch.setattr("kelpdist.backends.native.launch_of", never_complete)
    monkeypatch.setattr(
        native_steps, "_BARRIER_TIMEOUT_MICROSECONDS", {False: 30_000_000, True: 1000}
    )
    monkeypatch.setattr("kelpdist.backends.native.phases.NativePhase._after_a_stop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_on_threads(program, 2)
    assert any(isinstance(step, Barrier) for step in last_plan_of(kept[0].session).steps)
    with pytest.raises(errors.RankError, match="partly changed"):
        kept[0].kernel.numpy()
    kept[0].kernel.set_value(np.ones((130, 131)))
    assert (kept[0].kernel.numpy() == 1).all()


MODEL = """
import os, signal, sys
import numpy as np
import kelpdist as kd
from kelpdist.runtime.executable import Executable

x = kd.placeholder("float32", [None, 520])
w = kd.Variable(np.random.default_rng(0).normal(0, 0.05, (520, 521)), dtype="float32")
loss = kd.reduce_mean(kd.square(x @ w - 1))
train = kd.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=1.0).minimize(loss)
rows = np.random.default_rng(1).normal(size=(13, 520))

def trained(rows, steps=4, **options):
    session = kd.Session(device="cpu", **options)
    for _ in range(steps):
        session.run(train, {x: rows})
    return w.numpy()
"""


@pytest.mark.parametrize("machines", [1, 2])
def test_with_real_mpi_and_then_apart(machines, tmp_path):
    if machines > 1 and jobs.is_open_mpi():
        pytest.skip("only MPICH can pretend that one machine is two")
    program = """
from mpi4py import MPI
together = trained(rows)
assert w.storage.pages.sharers and "kelpdist-" in open("/proc/self/maps").read()
assert all("(deleted)" in line for line in open("/proc/self/maps") if "shm/kelpdist-" in line)
group = MPI.COMM_WORLD.Split(kd.rank() // 2)
np.save(f"{kd.rank()}.npy", [together, trained(rows + kd.rank() // 2, comm=group)])
"""
    jobs.run_script(
        MODEL + program, tmp_path, ranks=3, env={"MPIR_CVAR_NUM_CLIQUES": str(machines)}
    )
    first, second, third = (np.load(tmp_path / f"{rank}.npy") for rank in range(3))
    assert_identical([second, third[0]], [first, first[0]])
    for shift, got in enumerate([first, third]):
        kd.reset_default_graph()
        exec(MODEL, alone := {})
        assert_identical(list(got), [alone["trained"](alone["rows"] + n) for n in (0, shift)])


def test_a_rank_that_freezes_before_the_update_is_named(tmp_path):
    program = """
trained(rows)
kd.set_timeout(2)
run = Executable.run
def freeze(*arguments):
    if kd.rank() == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    return run(*arguments)
Executable.run = freeze
trained(rows)
"""
    done = jobs.run_script(MODEL + program, tmp_path, ranks=2, check=False, timeout=60)
    assert done.returncode != 0 and "for rank 1 at step 5" in done.stderr
