"""Under real mpirun, the number of ranks changes no bit."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import jobs
from tests.support.same_bits import differences

JOB = Path(__file__).with_name("same_result_job.py")


def results(folder, rank, size):
    with np.load(folder / f"rank{rank}of{size}.npz") as stored:
        return dict(stored)


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_every_rank_has_the_bits_of_one_process(tmp_path):
    jobs.run([JOB], cwd=tmp_path, timeout=300)
    expected = results(tmp_path, 0, 1)
    for size, hosts in (2, 1), (3, 1), (4, 2):
        pretence = {"MPIR_CVAR_NUM_CLIQUES": str(hosts)}  # Open MPI ignores it, and sees one host.
        done = jobs.run([JOB], ranks=size, cwd=tmp_path, env=pretence, timeout=300)
        for rank in range(size):
            got = results(tmp_path, rank, size)
            assert got.keys() == expected.keys()
            wrong = [f"{name}: {x}" for name in got for x in differences(got[name], expected[name])]
            assert not wrong, f"on rank {rank} of {size}"
        assert done.stderr.count("fed different values") == 2  # Once for each precision.
