"""Time a workload from the program's start to the end of its first step, with and without kernels.

A cold start has an empty KELPDIST_CACHE, and the warm one after it finds that filled. The C
compiler's time is summed over all ranks: it stays level if each kernel is built once.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks import report
from benchmarks.arguments import positive
from benchmarks.commands import run_together
from benchmarks.contenders import allowed_cores, mpirun
from benchmarks.team import THREAD_VARIABLES
from benchmarks.workloads import WORKLOADS

_TIMEOUT_SECONDS = 600


def take_a_step(name: str) -> None:
    from benchmarks.frameworks import with_kelpdist

    workload = WORKLOADS[name](1.0, None)
    trainer = with_kelpdist.trainer_of(with_kelpdist.MODELS[name](workload), workload)
    trainer.step(*workload.batches(1))
    spent = os.times()
    sys.stdout.write(
        f"\nended at {time.time()} after {spent.children_user + spent.children_system}\n"
    )


def first_step(name: str, ranks: int, cache: str) -> tuple[float, float]:
    """The seconds until the last rank has made it, and the compiler's on all cores together."""
    launcher = mpirun(ranks) if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "benchmarks.cold_start", "--step", name]
    kept = {key: value for key, value in os.environ.items() if key not in THREAD_VARIABLES}
    done = run_together([command], kept | {"KELPDIST_CACHE": cache}, _TIMEOUT_SECONDS)
    ends, compiling = zip(
        *re.findall(r"ended at ([\d.]+) after ([\d.]+)", done.output), strict=True
    )
    return max(map(float, ends)) - done.began, sum(map(float, compiling))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cold_start", description=__doc__)
    add, known = parser.add_argument, ", ".join(WORKLOADS)
    add("workloads", nargs="*", metavar="workload", help=f"{known} (default: gpt and resnet)")
    add("--ranks", type=positive(int), default=allowed_cores(), help="default: one for each core")
    add("--step", help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    if given.step:
        take_a_step(given.step)
        return 0
    if unknown := [name for name in given.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {known}")
    rows = [["workload", "ranks", "cold, s", "warm, s", "compiler, core-s", "cores it kept busy"]]
    for name in given.workloads or ["gpt", "resnet"]:
        for ranks in sorted({1, given.ranks}):
            with tempfile.TemporaryDirectory(prefix="kernels-") as cache:
                (cold, compiling), (warm, _) = (first_step(name, ranks, cache) for _ in range(2))
            figures = cold, warm, compiling, compiling / (cold - warm)
            rows.append([name, str(ranks), *(f"{each:.1f}" for each in figures)])
    print(report.markdown(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
