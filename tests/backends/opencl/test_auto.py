"""`auto` moves on to `cpu` where its GPU cannot run a step, on all ranks together."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.backends.opencl import backend, devices, toolchain
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import DeviceError
from tests.support.opencl import SMALL_TILE, pretend
from tests.support.ranks import assert_identical

pytestmark = pytest.mark.usefixtures("opencl")
CARD = {"kind": "GPU", "shares_host_memory": False}
WITHOUT_FLOAT64 = CARD | {"float64": False}


@pytest.fixture
def cards(monkeypatch):
    monkeypatch.delenv("KELPDIST_DEVICE")
    monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
    monkeypatch.setattr(console, "_noticed", set())
    return lambda *changes: pretend(monkeypatch, *changes, tile=SMALL_TILE)


def counted_then_trained(device="auto"):
    """Any device can count. Training needs float64."""
    count, w = kd.Variable(np.zeros(3, "int64")), kd.Variable(np.ones(3))
    x, session = kd.placeholder("float64", [None, 3]), kd.Session(device=device)
    step = kd.optimizers.SGD(0.1).minimize(kd.reduce_sum(x * w * w))
    session.run(count.assign_add(2))
    before = session.device
    session.run([step, count.assign_add(1)], {x: np.arange(18).reshape(6, 3) / 7})
    return before, session.device, session.run([count, w])


def test_a_float64_model_moves_to_the_cpu_with_its_variables(cards, capsys):
    cards(WITHOUT_FLOAT64)
    before, after, values = counted_then_trained()
    assert (before, after) == ("opencl:0", "cpu")
    assert_identical(values, counted_then_trained("cpu")[2])
    said = capsys.readouterr().err
    assert "is float64, which opencl:0" in said and said.count("cpu from here on") == 1
    with pytest.raises(DeviceError, match="Use float32, or the device 'cpu'"):
        counted_then_trained("opencl")


def test_a_kernel_that_does_not_build(cards, monkeypatch, capsys):
    cards(CARD | {"name": "one that has built nothing yet"})
    monkeypatch.setattr(toolchain.Toolchain, "_headers", lambda _: ["#error too new for me"])
    x, session = kd.placeholder("float32", []), kd.Session()
    assert session.run({"negated": -x}, {x: 1}) == {"negated": -1} and session.device == "cpu"
    assert "too new for me" in capsys.readouterr().err


def test_a_gpu_that_cannot_be_opened(cards, monkeypatch, capsys):
    def refuse(info):
        raise DeviceError("It is busy.")

    cards(CARD)
    monkeypatch.setattr(backend, "open_once", refuse)
    assert kd.Session().device == "cpu" and "It is busy" in capsys.readouterr().err


def test_if_one_rank_cannot_go_on_all_move(cards):
    cards(CARD, WITHOUT_FLOAT64)
    found = run_on_threads(lambda: counted_then_trained(["auto", "auto", "cpu"][kd.rank()]), 3)
    assert [each[:2] for each in found] == [(x, "cpu") for x in ("opencl:0", "opencl:1", "cpu")]
    assert_identical([each[2] for each in found], [counted_then_trained("cpu")[2]] * 3)


def test_a_rank_that_insists_on_opencl_makes_all_fail(cards):
    def job():
        with pytest.raises(DeviceError, match="is float64"):
            counted_then_trained(["opencl", "auto"][kd.rank()])

    cards(CARD, WITHOUT_FLOAT64)
    run_on_threads(job, 2)


def test_a_call_on_one_rank_leaves_the_session_where_the_others_are(cards):
    def job():
        x, session = kd.placeholder("float64", [2]), kd.Session()
        count = kd.Variable(np.zeros(3, "int64"))
        if kd.rank() == 0:
            assert session.run(x * 3, {x: [1, 1 + 2**-50]}).tolist() == [3, 3 + 3 * 2**-50]
        session.run(count.assign_add(2))
        return session.device

    cards(WITHOUT_FLOAT64, WITHOUT_FLOAT64)
    assert run_on_threads(job, 2) == ["opencl:0", "opencl:1"]


@pytest.mark.parametrize(("ranks", "notices"), [(2, 0), (3, 1)])
def test_ranks_that_share_a_gpu_are_told(ranks, notices, cards, capsys):
    cards(CARD, CARD)
    run_on_threads(lambda: kd.Session().run(kd.Variable(np.zeros(3, "int64")).assign_add(2)), ranks)
    assert capsys.readouterr().err.count("One GPU is shared by ranks 0") == notices
