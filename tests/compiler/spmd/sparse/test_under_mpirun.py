"""Rows over real MPI, in messages so small that most must be sent in several."""

import numpy as np
import pytest

from kelpdist.comm.threads import run_on_threads
from kelpdist.optimizers import Adagrad
from tests.compiler.spmd.sparse import models
from tests.support import jobs
from tests.support.ranks import assert_close, assert_identical

JOB = """
    import numpy as np
    import kelpdist as kd
    from kelpdist.comm import mpi
    from tests.compiler.spmd.sparse import models

    mpi.MAX_MESSAGE_BYTES = 64
    results = []
    for partitioned in (False, True):
        with kd.Graph().as_default():
            problem = models.Problem(kd.optimizers.Adagrad(0.1), models.sampled, partitioned)
            losses, state = problem.train("{device}")
            results += [*losses, *state]
    np.savez(f"rank{{kd.rank()}}", *results)
    if kd.rank() == 0:
        problem.layer.get_weights()
"""


def test_rows_match_one_process_and_a_lone_read_ends_the_job(tmp_path):
    check(3, "numpy", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size", [3, *(pytest.param(n, marks=pytest.mark.very_slow) for n in (2, 4))]
)
def test_on_each_device(size, device, tmp_path):
    check(size, device, tmp_path)


def check(size, device, tmp_path):
    done = jobs.run_script(JOB.format(device=device), tmp_path, size, check=False, timeout=240)
    assert done.returncode and done.stderr.count("can only read it together") == 1, done.stderr

    ((losses, state),) = run_on_threads(
        lambda: models.Problem(Adagrad(0.1), models.sampled).train(device), 1
    )
    first, *others = (list(np.load(tmp_path / f"rank{r}.npz").values()) for r in range(size))
    (assert_identical if device == "cpu" else assert_close)(first, [*losses, *state] * 2)
    assert_identical(others, [first] * (size - 1))
