"""The floor: a step's matrix FLOPs, shared by the cores, at BLAS's rate on a square product."""

import numpy as np

from benchmarks.frameworks import Seat, Trainer
from benchmarks.workloads import Batch, Workload

_SIDE = 1024


def build(workload: Workload, seat: Seat) -> Trainer:
    left, right, product = np.random.default_rng(0).random((3, _SIDE, _SIDE), np.float32)

    def multiply(batch: Batch) -> float:
        return float(np.matmul(left, right, out=product)[0, 0])

    return Trainer(multiply, {}, time_factor=workload.matrix_flops / seat.ranks / (2 * _SIDE**3))
