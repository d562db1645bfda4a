"""One process needs no MPI, and ranks share a machine's cores."""

import json
import math
import os

import pytest

from kelpdist.comm.cores import container_quota, fair_threads
from tests.support import jobs

NO_THREAD_LIMITS = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "")


def test_training_needs_no_mpi_and_loads_no_heavy_library(tmp_path):
    source = """
        import sys
        sys.modules["mpi4py"] = None
        import kelpdist as kd
        assert not {"tensorboardX", "PIL", "pyopencl", "torch", "safetensors"} & set(sys.modules)
        v = kd.Variable(2.0)
        kd.Session(device="numpy").run(kd.optimizers.SGD(0.25).minimize(v * v))
        print(kd.rank(), kd.size(), v.numpy())
    """
    assert jobs.run_script(source, tmp_path).stdout.split() == ["0", "1", "1.0"]


def test_import_and_help_do_not_start_mpi_under_a_launcher(tmp_path):
    source = """
        import sys
        from kelpdist.cli import main
        try:
            main(["train", "--help"])
        except SystemExit as stop:
            assert stop.code == 0
        assert "mpi4py.MPI" not in sys.modules
    """
    assert jobs.run_script(source, tmp_path, ranks=2).stdout.count("usage:") == 1


@pytest.mark.parametrize("setting", ["", "2"])
def test_ranks_share_the_cores_unless_the_user_chose(setting, tmp_path):
    source = """
        import json, os, numpy, threadpoolctl
        before = threadpoolctl.threadpool_info()[0]["num_threads"]
        import kelpdist as kd
        kd.Session(device="numpy")
        kd.print(json.dumps([before, threadpoolctl.threadpool_info()[0]["num_threads"]]))
    """
    env = NO_THREAD_LIMITS | {"OPENBLAS_NUM_THREADS": setting}
    before, after = json.loads(jobs.run_script(source, tmp_path, ranks=3, env=env).stdout)
    if setting:
        assert after == before
    else:
        assert 1 <= after <= max(1, len(os.sched_getaffinity(0)) // 3)


@pytest.mark.parametrize(
    ("mine", "neighbours", "quota", "threads"),
    [
        (range(8), [range(8)], math.inf, 8),
        (range(8), [range(8)] * 3, math.inf, 2),
        (range(2), [range(2)] * 4, math.inf, 1),
        (range(4), [range(4), range(4, 8)], math.inf, 4),
        (range(64), [range(64)] * 2, 4.0, 2),
    ],
)
def test_fair_share_of_cores(mine, neighbours, quota, threads):
    assert fair_threads(set(mine), [set(each) for each in neighbours], quota) == threads


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "c/cpu.max": "1 2"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "40", "cpu/a/cpu.cfs_period_us": "10"}, 4),
        ("3:cpu:/unseen", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, math.inf),
    ],
)
def test_the_quota_is_that_of_the_tightest_cgroup(membership, files, cores, fake_cgroups):
    fake_cgroups(membership, files)
    assert container_quota() == cores
