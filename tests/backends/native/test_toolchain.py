"""Finding a C compiler, and keeping what it builds."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.backends.native.maps import launch_map
from kelpdist.backends.native.toolchain import Toolchain, find_toolchain, library_text
from kelpdist.compiler.plan import Map
from tests.support import jobs
from tests.support.plans import Classifier, plan_of

ANSWER = "word KERNEL(const word *args) { return 42; }"


@pytest.fixture(autouse=True)
def no_notices_yet(monkeypatch):
    monkeypatch.setattr(console, "_noticed", set())


def answer_of(tools, source=ANSWER):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(*tools.addresses([source]))(None)


def test_a_new_batch_size_or_learning_rate_compiles_nothing():
    net, session = Classifier(lambda x: kd.dropout(x, 0.5)), kd.Session(device="cpu")
    session.run(net.step, net.feeds(16))
    tools = find_toolchain()
    before = tools.compilations, len(tools._built)
    for rows, rate in [(17, 1.0), (2, 0.0), (5, 0.5), (30, 2.0), (200, 1e-4)]:
        net.optimizer.learning_rate = rate
        session.run(net.step, net.feeds(rows))
        assert (tools.compilations, len(tools._built)) == before, rows


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "'unclosed"])
def test_without_a_working_compiler_cpu_runs_as_numpy(compiler, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path))
    for _ in range(2):
        session = kd.Session(device="cpu")
        assert (session.device, session.run(kd.constant(2) * 3)) == ("numpy", 6)
    (notice,) = capsys.readouterr().err.splitlines()
    assert compiler in notice and "'numpy'" in notice


def test_extra_flags_come_last_and_get_kernels_of_their_own(monkeypatch, tmp_path):
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path))
    for answer in (1, 2):
        monkeypatch.setenv("KELPDIST_CFLAGS", f"-O1 '-DANSWER=(40 + {answer})'")
        tools = find_toolchain()
        assert tools.command[-2:] == ["-O1", f"-DANSWER=(40 + {answer})"]
        assert answer_of(tools, ANSWER.replace("42", "ANSWER")) == 40 + answer
    monkeypatch.setenv("KELPDIST_CFLAGS", "'unclosed")
    with pytest.raises(kd.errors.DeviceError, match="KELPDIST_CFLAGS"):
        find_toolchain()


def test_an_unwritable_cache_gets_one_notice(tmp_path, capsys):
    (tmp_path / "file").touch()  # Not even root can make a folder inside a file.
    tools = Toolchain(("cc",), tmp_path / "file" / "kernels")
    assert answer_of(tools) == 42
    tools.addresses([ANSWER + " "])
    (notice,) = capsys.readouterr().err.splitlines()
    assert "KELPDIST_CACHE" in notice


def test_the_cache_is_reused_and_a_damaged_library_rebuilt(tmp_path):
    # In a process of its own, since loading a truncated library kills with SIGBUS.
    source = f"""
        import ctypes, pathlib, shutil
        from kelpdist.backends.native.toolchain import Toolchain

        def run(folder):
            tools = Toolchain(("cc",), pathlib.Path(folder))
            (address,) = tools.addresses([{ANSWER!r}])
            kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)
            print(kernel(None), tools.compilations)

        run("first")
        damages = [bytes, lambda b: b[:2000], lambda b: b"", lambda b: b[:4096].ljust(len(b), b"0")]
        for number, damage in enumerate(damages):
            shutil.copytree("first", str(number))
            (library,) = pathlib.Path(str(number)).glob("*.so")
            library.write_bytes(damage(library.read_bytes()))
            run(str(number))
    """
    printed = jobs.run_script(source, tmp_path).stdout.splitlines()
    assert printed == ["42 1", "42 0", "42 1", "42 1", "42 1"]


def test_the_loops_of_a_training_step_vectorize(tmp_path):
    command = find_toolchain().command
    version = subprocess.run([command[0], "--version"], capture_output=True, text=True).stdout
    if "Free Software Foundation" not in version:
        pytest.skip("only gcc has -fopt-info-vec")
    net = Classifier(lambda x: kd.dropout(x + kd.random_normal(kd.shape(x)), 0.5))
    plan = plan_of(net.step, net.feeds(64))
    loops = {}
    for step in plan.steps:
        if isinstance(step, Map) and step.outputs[0].size >= 600:
            names = {instruction.primitive.name for instruction in step.formula.instructions}
            loops[launch_map(step, []).source] = names
    assert set().union(*loops.values()) >= {"softplus", "sigmoid", "uniform_at", "sqrt", "commit"}

    source = tmp_path / "loops.c"
    source.write_text(library_text([f'#line 1 "loop{n}"\n{text}' for n, text in enumerate(loops)]))
    arguments = [*command, "-fopt-info-vec-optimized", source, "-o", tmp_path / "loops.so"]
    report = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    vectorized = set(re.findall(r"loop(\d+):.*loop vectorized", report))
    assert [names for n, names in enumerate(loops.values()) if str(n) not in vectorized] == []


def test_a_step_leaves_subnormal_numbers_working():
    x = kd.placeholder("float32", [None])
    kd.Session(device="cpu").run(x * x, {x: [1, 2]})
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) > 0
