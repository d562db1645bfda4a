"""A lack of memory is one clear error, whether the system refuses it or would kill for it."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import cli, errors
from kelpdist.comm.threads import run_on_threads
from kelpdist.memory import limits

MIB = 2**20


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 4194304 kB\nAnonPages: 1048576 kB\nShmem: 0 kB\n")
    monkeypatch.setattr(limits, "MEMINFO", tmp_path / "meminfo")


@pytest.mark.parametrize(
    ("membership", "files", "left"),
    [
        ("0::/job", {"job/memory.max": "max"}, 3072 * MIB),
        (
            "0::/job/task",
            {"job/memory.max": 90, "job/memory.stat": "anon 20\nfile 60\nshmem 5"},
            65,
        ),
        (
            "4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 90, "memory/job/memory.stat": "total_rss 20"},
            70,
        ),
    ],
)
def test_caches_count_as_free(membership, files, left, fake_cgroups):
    fake_cgroups(membership, files)
    assert limits.available_bytes() == left


def test_what_would_get_the_process_killed_is_refused(fake_cgroups):
    fake_cgroups("0::/", {"memory.max": 6 * MIB})
    large, x = kd.layers.Dense(2048, name="large"), kd.placeholder("float32", [None, 1024])
    with pytest.raises(errors.OutOfMemoryError, match=r"'large/kernel'.* needs 8 MiB.* 6 MiB is"):
        kd.Session().run(large(x), {x: np.ones((1, 1024))})
    with pytest.raises(errors.DeviceError, match=r"working memory .* Feed fewer rows"):
        kd.Session().run(kd.reduce_sum(x), {x: np.ones((2048, 1024), "float32")})
    assert kd.Session().run(kd.reduce_sum(x), {x: np.ones((2, 1024))}) == 2048


def test_all_ranks_raise_if_one_has_no_room_for_a_variable(fake_cgroups):
    def program():
        variable = kd.Variable(kd.initializers.Zeros().recipe([2 * MIB]))
        with pytest.raises(errors.OutOfMemoryError, match="needs 8 MiB"):
            kd.Session().run(kd.reduce_sum(variable))
        return kd.Session().run(kd.constant(1))

    fake_cgroups("0::/", {"memory.max": 6 * MIB})
    assert run_on_threads(program, 2) == [1, 1]


def test_an_allocation_that_fails_in_a_run_is_explained(monkeypatch):
    monkeypatch.setattr("kelpdist.runtime.executable.Executable.run", lambda *_: np.empty(2**58))
    x = kd.placeholder("float32", [None])
    with pytest.raises(errors.OutOfMemoryError, match=r"^Out of memory.*smaller batch") as caught:
        kd.Session().run(x, {x: [1]})
    assert isinstance(caught.value, MemoryError)


def test_an_allocation_that_fails_in_a_save_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr("kelpdist.memory.storage.Storage.peek", lambda _: np.empty(2**58))
    kd.Variable(1.0)
    with pytest.raises(errors.OutOfMemoryError, match="Unable to allocate"):
        kd.Saver().save(kd.Session(), tmp_path / "model")
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_command_says_it_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr("kelpdist.cli.doctor.examine", lambda *_, **__: np.empty(2**58, "f4"))
    monkeypatch.setenv("KELPDIST_TIMEOUT", "60")
    assert cli.main(["doctor"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("kelpdist: error: Out of memory (Unable to allocate")
