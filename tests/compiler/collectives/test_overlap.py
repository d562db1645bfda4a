"""Between machines, large gradients leave while the backward pass goes on."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler.scheduling import messages
from tests.cases.programs import PROGRAMS
from tests.support import jobs
from tests.support.ranks import assert_identical, assert_ranks_agree


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(messages, "SMALLEST_BUCKET_BYTES", 64)


@pytest.mark.parametrize("name", ["weight_penalty", "batch_statistics", "time_major", "maximum"])
def test_programs_agree(name, small_buckets):
    assert_ranks_agree(lambda: PROGRAMS[name]("float64", "numpy"), sizes=[3], machines=[0, 1, 2])


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_a_bucket_leaves_early_and_a_bad_label_still_changes_nothing(small_buckets, device):
    def program():
        x, y = kd.placeholder("float32", [None, 9]), kd.placeholder("int64", [None])
        net = kd.Sequential([kd.layers.Dense(8, "tanh"), kd.layers.Dense(7)])
        train = kd.optimizers.SGD().minimize(kd.losses.softmax_cross_entropy(y, net(x)))
        sess, before = kd.Session(device=device), net.get_weights()
        with pytest.raises(errors.OutOfRangeError, match="label 7"):
            sess.run(train, {x: np.ones((64, 9)), y: [0] * 63 + [7]})
        assert_identical(net.get_weights(), before)
        (entry,) = sess._plans.entries._entries.values()
        return entry.distributed[True].plan.phases

    for phases in run_on_threads(program, 2, machines=[0, 1]):
        (bucket,) = phases[0].collectives
        assert (bucket.kind, bucket.early) == ("all_reduce", True)
        assert [part.shape for part in bucket.parts] == [(8, 7)]
        later = [step for phase in phases[1:-1] for step in phase.steps]
        assert any(step.outputs[0].shape == (9, 8) for step in later)


@pytest.mark.slow
def test_with_real_mpi_on_two_machines(tmp_path):
    if jobs.is_open_mpi():
        pytest.skip("only MPICH can pretend that one machine is two")
    program = """
        import numpy as np
        import kelpdist as kd
        from kelpdist import comm
        from kelpdist.compiler.scheduling import messages

        def trained(early):
            kd.set_seed(0)
            messages.SMALLEST_BUCKET_BYTES = 2**20 if early else 2**40
            model = kd.Sequential([kd.layers.Dense(600, "tanh"), kd.layers.Dense(500)])
            model.compile("sgd", "mse", device="cpu")
            x = np.random.default_rng(0).normal(size=(20, 500))
            model.fit(x, x, 7, verbose=0)
            return model.get_weights()

        assert comm.world().spans_machines
        for got, expected in zip(trained(True), trained(False)):
            assert got.tobytes() == expected.tobytes()
    """
    jobs.run_script(program, tmp_path, ranks=3, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
