"""Run the OpenCL tests and a short race on this machine's GPU, and print one table to send us."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks import report
from benchmarks.arguments import positive
from benchmarks.contenders import CONTENDERS, allowed_cores
from benchmarks.errors import RaceError
from benchmarks.heat import notice, run_heat
from benchmarks.team import Settings
from benchmarks.workloads import WORKLOADS
from kelpdist import __version__
from kelpdist.backends.opencl import devices
from kelpdist.errors import DeviceError

# A workload, the factor on its batch, and the multiple of eager PyTorch on the GPU that we aim for.
HEATS = [
    ("autoencoder", 1, 5),
    ("mlp", 1, 2.5),
    ("embedding", 1, 2),
    ("cnn", 1, 1.5),
    ("lstm", 1, 1.5),
    ("gpt", 1, 1.5),
    ("resnet", 1, 1.2),
    ("resnet18", 1, 1),
    ("mlp", 16, 1),
    ("gpt", 16, 0.6),
    ("resnet18", 16, 0.5),
]
# The first that can run here is raced.
PEERS = {
    "torch-gpu": "PyTorch on the GPU",
    "torch": "PyTorch on the processor",
    "kelpdist-local": "kelpdist on the processor",
}
# Oclgrind and the described GPU do not use this machine's.
TESTS = ["tests/backends", "tests/ops", "-m", "not very_slow"]
TESTS += ["-k", "opencl and not oclgrind and not described_gpu"]
_OURS = "kelpdist-opencl"
_SHARE_OF_TESTS = 0.4
_GRACE_SECONDS = 10


def tests_row(selection: Sequence[str], seconds: float) -> tuple[str, bool]:
    """What the tests gave, and whether that is a success."""
    with tempfile.TemporaryDirectory() as folder:
        results, workers = Path(folder, "results.xml"), str(min(allowed_cores(), 8))
        command = [sys.executable, "-m", "pytest", "-q", "-n", workers, f"--junitxml={results}"]
        run = subprocess.Popen(
            [*command, *selection],
            cwd=Path(__file__).parents[1],
            stdout=sys.__stderr__,
            start_new_session=True,
        )
        try:
            is_cut_short = not _ends(run, seconds)
            if is_cut_short:
                run.send_signal(signal.SIGINT)  # It then reports what it has run.
                _ends(run, _GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
            run.wait()
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    outcomes = [(x.get("name", ""), {child.tag for child in x}) for x in cases if x.get("name")]
    failed = [name for name, tags in outcomes if tags & {"failure", "error"}]
    skipped = sum("skipped" in tags for _, tags in outcomes)
    passed = len(outcomes) - len(failed) - skipped
    text = f"{passed} passed, {skipped} skipped, {len(failed)} failed"
    text += f": {', '.join(failed)}" * bool(failed) + "; the time ran out" * is_cut_short
    return text, passed > 0 and not failed and run.returncode == 0


def _ends(run: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        run.wait(seconds)
    return run.poll() is not None


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise RaceError("The time ran out.")

    if (left := deadline - time.monotonic()) <= 0:
        give_up()
    before = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, left)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def heat_cells(name: str, factor: int, peer: str, deadline: float) -> tuple[list[str], str]:
    """Both times and their ratio, and the versions; or else what went wrong."""
    batch = factor * WORKLOADS[name](1, None).batch_size
    settings = Settings(1, batch_size=batch, rounds=5, burst=0.15, batches=5)
    try:
        with _until(deadline):
            records = run_heat(name, [CONTENDERS[_OURS], CONTENDERS[peer]], settings)
    except RaceError as error:
        notice(f"{name}: {error}")
        return [], str(error).splitlines()[0].replace("|", "/")
    ours, theirs = (np.array(records[each].step_seconds) for each in (_OURS, peer))
    cells = [f"{1e3 * np.median(seconds):.3g}" for seconds in (ours, theirs)]
    versions = ", ".join(map(" ".join, records[peer].versions.items()))
    return [*cells, f"{np.median(theirs / ours):.2f}"], versions


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--minutes", type=positive(float), default=8, help="default: %(default)s")
    parser.add_argument("--any-device", action="store_true", help="accept a processor's driver")
    given = parser.parse_args(arguments)
    seconds = 60 * given.minutes - _GRACE_SECONDS
    deadline = time.monotonic() + seconds
    try:
        info = devices.choose(None, local_rank=0)
    except DeviceError as error:
        parser.error(str(error))
    if info.kind != "GPU" and not given.any_device:
        parser.error(f"the best device is {info}, which is no GPU; --any-device takes it anyway")

    tests, is_fine = tests_row(TESTS, _SHARE_OF_TESTS * seconds)
    peer = next(name for name in PEERS if not CONTENDERS[name].missing())
    rows = [["check", "kelpdist, ms", f"{PEERS[peer]}, ms", "times as fast", "goal", "remarks"]]
    rows.append(["tests", "", "", "", "", tests])
    versions = ""
    for name, factor, goal in HEATS:
        cells, remark = heat_cells(name, factor, peer, deadline)
        versions, is_fine = remark if cells else versions, is_fine and bool(cells)
        title = name if factor == 1 else f"{name}, batch × {factor}"
        aim = f"{goal:g}" * (peer == "torch-gpu")
        rows.append([title, *(cells or [""] * 3), aim, "" if cells else remark])
    print(f"kelpdist {__version__} on {info}: {info.compute_units} compute units, {info.driver}.")
    print(f"{report.processor()}, {allowed_cores()} cores. The peer: {versions or 'none ran'}.\n")
    print(report.markdown(rows))
    return 0 if is_fine else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are ended.
    sys.exit(main())
