"""Under real mpirun, the number of ranks does not change the result."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import jobs
from tests.support.ranks import assert_close, assert_identical

JOB = Path(__file__).with_name("same_result_job.py")


def results(folder, rank, size):
    with np.load(folder / f"rank{rank}of{size}.npz") as stored:
        return dict(stored)


@pytest.mark.timeout(900)
def test_programs_match_one_process_with_identical_replicas(tmp_path):
    jobs.run([JOB], cwd=tmp_path, timeout=300)
    expected = results(tmp_path, 0, 1)
    for size in (2, 3, 4):
        done = jobs.run([JOB], ranks=size, cwd=tmp_path, timeout=300)
        first = results(tmp_path, 0, size)
        assert first.keys() == expected.keys()
        for name, array in expected.items():
            try:
                assert_close(first[name], array)
            except AssertionError as error:
                pytest.fail(f"{name} on {size} ranks: {error}")
        for rank in range(1, size):
            assert_identical(results(tmp_path, rank, size), first)
        assert done.stderr.count("fed different values") == 2  # Once for each precision.
