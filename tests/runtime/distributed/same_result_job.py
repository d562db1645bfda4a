"""Runs every program of the table, and stores this rank's results in the current folder."""

import numpy as np

import kelpdist as kd
from tests.cases.programs import PROGRAMS

results = {}
for name, program in PROGRAMS.items():
    for dtype in ("float64", "float32"):
        for number, array in enumerate(program(dtype, "cpu")):
            results[f"{name}/{dtype}/{number}"] = array
np.savez(f"rank{kd.rank()}of{kd.size()}.npz", **results)
