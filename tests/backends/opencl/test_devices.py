"""Choosing and tuning a device, keeping its programs, and what is said when it cannot be used."""

import gc
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.backends import open_device
from kelpdist.backends.opencl import clblast, devices, maps, toolchain, tuning
from kelpdist.backends.opencl.device import Device
from kelpdist.backends.opencl.memory import Workspace
from kelpdist.backends.opencl.tiles import Tile, tiles_for
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError, DeviceError
from tests.support import jobs
from tests.support.opencl import pretend

pytestmark = pytest.mark.usefixtures("opencl")
CARD = {"kind": "GPU", "shares_host_memory": False}


def test_local_ranks_spread_over_the_cards(monkeypatch):
    integrated, again = {"kind": "GPU", "shares_host_memory": True}, CARD | {"platform": "Other"}
    pretend(monkeypatch, CARD, CARD, again, integrated, {"kind": "CPU"})
    names = run_on_threads(lambda: open_device("opencl").name, 3)
    assert names == ["opencl:0", "opencl:1", "opencl:0"]
    assert kd.Session(device="opencl:4").device == "opencl:4"


@pytest.mark.parametrize(("kind", "name"), [("GPU", "opencl:0"), ("CPU", "cpu"), ("other", "cpu")])
def test_auto_takes_only_a_real_gpu_and_says_which(kind, name, monkeypatch, capsys):
    pretend(monkeypatch, {"kind": kind})
    monkeypatch.delenv("KELPDIST_DEVICE")
    monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
    monkeypatch.setattr(console, "_noticed", set())
    assert kd.Session().device == kd.Session().device == name
    assert capsys.readouterr().err.count(f"device is {name}") == 1


def test_auto_loads_no_opencl_where_no_gpu_is_in_sight():
    if devices.may_have_gpu():
        pytest.skip("this machine may have a GPU")
    program = "import sys, kelpdist; print(kelpdist.Session().device, 'pyopencl' in sys.modules)"
    assert jobs.run(["-c", program], env={"KELPDIST_DEVICE": ""}).stdout == "cpu False\n"


def test_no_platform(monkeypatch, tmp_path):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(devices, "_survey", devices._survey.__wrapped__)
    with pytest.raises(DeviceError, match=f"no OpenCL platform.*{re.escape(str(tmp_path))}.*pocl"):
        kd.Session(device="opencl")


def test_a_driver_older_than_opencl_1_2_is_passed_over(opencl, monkeypatch):
    card = SimpleNamespace(available=True, compiler_available=True, version="OpenCL 1.1 Mesa 22.3")
    platforms = [SimpleNamespace(name="Clover", get_devices=lambda: [card])]
    monkeypatch.setattr("pyopencl.get_platforms", lambda: platforms)
    assert "on Clover (older than OpenCL 1.2)" in devices._survey.__wrapped__().problem
    platforms.append(opencl.handle.platform)
    assert opencl in devices._survey.__wrapped__().devices


@pytest.mark.parametrize(
    ("name", "message"),
    [("opencl:99", "no device opencl:99.*offer opencl:0"), ("opencl:-1", "mean 'opencl'")],
)
def test_a_missing_device(name, message):
    with pytest.raises(DeviceError, match=message):
        kd.Session(device=name)


def test_too_little_memory(monkeypatch):
    pretend(monkeypatch, {"memory": 3 * 2**20})
    x, session = kd.placeholder("float32", [None]), kd.Session(device="opencl")
    kept = kd.Variable(np.zeros(2**20, "float32"), name="table")
    assert session.run(x, {x: [1]}) == 1
    with pytest.raises(DeviceError, match=r"working memory needs 8 MiB on opencl:0.*has 3 MiB"):
        session.run(x, {x: np.zeros(2**21)})
    with pytest.raises(DeviceError, match=r"'table'.* needs 4 MiB"):
        session.run(kept)
    assert session.run(x, {x: [2]}) == 2


def test_discarded_graphs_make_room(monkeypatch):
    pretend(monkeypatch, {"memory": 6 * 2**20})

    def use_4_mib():
        with kd.Graph().as_default():
            return kd.Session(device="opencl").run(kd.Variable(np.ones(2**20, "float32"))).sum()

    gc.disable()
    try:
        assert use_4_mib() == use_4_mib() == 2**20
    finally:
        gc.enable()


