"""A contender that is kelpdist but for one planted fault, which its variant names."""

import os
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import kelpdist as kd
from benchmarks.frameworks import with_kelpdist


def build(workload, seat):
    if seat.variant == "wrong loss":  # The first loss is right, and only the updates are not.
        return with_kelpdist.build(_with_rate(workload, 1.1), seat)
    if seat.variant == "bfloat16":  # It is checked as PyTorch under autocast is.
        return with_kelpdist.build(_with_rate(workload, float(os.environ["FAULTY_RATE"])), seat)
    if seat.variant == "no causal mask":
        attend = kd.layers.MultiHeadAttention.__call__
        with mock.patch.object(
            kd.layers.MultiHeadAttention, "__call__", lambda self, x, y, **_: attend(self, x, y)
        ):
            return with_kelpdist.build(workload, seat)
    Path(os.environ["FAULTY_PIDS"], str(os.getpid())).touch()
    if seat.variant == "dies":
        raise RuntimeError("planted failure")
    time.sleep(600)


def _with_rate(workload, factor):
    return replace(workload, learning_rate=factor * workload.learning_rate)
