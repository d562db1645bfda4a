"""A contender that is kelpdist but for one planted fault, which its variant names."""

import os
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.frameworks import with_kelpdist


def build(workload, seat):
    if seat.variant == "wrong loss":  # The first loss is right, and only the updates are not.
        workload = replace(workload, learning_rate=1.1 * workload.learning_rate)
        return with_kelpdist.build(workload, seat)
    Path(os.environ["FAULTY_PIDS"], str(os.getpid())).touch()
    if seat.variant == "dies":
        raise RuntimeError("planted failure")
    time.sleep(600)
