"""Finding a C compiler, and keeping what it builds."""

import ctypes
import platform
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.backends import open_device
from kelpdist.backends.native import toolchain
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


def wrapper(folder, flags):
    """A compiler that has the last word."""
    (path := folder / "wrapped-cc").write_text(f'#!/bin/sh\nexec cc "$@" {flags}\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-ffast-math", "reorders sums"),
        ("-ffinite-math-only", "no NaN"),
        ("-fno-signed-zeros", "sign of zero"),
        ("-freciprocal-math", "quotients"),
        ("-ffp-contract=fast", "fuses products"),
    ],
)
def test_a_compiler_that_rounds_in_its_own_way_is_refused(
    flags, complaint, monkeypatch, tmp_path, capsys
):
    if "contract" in flags and not find_toolchain().check_arithmetic():
        pytest.skip("this processor has no FMA")
    monkeypatch.setenv("CC", wrapper(tmp_path, flags))
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path))
    assert kd.Session(device="cpu").device == "numpy"
    (notice,) = capsys.readouterr().err.splitlines()
    assert "wrapped-cc fails the arithmetic self-test" in notice and complaint in notice
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) > 0


def test_fast_math_as_a_default_is_turned_off_and_a_warm_check_builds_nothing(tmp_path):
    for compilations in (1, 0):
        tools = Toolchain(("cc", "-ffast-math"), tmp_path)
        assert tools.check_arithmetic() == find_toolchain().check_arithmetic()
        assert tools.compilations == compilations


def test_ranks_are_alike_whatever_their_threads_unless_a_step_calls_lapack(tmp_path):
    source = """
        import numpy as np
        import kelpdist as kd
        from kelpdist.backends import host, native

        host.thread_count = native.thread_count = lambda: 1 + kd.rank()
        x, w = kd.placeholder("float32", [None, 600]), kd.Variable(np.eye(600, dtype="float32"))
        session, feeds = kd.Session(device="cpu"), {x: np.ones((64, 600))}
        for factor in (1, kd.matrix_determinant(w[:2, :2])):
            loss = kd.reduce_mean(kd.tanh(x @ w)) * factor
            session.run(kd.optimizers.Adam().minimize(loss), feeds)
            kd.console.notice_once(f"Took a step times {type(factor).__name__}.")
    """
    first, notice, last = jobs.run_script(source, tmp_path, ranks=2).stderr.splitlines()
    assert "Took a step" in first and "round differently" in notice and "Took a step" in last


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ARM always has FMA")
def test_a_processor_without_fma_has_an_arithmetic_of_its_own(monkeypatch):
    monkeypatch.setenv("KELPDIST_CFLAGS", "-mno-fma -mno-avx512f")
    assert "without FMA" in open_device("cpu").arithmetic()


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


def numbered(count, length=0):
    return [ANSWER.replace("42", str(number)).ljust(length) for number in range(count)]


def test_a_kernel_is_found_whatever_it_was_built_with(tmp_path):
    sources = numbered(4)
    for wanted, compilations in (sources[:3], 1), (sources[1:2], 0), (sources[2:], 1), (sources, 0):
        tools = Toolchain(("cc",), tmp_path)
        tools.addresses(wanted)
        assert tools.compilations == compilations
        assert [answer_of(tools, each) for each in wanted] == list(map(sources.index, wanted))


@pytest.mark.timeout(60)
def test_a_rank_builds_the_rest_while_another_has_a_kernel_and_takes_over_if_it_fails(tmp_path):
    sources, tools, other = numbered(3), *(Toolchain(("cc",), tmp_path) for _ in range(2))
    with ThreadPoolExecutor() as pool, other._cache.claim(sources[0]):
        building = pool.submit(tools.addresses, sources)
        jobs.wait_until(lambda: all(map(other._cache.find, sources[1:])))
        assert not building.done() and not other._cache.find(sources[0])
    assert (answer_of(tools, sources[0]), tools.compilations) == (0, 2)


def test_ranks_with_overlapping_kernels_build_each_once(tmp_path):
    sources = numbered(9, length=6000)

    def rank(number):
        tools, wanted = Toolchain(("cc",), tmp_path), sources[number : number + 7]
        tools.addresses(wanted)
        return [answer_of(tools, each) for each in wanted]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(rank, range(3))) == [list(range(n, n + 7)) for n in range(3)]
    built = [path.read_text().count("word kernel_") for path in tmp_path.glob("*.c")]
    assert sum(built) == len(sources) and max(built) <= 3


_OUTLIVING_THE_MAIN_THREAD = """
import pathlib, sys, threading

def build():
    threading.main_thread().join()
    from kelpdist.backends.native.toolchain import Toolchain
    print(len(Toolchain(("cc",), pathlib.Path(sys.argv[1])).addresses(sys.argv[2:])))

import kelpdist
threading.Thread(target=build).start()
"""


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_builds_kernels(tmp_path):
    command = [sys.executable, "-c", _OUTLIVING_THE_MAIN_THREAD, tmp_path, *numbered(2, 20_000)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_an_error_in_any_thread_of_a_build_is_raised():
    def work():
        if threading.current_thread() is not caller:
            raise OSError("no space")

    caller = threading.current_thread()
    with pytest.raises(OSError, match="no space"):
        toolchain._on_threads(work, 2)


def test_an_intact_library_that_does_not_load_is_rebuilt(tmp_path):
    cache = Toolchain(("cc",), tmp_path)._cache
    (foreign := tmp_path / "foreign.so").write_bytes(b"for another C library")
    with cache.claim(ANSWER) as entry:
        cache.record(foreign, [entry])
    assert answer_of(tools := Toolchain(("cc",), tmp_path)) == 42
    assert tools._cache.folder == tmp_path and cache.find(ANSWER) != foreign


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
