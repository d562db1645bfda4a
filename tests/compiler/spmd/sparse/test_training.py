"""Row-wise and partitioned training give what whole tables give in one process."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler.spmd import propagation
from kelpdist.errors import NonFiniteError, OutOfRangeError
from kelpdist.ops.guards import require_finite
from kelpdist.optimizers import SGD, Adagrad, Adam
from tests.compiler.spmd.sparse import models
from tests.compiler.spmd.sparse.models import ROWS, Problem, batches
from tests.support.ranks import assert_close, assert_identical, devices_used

CASES = {
    "sgd": (lambda: SGD(0.01), models.bag),
    "large bags": (lambda: SGD(0.01), models.large_bag),
    "adagrad": (lambda: Adagrad(0.1), models.twice),
    "adam": (lambda: Adam(0.01), models.bag),
    "lazy adam": (lambda: Adam(0.01, lazy=True, weight_decay=0.1), models.twice),
    "momentum": (lambda: SGD(0.01, 0.9), models.bag),
    "clipvalue": (lambda: SGD(0.01, clipvalue=0.5), models.bag),
    "clipnorm": (lambda: SGD(0.01, clipnorm=0.5), models.bag),
    "global clipnorm": (lambda: Adagrad(0.1, global_clipnorm=0.5), models.sampled),
    "weight decay": (lambda: SGD(0.01, weight_decay=0.5), models.bag),
    "accumulation": (lambda: Adam(0.01, lazy=True, gradient_accumulation_steps=2), models.bag),
    "penalty": (lambda: SGD(0.01), models.penalized),
    "columns": (lambda: SGD(0.001), models.columns),
    "stacked": (lambda: SGD(0.01), models.stacked),
    "tied": (lambda: SGD(0.1), models.tied),
}
both_ways = pytest.mark.parametrize("partitioned", [False, True], ids=["replicated", "partitioned"])


def with_whole_tables(program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(propagation, "rows_are_cheaper", lambda *_: False)
        return run_on_threads(program, 1)[0]


def assert_all_match(program, expected, sizes=(1, 2, 3, 4)):
    """``expected`` comes from numpy. On `cpu`, all sizes must also give the same bits."""
    in_one_process = None
    for size in sizes:
        with devices_used() as devices:
            first, *others = run_on_threads(program, size)
        assert_close(first, expected)
        if devices == {"cpu"}:
            in_one_process = in_one_process or run_on_threads(program, 1)
            assert_identical(first, in_one_process[0])
        for other in others:
            assert_identical(other, first)


@both_ways
@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:.*cannot be split")
def test_rows_give_what_whole_tables_give(case, partitioned):
    optimizer, loss = CASES[case]
    expected = with_whole_tables(lambda: Problem(optimizer(), loss).train())
    assert_all_match(lambda: Problem(optimizer(), loss, partitioned).train(), expected)


@both_ways
@pytest.mark.parametrize(
    "case",
    [
        pytest.param("sgd", marks=pytest.mark.on_opencl),
        "lazy adam",
        *(pytest.param(case, marks=pytest.mark.slow) for case in ("large bags", "global clipnorm")),
    ],
)
def test_on_each_device(case, partitioned, device):
    if device == "numpy":
        pytest.skip("the test above covers it")
    optimizer, loss = CASES[case]
    expected = with_whole_tables(lambda: Problem(optimizer(), loss).train())
    assert_all_match(lambda: Problem(optimizer(), loss, partitioned).train(device), expected)


@both_ways
@pytest.mark.parametrize(
    "data",
    [
        [np.full((7, 4), 12), np.arange(28).reshape(7, 4) % 8 * 12],  # All belong to rank 0.
        batches(2, rows=1),
        [np.zeros((0, 4), np.int64)],
        batches(2, rows=300),  # More ids than rows.
    ],
    ids=["skewed", "short", "empty", "long"],
)
def test_unusual_batches(data, partitioned, device):
    expected = with_whole_tables(lambda: Problem(SGD(0.01)).train(data=data))
    assert_all_match(
        lambda: Problem(SGD(0.01), partitioned=partitioned).train(device, data), expected, [1, 4]
    )


def test_a_table_with_fewer_rows_than_ranks():
    data = [ids % 3 for ids in batches()]
    expected = with_whole_tables(lambda: Problem(Adagrad(0.1), rows=3).train(data=data))
    assert_all_match(
        lambda: Problem(Adagrad(0.1), partitioned=True, rows=3).train(data=data), expected, [2, 4]
    )


@both_ways
def test_the_gradient_and_the_old_table_can_be_fetched_with_the_update(partitioned):
    def program():
        problem, (ids,) = Problem(SGD(0.5), partitioned=partitioned), batches(1)
        (gradient, table), *_ = problem.pairs
        norms = [kd.norm(gradient), kd.reduce_max(gradient), kd.reduce_sum(gradient + 1, 0)]
        fetches = [problem.step[0], gradient, table, *norms]
        return *kd.Session(device="numpy").run(fetches, {problem.ids: ids})[1:], table.numpy()

    expected = gradient, before, *_, after = with_whole_tables(program)
    assert_close(after, before - 0.5 * gradient)
    assert_all_match(program, expected)


@both_ways
@pytest.mark.parametrize("case", ["large bags", "lazy adam", "adam", "global clipnorm"])
def test_unlike_ranks_stay_identical(case, partitioned, monkeypatch):
    optimizer, loss = CASES[case]
    expected = with_whole_tables(lambda: Problem(optimizer(), loss).train())

    def sqrt(x):
        return np.sqrt(x) * (1 + kd.rank() * 1e-15)

    monkeypatch.setitem(vars(kd.graph.primitive.PRIMITIVES["sqrt"]), "compute", sqrt)
    monkeypatch.setattr(NumpyBackend, "arithmetic", lambda self: f"rank {kd.rank()}")
    assert_all_match(lambda: Problem(optimizer(), loss, partitioned).train(), expected, [3])


def test_lazy_adam_is_pytorchs_sparse_adam():
    torch = pytest.importorskip("torch")
    problem = Problem(Adam(0.01, lazy=True), lambda layer, ids: kd.reduce_sum(kd.sin(layer(ids))))
    table = torch.tensor(problem.pairs[0][1].numpy(), requires_grad=True)
    optimizer = torch.optim.SparseAdam([table], 0.01, eps=1e-7)
    for ids in batches():
        optimizer.zero_grad()
        torch.nn.functional.embedding(torch.tensor(ids), table, sparse=True).sin().sum().backward()
        optimizer.step()
    assert_close(problem.train()[1][0], table.detach().numpy())


def test_lazy_spares_only_tables():
    w, flag = kd.Variable([1.0]), kd.placeholder("float32", [])
    step, session = (
        Adam(0.1, lazy=True).minimize(kd.reduce_sum(w * flag)),
        kd.Session(device="numpy"),
    )
    session.run(step, {flag: 1})
    before = w.numpy()
    session.run(step, {flag: 0})
    assert w.numpy() < before


@both_ways
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("bad", "copies"), [(-1, 1), (ROWS, 1), (-1, 2)])
def test_an_id_out_of_range_is_an_error_that_changes_nothing(
    bad, copies, size, partitioned, device
):
    def loss(layer, ids):
        # Its update needs no look-up, and must refuse the id all the same.
        bags = kd.reduce_sum(layer(kd.concat([ids] * copies, 1)), 1)
        return kd.reduce_sum(bags * kd.cast(ids[:, :3], bags.dtype))

    def program():
        problem = Problem(SGD(0.1), loss, partitioned)
        session, (ids,) = kd.Session(device=device), batches(1)
        session.run(problem.step, {problem.ids: ids})
        before, wrong = problem.state(), ids.copy()
        wrong[-1, 2] = bad
        for fetch in problem.step:
            with pytest.raises(OutOfRangeError, match=rf"\.py:\d+\): index {bad} is out of range"):
                session.run(fetch, {problem.ids: wrong})
        assert_identical(problem.state(), before)
        session.run(problem.step, {problem.ids: ids})

    run_on_threads(program, size)


@both_ways
def test_a_gradient_that_is_not_finite_in_one_row_changes_nothing(partitioned, device):
    def program():
        problem = Problem(
            SGD(0.1), lambda layer, ids: kd.reduce_sum(kd.sqrt(kd.abs(layer(ids)))), partitioned
        )
        table = problem.layer.get_weights()[0]
        table[ROWS - 1] = 0
        problem.layer.set_weights([table])
        step = [problem.step[0], require_finite(problem.loss, [problem.pairs[0][0]])]
        session, (ids,) = kd.Session(device=device), batches(1)
        session.run(step, {problem.ids: ids})
        before, ids[-1, 0] = problem.state(), ROWS - 1
        with pytest.raises(NonFiniteError, match="gradient"):
            session.run(step, {problem.ids: ids})
        assert_identical(problem.state(), before)

    run_on_threads(program, 3)