def test_pinned_memory_grows_no_further_than_the_driver_allows(opencl):
    workspace = Workspace(Device(replace(opencl, largest_buffer=2**20)))
    workspace.staging(700_000)
    assert 800_000 < workspace.staging(800_000).size <= 2**20


def test_a_kernel_with_too_large_a_group_is_refused_before_anything_runs(monkeypatch):
    pretend(monkeypatch, {"kind": "other"})
    monkeypatch.setattr("pyopencl._cl.Kernel.get_work_group_info", lambda *_: 64)
    v = kd.Variable(np.zeros(3, "int64"))
    with pytest.raises(DeviceError, match=r"work-groups of 256, but opencl:0.*only 64"):
        kd.Session(device="opencl").run(v.assign_add(1))
    assert not v.numpy().any()


def test_a_failed_build(monkeypatch):
    monkeypatch.setattr(maps, "_source", lambda *_: "no_such_type KERNEL(void);")
    x = kd.placeholder("float32", [])
    with pytest.raises(DeviceError, match=r"could not build .*\.cl: .*no_such_type.*device 'cpu'"):
        kd.Session(device="opencl").run(-x, {x: 1})


def test_programs_are_kept_for_drivers_that_keep_none(opencl, monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "has_src_build_cache", lambda _: False)
    monkeypatch.setattr(toolchain, "cache_folder", lambda: tmp_path)
    builds, build = [], toolchain.Toolchain._build
    monkeypatch.setattr(toolchain.Toolchain, "_build", lambda *a: builds.append(1) or build(*a))
    x = kd.placeholder("float32", [])

    def builds_after_start(name):
        pretend(monkeypatch, {"vector_floats": 100 + name})  # Opens it anew.
        assert kd.Session(device="opencl").run(-x, {x: 1}) == -1
        return len(builds)

    assert builds_after_start(1) == builds_after_start(2) == 1
    (stored,) = tmp_path.glob("*.bin")
    stored.write_bytes(stored.read_bytes()[:100])
    assert builds_after_start(3) == builds_after_start(4) == 2


def test_the_first_to_tune_decides_for_all(opencl, monkeypatch, tmp_path):
    runs = []

    def noisy(device, candidates):
        runs.append(device)
        return candidates[len(runs) % len(candidates)]

    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(tuning, "_fastest", noisy)
    tune = tuning._tuning_for.__wrapped__  # Past the process's own memory and lock.
    assert len(set(run_on_threads(lambda: tune(Device(opencl)), 3))) == len(runs) == 1
    next(tmp_path.glob("*.json")).write_text("[[0, 0")
    assert tune(Device(opencl)).tile in tiles_for(opencl) and len(runs) == 2


@pytest.mark.very_slow
def test_a_card_times_its_tiles_and_keeps_the_smaller_ones(opencl, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(tuning, "_LAYER_OF_A_CARD", (64, 64, 64))
    (card,) = pretend(monkeypatch, CARD)
    best = tuning.tuning_for(Device(card))
    assert best.tile in tiles_for(card) and best.smaller
    assert all(x.height * x.width < best.tile.height * best.tile.width for x in best.smaller)
    monkeypatch.setattr(tuning, "_fastest", None)
    assert tuning.tuning_for(Device(card)) == best


def test_arithmetic_tells_devices_apart_but_not_tiles(monkeypatch):
    def arithmetic(changes, tile=(4, 4), **options):
        pretend(monkeypatch, {}, changes, tile=Tile(*tile), **options)
        return open_device("opencl:1").arithmetic()

    assert arithmetic({}) == arithmetic({}, (8, 4)) == open_device("opencl:0").arithmetic()
    found = [arithmetic(each) for each in ({}, {"name": "x"}, {"driver": "x"}, {"float64": False})]
    monkeypatch.setattr(clblast, "is_wanted", lambda: True)
    found += [arithmetic({}, clblast=True), open_device("cpu").arithmetic()]
    assert len(set(found)) == len(found)


def test_clblast_takes_part_only_if_asked(monkeypatch):
    monkeypatch.setattr(clblast, "library", object)
    assert not clblast.is_wanted()
    monkeypatch.setenv("KELPDIST_CLBLAST", "1")
    assert clblast.is_wanted()
    monkeypatch.setattr(clblast, "library", lambda: None)
    with pytest.raises(DeviceError, match="CLBlast is not installed"):
        clblast.is_wanted()
    monkeypatch.setenv("KELPDIST_CLBLAST", "yes")
    with pytest.raises(ArgumentError, match="KELPDIST_CLBLAST"):
        clblast.is_wanted()
