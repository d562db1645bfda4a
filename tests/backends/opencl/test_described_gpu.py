"""What the race's workloads would launch on a large GPU, at 1, 16 and 64 times their batch."""

import pytest

from benchmarks.workloads import WORKLOADS
from tests.support.described_gpu import host_steps, launch_count, planned_workload

_MOST_LAUNCHES = {"gpt": 250, "resnet": 250}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_suits_a_large_gpu(name):
    for factor, plan in planned_workload(name).items():
        assert not host_steps(plan), factor
        if name in _MOST_LAUNCHES:
            assert launch_count(plan) <= _MOST_LAUNCHES[name], factor
