"""Workers change no batch, load what the session will ask for, and never leave a rank waiting."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import DataLoader
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.row_assignment import assign_rows
from kelpdist.runtime import feeds
from tests.support import jobs
from tests.support.ranks import assert_identical


class Made:
    def __init__(self, make, count=24):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def loaded(loader):
    return [[np.asarray(field) for field in batch] for batch in loader]


def test_workers_see_each_epochs_data_set_and_draw_what_the_rank_would():
    class Noisy(Made):
        def set_epoch(self, epoch):
            self.make = lambda at: (np.random.rand(2) + random.random(), at + 100 * epoch)

    def two_epochs(**options):
        kd.set_seed(1)
        loader = DataLoader(Noisy(None, 11), 3, shuffle=True, **options)
        return loaded(loader), loaded(loader)

    expected = two_epochs()
    assert expected[1][0][1].min() >= 100
    assert_identical(two_epochs(num_workers=3, prefetch_factor=1), expected)


def test_workers_load_the_rows_that_were_last_asked_for():
    """An example is the number of the process that made it."""

    def program():
        own, from_workers = assign_rows(8, [0, 0])[kd.rank()], []
        asked = [own] * 2 + [range(8)] * 4 + [range(2, 5)] * 4
        loader = DataLoader(Made(lambda _: os.getpid(), 80), 8, num_workers=1, prefetch_factor=1)
        for batch, part in zip(loader, asked, strict=True):
            assert batch._selection.prefetched.part in (own, range(8), range(2, 5))
            made_here = os.getpid() in batch.rows(part)
            from_workers.append(batch._selection.prefetched.part == part and not made_here)
        return from_workers

    # One batch is under way when the demand changes.
    expected = [True, True, False, False, True, True, False, False, True, True]
    assert run_on_threads(program, 2) == [expected] * 2


def test_the_session_learns_how_long_the_workers_took():
    """It counts that time when it decides how many hosts share a batch."""

    def program():
        dataset = Made(lambda _: (time.sleep(0.005) or 1.0, 2.0), 8)
        (batch,) = DataLoader(dataset, 8, num_workers=2)
        x = kd.placeholder("float32", [None])
        return sum(feeds.convert(x, field, comm.world()).seconds_for_all for field in batch)

    assert min(run_on_threads(program, 2)) >= 8 * 0.005 / 2


def test_an_error_in_a_worker_is_raised_where_it_would_be_without_one():
    class Local(Exception):
        pass

    def make(index):
        if index in (5, 9):
            raise KeyError("five") if index == 5 else Local("nine")
        return index, np.ones(index)

    batches = list(DataLoader(Made(make, 12), 4, num_workers=1))
    assert batches[0][0].tolist() == [0, 1, 2, 3]
    with pytest.raises(DataError, match="cannot share a batch"):
        np.asarray(batches[0][1])
    with pytest.raises(KeyError, match="five") as caught:
        np.asarray(batches[1][0])
    assert "in make" in str(caught.value.__cause__)
    with pytest.raises(DataError, match="Local in a loader's worker: nine"):
        np.asarray(batches[2][0])


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9.*Memory"),
        (lambda: os._exit(3), r"exited \(3\).*num_workers=0"),
        # Its own child keeps the pipe open.
        (lambda: (os.fork() or time.sleep(1), os._exit(0)), r"exited \(0\)"),
    ],
)
def test_a_worker_that_dies_is_an_error(die, message):
    rank = os.getpid()
    dataset = Made(lambda at: (die() if at == 9 and os.getpid() != rank else at,))
    with pytest.raises(DataError, match=message):
        loaded(DataLoader(dataset, 4, num_workers=2))


def test_workers_outlast_signals_for_the_rank_and_end_with_the_pass():
    pids = set()
    for number, batch in enumerate(DataLoader(Made(lambda _: os.getpid()), 2, num_workers=2)):
        pids.add(pid := int(batch[0]))
        assert pid != os.getpid()
        for each in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
            os.kill(pid, each)
        if number == 8:
            break
    assert len(pids) == 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_workers_do_not_share_the_position_in_an_open_file(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(24)))
    with (tmp_path / "bytes").open("rb", buffering=0) as file:

        def make(index):
            file.seek(index)
            time.sleep(0.002)
            return (file.read(1)[0],)

        got = loaded(DataLoader(Made(make), 4, num_workers=3))
    assert np.ravel(got).tolist() == list(range(24))


@pytest.mark.parametrize("options", [{"num_workers": -1}, {"prefetch_factor": 0}])
def test_bad_counts(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        DataLoader([1], **options)


CROPS = """
    import os, signal, sys
    import numpy as np
    import kelpdist as kd

    workers, folder, last_step = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    pictures = np.random.default_rng(0).normal(size=(50, 8, 8)).astype("float32")

    class Crops:
        def __len__(self):
            return len(pictures)

        def __getitem__(self, index):
            top, left = np.random.randint(3, size=2)
            return pictures[index, top : top + 6, left : left + 6].ravel(), index % 3

    class Kill(kd.callbacks.Callback):
        steps = 0

        def on_train_batch_end(self, batch, logs):
            self.steps += 1
            if self.steps == last_step and kd.rank() == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    kd.set_seed(0)
    model = kd.Sequential([kd.layers.Dense(8, "relu"), kd.layers.Dense(3)])
    model.compile("adam", kd.losses.SparseCategoricalCrossentropy(from_logits=True), device="cpu")
    loader = kd.data.DataLoader(Crops(), 12, shuffle=True, num_workers=workers)
    callbacks = [kd.callbacks.Checkpoint(folder, every=1), Kill()]
    model.fit(loader, epochs=3, verbose=0, callbacks=callbacks, class_weight={1: 2.5})
    fingerprint = kd.fingerprint(model.weights)
    if kd.rank() == 0:
        print(fingerprint)
"""


@pytest.mark.slow
def test_random_crops_on_any_ranks_and_workers_and_across_a_kill(tmp_path):
    job = jobs.script(CROPS, tmp_path)

    def run(ranks, workers, folder, last_step=0):
        return jobs.run([*job, workers, folder, last_step], ranks, tmp_path, check=not last_step)

    expected = run(None, 0, "plain").stdout
    assert len(expected.strip()) == 16
    for ranks, workers in (None, 2), (3, 0), (3, 2):
        assert run(ranks, workers, f"{ranks}-{workers}").stdout == expected
    assert run(3, 2, "killed", last_step=4).returncode
    assert run(None, 2, "killed", last_step=5).returncode
    jobs.wait_until(lambda: not jobs.processes_in(tmp_path), timeout=10)
    assert run(3, 2, "killed").stdout == expected


@pytest.mark.slow
def test_a_worker_that_dies_on_one_rank_ends_the_job(tmp_path):
    script = """
        import os
        import numpy as np
        import kelpdist as kd

        rank, pid = kd.rank(), os.getpid()

        class Fatal:
            def __len__(self):
                return 64

            def __getitem__(self, index):
                if rank == 1 and index > 40 and os.getpid() != pid:
                    os.abort()
                return np.ones(2), 1.0

        model = kd.Sequential([kd.layers.Dense(1)])
        model.compile("sgd", "mse", device="numpy")
        model.fit(kd.data.DataLoader(Fatal(), 8, num_workers=2))
    """
    done = jobs.run_script(script, tmp_path, ranks=2, check=False, timeout=60)
    assert done.returncode and "A worker of the loader" in done.stderr
    jobs.wait_until(lambda: not jobs.processes_in(tmp_path), timeout=10)
