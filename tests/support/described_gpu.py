"""Plans the race's workloads for a GPU that is only described. No driver is loaded."""

import functools
from dataclasses import asdict

import numpy as np

import kelpdist as kd
from benchmarks.frameworks.with_kelpdist import MODELS, optimizer_of
from benchmarks.workloads import WORKLOADS, Workload
from kelpdist.backends.opencl.backend import OpenCLBackend
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.backends.opencl.launch import Style
from kelpdist.backends.opencl.tiles import Tuning, tiles_for, with_smaller_tiles
from kelpdist.backends.opencl.work import launches_in, plan_for_device
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.pipeline import compile_step
from kelpdist.runtime.plan_cache import PlanCache
from kelpdist.runtime.request import Request

# About what NVIDIA's driver says of an H200.
LARGE_GPU = DeviceInfo(
    number=0,
    name="a described GPU",
    platform="none",
    driver="none",
    kind="GPU",
    float64=True,
    memory=140 * 2**30,
    largest_buffer=35 * 2**30,
    local_memory=48 * 2**10,
    shares_host_memory=False,
    compute_units=132,
    largest_group=1024,
    vector_floats=1,
    has_fma=True,
    rounds_division=True,
    handle=None,
)
BATCH_FACTORS = (1, 16, 64)


class _Unopened(OpenCLBackend):
    """It asks the compiler for what the real one does."""

    def __init__(self):
        pass


class _WithZeros(Workload):
    def weights(self):
        return [np.zeros(shape, "float32") for shape in self.shapes]


def planned(fetches, feeds, info=LARGE_GPU):
    """The ``DevicePlan`` of one process. Only the shapes of the feeds matter."""
    request = Request(kd.get_default_graph(), fetches, list(feeds))
    values = [np.asarray(feeds[slot.key], slot.target.dtype) for slot in request.slots]
    target = PlanCache(_Unopened(), Communicator(), True, False).target(0, (0,))
    plan = compile_step(request.step_for(values), target).plan
    tuning = with_smaller_tiles(Tuning(tiles_for(info)[0]), info)
    return plan_for_device(plan, Style.of(info), lambda: tuning)


@functools.cache
def planned_workload(name):
    """Its training step, by the factor on its batch."""
    workload = _WithZeros(**asdict(WORKLOADS[name](1, None)))
    (batch,), found = workload.batches(1), {}
    with kd.Graph().as_default():
        inputs, loss = MODELS[name](workload)
        fetches = [optimizer_of(workload).minimize(loss), loss]
        for factor in BATCH_FACTORS[: 1 if workload.one_process else None]:
            values = [np.broadcast_to(x[:1], (factor * len(x), *x.shape[1:])) for x in batch]
            values += [True] * bool(workload.dropout)
            found[factor] = planned(fetches, dict(zip(inputs, values, strict=True)))
    return found


def launch_count(device_plan):
    """How many kernels one step queues."""
    launches = (each for _, work in device_plan.steps for each in launches_in(work))
    return sum(each.iterations for each in launches if each.items)


def host_steps(device_plan):
    return [step for step, work in device_plan.steps if work is None]
