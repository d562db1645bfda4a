"""Where the file system has no locks, work goes on without them."""

import errno
import os

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console, locks

fcntl = pytest.importorskip("fcntl")


def test_a_lock_keeps_others_out(tmp_path):
    with (
        locks.holding(tmp_path / "lock", ""),
        open(tmp_path / "lock") as file,
        pytest.raises(BlockingIOError),
    ):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("number", [524, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_there_is_a_notice(number, tmp_path, monkeypatch, capsys):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(console, "_noticed", set())
    (tmp_path / ".lock").write_text("1\n")  # As a killed job may have left it.
    model, x = kd.Sequential([kd.layers.Dense(1)]), np.ones((4, 1))
    model.compile("sgd", "mse", device="numpy")
    for epochs in 1, 2:
        model.fit(x, x, epochs=epochs, verbose=0, callbacks=[kd.callbacks.Checkpoint(tmp_path)])
    with locks.exclusively(tmp_path / "kernel"), locks.exclusively(tmp_path / "kernel"):
        with locks.claiming(tmp_path / "entry", wait=False) as entry:
            assert entry is not None
        said = capsys.readouterr().err
    assert said.count("only one job trains there") == said.count("repeat each other's work") == 1
    assert "Resuming after step 1" in said
