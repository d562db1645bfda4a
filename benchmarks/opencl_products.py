"""Time kelpdist's OpenCL matrix product against CLBlast's, on the dense workloads' shapes."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.workloads import WORKLOADS, Array
from kelpdist.backends.opencl import clblast, devices, tuning
from kelpdist.backends.opencl.device import Device, open_once
from kelpdist.backends.opencl.memory import PlanMemory, Workspace
from kelpdist.compiler.plan import Call
from kelpdist.errors import DeviceError

_BURST_SECONDS = 0.05


def _both(a: Array, b: Array, device: Device) -> list[Callable[[], None]]:
    """Ours and CLBlast's. Each queues one product of matrices on the device, and waits for it."""
    plan = tuning.products_plan([(a, b)])
    own_kernel = tuning.tuning_for(device)._replace(clblast=False)
    ours = tuning.warmed_up(plan, Workspace(device), own_kernel)
    (step,), workspace = plan.phases[0].steps, Workspace(device)
    assert isinstance(step, Call)
    memory = PlanMemory(workspace, plan.arena_bytes, step.inputs)
    enqueue = clblast.LibraryProduct(step).bind(memory)

    def theirs() -> None:
        enqueue()
        device.queue.finish()

    theirs()
    np.testing.assert_allclose(memory.read(step.outputs[0]), a @ b, rtol=1e-4)
    return [ours, theirs]


def _seconds(run: Callable[[], None]) -> float:
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < _BURST_SECONDS:
        run()
        count += 1
    return spent / count


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.opencl_products", description=__doc__
    )
    parser.add_argument("--device", type=int, metavar="K", help="default: the best")
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args(arguments)
    if clblast.library() is None:
        parser.error("CLBlast is not installed; on Debian it is libclblast1")
    try:
        device = open_once(devices.choose(given.device, local_rank=0))
    except DeviceError as error:
        parser.error(str(error))
    print(f"{device.info}, {tuning.tuning_for(device).tile}. Medians of {given.rounds} rounds.\n")
    print("| workload | product | m × k × n | kelpdist, GFLOP/s | CLBlast, GFLOP/s | × CLBlast |")
    print("| --- " * 6 + "|")
    for name in ("autoencoder", "mlp"):
        workload = WORKLOADS[name](1, None)
        for inputs, units in workload.shapes[::2]:
            pairs = tuning.layer_products(workload.batch_size, inputs, units)
            for form, (a, b) in zip(("x w", "g wᵀ", "xᵀ g"), pairs, strict=True):
                runs = _both(a, b, device)
                seconds = np.array([list(map(_seconds, runs)) for _ in range(given.rounds)])
                ours, theirs = 2e-9 * a.size * b.shape[1] / np.median(seconds, axis=0)
                ratio = np.median(seconds[:, 1] / seconds[:, 0])
                sides = " × ".join(map(str, (*a.shape, b.shape[1])))
                print(f"| {name} | {form} | {sides} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
