"""Times kernels by the device's own clock, and names them for `Timing`."""

import time
from collections.abc import Iterator, Sequence

import pyopencl as cl

from kelpdist.backends.opencl.cells import Cell
from kelpdist.backends.opencl.device import Device
from kelpdist.backends.opencl.launch import Launch
from kelpdist.backends.opencl.merging import Together
from kelpdist.backends.opencl.product_stages import ProductStage
from kelpdist.backends.opencl.reductions import Reduction
from kelpdist.comm.meter import Span
from kelpdist.compiler.plan import Call, Loop, Map, RowMap
from kelpdist.compiler.printing import type_of

_MOST_OPS = 5


def timed(device: Device, enqueued: Iterator[cl.Event], names: Sequence[str]) -> list[Span]:
    """``enqueued`` puts kernels on the profiling queue as it goes. In a loop, ``names`` repeat."""
    device.queue.finish()
    try:
        events = list(enqueued)
    finally:
        device.profiling_queue.finish()
    now, last = time.monotonic(), events[-1].profile.end
    return [
        (names[n % len(names)], now + 1e-9 * (x.start - last), now + 1e-9 * (x.end - last))
        for n, x in enumerate(event.profile for event in events)
    ]


def name_of(step: object, launch: Launch) -> str:
    if isinstance(step, Loop):
        return f"{name_of(step.body[launch.in_body], launch)} in a loop"
    if isinstance(step, Together):
        others = len(step.steps) - 1
        return name_of(step.steps[0], launch) + f" and {others} more" * bool(others)
    if isinstance(step, ProductStage):
        return step.name
    if isinstance(step, Reduction):
        return f"{' '.join(link.name for link in step.links)} of {list(step.shape)}"
    if isinstance(step, Cell):
        return f"recurrent cell {type_of(step.outputs[0])}"
    if isinstance(step, Call):
        return f"{step.node.primitive.name} {type_of(step.outputs[0])}"
    assert isinstance(step, Map | RowMap)
    ops = [x.primitive.name for x in step.formula.instructions if x.primitive.name != "commit"]
    shown = " ".join(ops[:_MOST_OPS] or ["copy"]) + " ..." * (len(ops) > _MOST_OPS)
    return f"fused<{shown}> {type_of(step.outputs[0])}"
