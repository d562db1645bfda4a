"""Counts how evenly a step's work falls on many threads or ranks. It needs only one core.

``threads`` runs each task of the thread pool in turn, and works out from their processor times how
long the step would take. ``ranks`` compares the compiler's estimates for the plans of all ranks.
Neither sees what cores cost each other, such as a shared cache or the memory's bandwidth.
"""

import argparse
import ctypes
import heapq
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from unittest import mock

import numpy as np

import kelpdist as kd
from benchmarks.frameworks.with_kelpdist import MODELS
from benchmarks.workloads import WORKLOADS
from kelpdist.backends import native
from kelpdist.backends.native.launch import ThreadPool
from kelpdist.backends.native.steps import runs_in_blocks
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.estimate import estimate
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.plan import Barrier, BlockLoop, Call, Phase, Step
from kelpdist.compiler.target import Target, Tiling
from kelpdist.runtime.request import Request

_ROUNDS = 4  # For each step, the least disturbed counts.
_WORD = ctypes.c_int64
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _WORD, _WORD)
_RunTasks = ctypes.CFUNCTYPE(None, _WORD, _WORD, _Task, ctypes.c_void_p)


@dataclass
class Count:
    """Times are in seconds."""

    barriers: int = 0
    alone: float = 0.0  # Work that only one thread has.
    shared: float = 0.0  # The other work.
    longest: float = 0.0  # What the busiest threads have of that.

    def __add__(self, other: "Count") -> "Count":
        return Count(*map(operator.add, astuple(self), astuple(other)))


class CountingPool:
    """Takes the place of ``thread_pool.c``."""

    def __init__(self) -> None:
        self.count, self._is_busy = Count(), False
        self._callback = _RunTasks(self._run_tasks)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def count_of(self, step: Callable[[], None]) -> Count:
        self.count = Count()
        seconds = _seconds(step)  # Meanwhile `_run_tasks` takes off what is shared.
        self.count.alone += seconds
        return self.count

    def _run_tasks(self, threads: int, tasks: int, work: Callable[..., None], job: int) -> None:
        if min(threads, tasks) < 2 or self._is_busy:
            for task in range(tasks):
                work(job, task, 0)
            return
        self._is_busy, loads, start = True, [0.0] * threads, time.thread_time()
        for task in range(tasks):
            heapq.heapreplace(loads, loads[0] + _seconds(work, job, task, 0))
        self._is_busy = False
        self.count.barriers += 1
        self.count.shared += sum(loads)
        self.count.longest += max(loads)
        self.count.alone -= time.thread_time() - start


def _seconds(function: Callable[..., None], *arguments: int) -> float:
    start = time.thread_time()
    function(*arguments)
    return time.thread_time() - start


def training_step(name: str, scale: float) -> Computation:
    workload = WORKLOADS[name](scale, None)
    inputs, loss = MODELS[name](workload)
    request = Request(kd.get_default_graph(), [kd.optimizers.Adam().minimize(loss), loss], inputs)
    feeds = dict(zip(inputs, (*workload.batches(1)[0], True), strict=False))
    return request.step_for([np.asarray(feeds[slot.key]) for slot in request.slots])


def on_threads(step: Computation, threads: int) -> dict[str, Count]:
    """For each kind of step, and in all."""
    pool = CountingPool()
    with mock.patch.object(native, "ThreadPool", return_value=ThreadPool(pool.address, threads)):
        backend = native.open_cpu()
    plan = compile_step(step, Target(tiling=backend.tiling)).plan
    program = backend.load(replace(plan, phases=[Phase([each], []) for each in plan.steps]))
    rounds = []
    for _ in range(_ROUNDS):
        for feed in program.feeds:
            feed[...] = np.random.default_rng(0).integers(2, size=feed.shape)
        rounds.append([pool.count_of(run) for run in program.phases])
    kinds = defaultdict[str, list[Count]](list)
    for each, *counts in zip(plan.steps, *rounds, strict=True):
        kinds[_kind(each)].append(min(counts, key=lambda count: count.alone + count.longest))
    kinds["all"] = [count for counts in kinds.values() for count in counts]
    return {kind: sum(counts, Count()) for kind, counts in kinds.items()}


def _kind(step: Step) -> str:
    if isinstance(step, Call):
        return step.node.primitive.name
    return "loop over blocks" if isinstance(step, BlockLoop) else type(step).__name__


def on_ranks(step: Computation, ranks: int) -> str:
    """Ranks wait for the slowest at each collective and each barrier."""
    single = Target(tiling=Tiling(1, runs_in_blocks))
    stretches, shared_bytes = [], 0
    for rank in range(ranks):
        target = replace(single, rank=rank, machines=[0] * ranks, shares_memory=True)
        plan = compile_step(step, target).plan
        parts: list[list[Step]] = []
        for phase in plan.phases:
            parts.append([])
            for each in phase.steps:
                if isinstance(each, Barrier):
                    parts.append([])
                else:
                    parts[-1].append(each)
        plans = (replace(plan, feeds=[], phases=[Phase(part, [])]) for part in [[], *parts])
        overhead, *seconds = (estimate(each, target).computing for each in plans)
        stretches.append(np.subtract(seconds, overhead))
        shared_bytes = plan.shared_bytes
    longest, mean = np.max(stretches, axis=0).sum(), np.mean(stretches, axis=0).sum()
    alone = estimate(compile_step(step, single).plan, single).computing
    return (
        f"{alone / longest:.1f} times one rank, busy for {mean / longest:.0%} of the step, "
        f"{len(stretches[0]) - 1} waits, {shared_bytes / 2**20:.0f} MiB shared"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", choices=["threads", "ranks"])
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("-n", type=int, default=16, help="how many threads or ranks")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the hidden widths")
    options = parser.parse_args(arguments)
    for name in options.workloads:
        with kd.Graph().as_default():
            step = training_step(name, options.scale)
            if options.workers == "ranks":
                print(f"{name}: {on_ranks(step, options.n)}")
                continue
            print(f"{name:20} barriers  ms alone  ms shared  ms in all  speed-up")
            for kind, x in on_threads(step, options.n).items():
                ms = 1e3 * x.alone, 1e3 * x.shared, 1e3 * (x.alone + x.longest)
                row = f"{x.barriers:8} {ms[0]:9.2f} {ms[1]:10.2f} {ms[2]:10.2f}"
                print(f"  {kind:18} {row} {(ms[0] + ms[1]) / ms[2]:9.1f}")


if __name__ == "__main__":
    main()
