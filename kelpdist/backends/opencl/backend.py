"""The ``opencl`` back end: variables and the whole step stay on one device."""

import functools

import numpy as np

from kelpdist.backends.host import processor
from kelpdist.backends.interface import Neighbours, Program
from kelpdist.backends.opencl import clblast, double_float
from kelpdist.backends.opencl.device import open_once
from kelpdist.backends.opencl.devices import DeviceInfo, identity_of_gpu
from kelpdist.backends.opencl.memory import Workspace
from kelpdist.backends.opencl.replay import Replay
from kelpdist.backends.opencl.tuning import tuning_for
from kelpdist.backends.precision import Precision
from kelpdist.comm.all_reduce import Adder, add_with_numpy
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.target import Tiling
from kelpdist.graph.dtypes import DType


class OpenCLBackend:
    tiling: Tiling | None = None
    fuses = True

    def __init__(self, info: DeviceInfo, precision: Precision, yields_to_cpu: bool) -> None:
        self.name, self.precision = f"opencl:{info.number}", precision
        self.yields_to_cpu, self.gpu = yields_to_cpu, identity_of_gpu(info)
        self._device = open_once(info)
        self.fuses = not self._device.style.in_loops  # Those kernels need work-groups.
        self._workspace = Workspace(self._device)

    def arithmetic(self) -> str:
        info = self._device.info
        device = info.name, info.driver, info.kind, info.float64, info.has_fma, info.largest_group
        # The host folds constants, and computes what has no kernel.
        host = f"numpy {np.__version__}, {processor()}"
        # No tile changes a bit, so there is nothing to tune yet unless CLBlast may take part.
        library = clblast.is_wanted() and tuning_for(self._device).clblast
        return f"opencl, {device}, CLBlast {library}, {host}"

    def is_faster_in_bfloat16(self) -> bool:
        return False

    def load(self, plan: Plan, neighbours: Neighbours | None = None) -> Program:
        plan = plan.whole
        if not self._device.info.float64:
            double_float.refuse_float64_model(plan, self._device.info)
        with self._device.explaining("Loading a step"):
            return Replay(
                plan, self._workspace, functools.partial(tuning_for, self._device), self.precision
            ).program()

    def adder(self, dtype: DType) -> Adder:
        return add_with_numpy

    def release(self) -> None:
        self._workspace = Workspace(self._device)
