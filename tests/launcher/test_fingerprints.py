"""Whole programs end with one fingerprint: on any ranks, hosts, MPI and vectors, and if killed."""

import functools
import platform
import tempfile

import pytest

from tests.launcher.mpis import MPI, fingerprint
from tests.support import breakdowns, jobs

pytestmark = pytest.mark.timeout(1800)
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow

TRAIN = ["-m", "kelpdist.train", "--epochs", 3, "--out", "run", "--model"]
EXAMPLES = jobs.ROOT / "examples"
PROGRAMS = {
    "vae": [*TRAIN, "vae"],
    "lstm": [EXAMPLES / "lstm_language_model.py", "--epochs", 1],
    "transformer": [EXAMPLES / "transformer.py"],
    "cnn": [*TRAIN, "cnn"],
    "resnet": [*TRAIN, "resnet"],
}
each_program = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture(autouse=True)
def on_the_processor(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "cpu")


@functools.cache
def in_one_process(name):
    with tempfile.TemporaryDirectory() as folder:
        return fingerprint(jobs.run(PROGRAMS[name], cwd=folder, timeout=600))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.parametrize(
    ("name", "which"),
    [
        pytest.param(name, which, marks=slow if is_cheap and which == "installed" else very_slow)
        for name in PROGRAMS
        for is_cheap in [name in ("vae", "transformer")]
        for which in ("installed", "other")
    ],
)
def test_on_one_host(name, which, ranks, tmp_path):
    mpi = MPI.find(which)
    done = mpi.run(mpi.launch(["-n", ranks], *PROGRAMS[name]), tmp_path, timeout=600)
    assert fingerprint(done) == in_one_process(name)


@very_slow
@pytest.mark.parametrize("split", ["always", "auto"])
@each_program
def test_on_two_hosts(name, split, mpi, hosts, tmp_path):
    flags = ["--ssh", hosts.ssh, "--hostfile", "hosts"]
    command = [*hosts.on(0), *mpi.launch(flags, *PROGRAMS[name])]
    done = mpi.run(command, tmp_path, timeout=600, KELPDIST_SPLIT=split)
    assert fingerprint(done) == in_one_process(name)
    assert split == "auto" or hosts.bytes_sent(1) > 10_000_000


@very_slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several widths")
@pytest.mark.parametrize("width", [16, 32])
@each_program
def test_with_vectors_narrower_than_the_processors(name, width, tmp_path):
    flags = f"-DVECTOR_BYTES={width} -mno-avx512f -mprefer-vector-width={8 * width}"
    done = jobs.run(PROGRAMS[name], cwd=tmp_path, env={"KELPDIST_CFLAGS": flags}, timeout=600)
    assert fingerprint(done) == in_one_process(name)


@very_slow
@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_after_ten_kills(name, tmp_path):
    command = [*PROGRAMS[name], "--checkpoint-every", 3]
    done, _ = breakdowns.kill_and_rerun(command, tmp_path, [2, 5, 1, 3, 7, 4, 2, 3, 1, 4, 2], 4)
    assert fingerprint(done) == in_one_process(name)


@very_slow
def test_after_the_loss_of_a_host(mpi, hosts, tmp_path):
    done = breakdowns.lose_a_host([*PROGRAMS["resnet"], "--timeout", 60], tmp_path, mpi, hosts)
    assert fingerprint(done) == in_one_process("resnet")
