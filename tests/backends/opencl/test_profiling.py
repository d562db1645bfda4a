import json
import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm
from tests.support.opencl import SMALL_TILE, STYLES, pretend
from tests.support.ranks import assert_identical

pytestmark = pytest.mark.usefixtures("opencl")


def fitted(*callbacks):
    kd.reset_default_graph()
    kd.set_seed(0)
    model = kd.Sequential([kd.layers.SimpleRNN(5, use_bias=False)])
    model.compile(optimizer="sgd", loss="mse", device="opencl")
    x = np.random.default_rng(0).random((72, 9, 5), np.float32)
    model.fit(x, x[:, 0], batch_size=4, verbose=0, callbacks=list(callbacks))
    return model.get_weights()


@pytest.mark.slow
@pytest.mark.parametrize("style", ["loops", pytest.param("groups", marks=pytest.mark.very_slow)])
def test_the_summary_and_the_timeline_show_kernels(style, monkeypatch, tmp_path, capsys):
    pretend(monkeypatch, STYLES[style], tile=SMALL_TILE if style == "groups" else None)
    assert_identical(fitted(kd.callbacks.Timing(tmp_path / "trace.json")), fitted())
    assert comm.world().meter.kernels is None
    said = capsys.readouterr().err
    rows = re.findall(r"^ +([\d.]+) +(\d+)  (.*)$", said, re.M)
    *kernels, (milliseconds, launches, title) = rows
    assert title == "in all" and int(launches) == sum(int(row[1]) for row in kernels)
    assert float(milliseconds) > 0

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (device,) = (x["tid"] for x in events if x.get("args") == {"name": "device"})
    spans = [x for x in events if x["tid"] == device and x["ph"] == "X"]
    steps = [x for x in events if x["name"] == "step"]
    assert len(steps) == 18 and len(spans) == 2 * int(launches)
    assert any(re.fullmatch("(matmul|recurrent cell) .* in a loop", x["name"]) for x in spans)
    for span, step in ((spans[0], steps[1]), (spans[-1], steps[17])):
        assert step["ts"] <= span["ts"] <= span["ts"] + span["dur"] <= step["ts"] + step["dur"]
