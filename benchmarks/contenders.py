"""Who takes part, and in how many processes and threads."""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.workloads import Workload

# What a variant needs, and a program that fails without it. The harness itself loads no driver.
_DEVICE_PROBES = {
    "opencl": ("an OpenCL driver", "import kelpdist; kelpdist.Session(device='opencl')"),
    "gpu": ("a GPU for PyTorch", "import torch; assert torch.accelerator.is_available()"),
    # Without it PyTorch falls back on plain loops, which would take the race far too long.
    "bfloat16": (
        "PyTorch's bfloat16 support for this processor",
        "import torch; assert torch.ops.mkldnn._is_mkldnn_bf16_supported()",
    ),
}
_OPENCL_GPU_PROBE = "import kelpdist; assert kelpdist.Session().device.startswith('opencl')"


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # It has the ``build`` function.
    package: str  # What must be installed.
    role: Literal["ours", "peer", "floor"]
    # One process with all cores, or with one; ranks under mpirun, or started one by one;
    # a process on each core.
    layout: Literal["local", "one thread", "mpirun", "ranks", "cores"] = "local"
    variant: str = ""
    crowding: int = 1  # It has so many times the ranks, on the same cores.

    def shape(self, ranks: int) -> tuple[int, int]:
        """The number of processes, and of threads in each."""
        cores, ranks = allowed_cores(), ranks * self.crowding
        processes = {"mpirun": ranks, "ranks": ranks, "cores": cores}.get(self.layout, 1)
        return processes, 1 if self.layout == "one thread" else max(1, cores // processes)

    @property
    def _is_our_bfloat16(self) -> bool:
        """It runs on any processor, and says so if it gains nothing there."""
        return self.variant == "bfloat16" and self.role == "ours"

    def missing(self) -> str | None:
        if importlib.util.find_spec(self.package) is None:
            return self.package
        if self.variant in _DEVICE_PROBES and not self._is_our_bfloat16:
            needed, probe = _DEVICE_PROBES[self.variant]
            return None if _succeeds(probe) else needed
        return "mpirun" if self.layout == "mpirun" and _find_mpirun() is None else None

    def runs(self, workload: Workload) -> bool:
        if self.role == "floor" or self._is_our_bfloat16:
            return workload.matrix_flops > 0
        if self.variant == "partitioned":
            return workload.name == "embedding"
        if self.variant == "bfloat16":
            return workload.bfloat16
        return not workload.one_process or self.layout in ("local", "one thread")


_KELPDIST, _TORCH = "benchmarks.frameworks.with_kelpdist", "benchmarks.frameworks.with_torch"
_FLOOR = "benchmarks.frameworks.floor"

CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("kelpdist", _KELPDIST, "kelpdist", "ours", "mpirun"),
        Contender("kelpdist-crowded", _KELPDIST, "kelpdist", "ours", "mpirun", crowding=2),
        Contender("kelpdist-parts", _KELPDIST, "kelpdist", "ours", "mpirun", "partitioned"),
        Contender("kelpdist-bfloat16", _KELPDIST, "kelpdist", "ours", "mpirun", "bfloat16"),
        Contender("kelpdist-local", _KELPDIST, "kelpdist", "ours"),
        Contender("kelpdist-thread", _KELPDIST, "kelpdist", "ours", "one thread", "one core"),
        Contender("kelpdist-opencl", _KELPDIST, "kelpdist", "ours", variant="opencl"),
        Contender("kelpdist-torch", f"{_KELPDIST}_torch", "torch", "ours", "mpirun"),
        Contender("torch", _TORCH, "torch", "peer"),
        Contender("torch-compile", _TORCH, "torch", "peer", variant="compile"),
        Contender("torch-bfloat16", _TORCH, "torch", "peer", variant="bfloat16"),
        Contender("torch-gpu", _TORCH, "torch", "peer", variant="gpu"),
        Contender("ddp", _TORCH, "torch", "peer", "ranks", "ddp"),
        Contender("jax", "benchmarks.frameworks.with_jax", "jax", "peer"),
        Contender("floor", _FLOOR, "numpy", "floor", "cores"),
        Contender("floor-thread", _FLOOR, "numpy", "floor", "one thread", "one core"),
    )
}


def usual_contenders() -> list[str]:
    """All, but OpenCL only with a GPU. On the processor, `cnn` and `lstm` take it very long."""
    has_gpu = _succeeds(_OPENCL_GPU_PROBE)
    return [name for name, each in CONTENDERS.items() if each.variant != "opencl" or has_gpu]


def _succeeds(program: str) -> bool:
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    return done.returncode == 0


def allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def mpirun(ranks: int) -> list[str]:
    """The start of a command that runs on so many ranks."""
    program = _find_mpirun() or "mpirun"
    about = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30)
    is_open_mpi = "open-mpi" in about.stdout or "Open MPI" in about.stdout
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"] if is_open_mpi else []
    return [program, *flags, "-n", str(ranks)]


def _find_mpirun() -> str | None:
    return shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")
