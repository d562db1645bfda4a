"""The progress line, on a terminal and in a log."""

import io
import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.training import progress


@pytest.mark.parametrize("is_terminal", [False, True])
def test_lines(is_terminal, monkeypatch):
    monkeypatch.setattr(progress, "_TERMINAL_SECONDS", 0)
    monkeypatch.setenv("COLUMNS", "21")
    file = io.StringIO()
    file.isatty = lambda: is_terminal
    model = kd.Sequential([kd.Input((1,)), kd.layers.Dense(1)])
    model.compile("sgd", "mse", device="numpy")
    x = np.ones((4, 1), np.float32)
    model.fit(x, x, batch_size=2, epochs=2, verbose=0, callbacks=[progress.Progress(file=file)])

    first, last = (line.split("\r\033[K") for line in file.getvalue().split("\n")[:-1])
    assert re.fullmatch(r"epoch 1/2  loss .* samples/s  \d\d:\d\d left", first[-1])
    assert re.fullmatch(r"epoch 2/2  loss .* samples/s", last[-1])
    assert first[1:-1] == ["epoch 1/2  batch 1/2", "epoch 1/2  batch 2/2"] * is_terminal
