"""On `cpu`, neither the ranks and hosts nor the way a table is held changes a bit."""

import math

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import OutOfRangeError
from kelpdist.graph.sum_tree import halves
from tests.compiler.spmd.sparse.models import Problem, batches
from tests.compiler.spmd.sparse.test_training import CASES, with_whole_tables
from tests.support.plans import calls_of, last_plan_of
from tests.support.ranks import assert_identical

# The host of each rank. Where hosts take turns, the ranks' rows are not in the order of the ranks.
LAYOUTS = [(0,), (0, 0), (0, 1, 2), (0, 1, 0, 1, 0), (0, 0, 0, 1, 1, 2, 2, 0)]
QUICK = ("large bags", "global clipnorm")
SLOW = ("adagrad", "lazy adam", "accumulation", "penalty", "tied")


def assert_same_bits(program, expected, layouts=LAYOUTS):
    for hosts in layouts:
        results = run_on_threads(program, len(hosts), machines=hosts)
        assert_identical(results, [expected] * len(hosts))


def check_training(case, layouts):
    optimizer, loss = CASES[case]

    def train(partitioned=False):
        problem = Problem(optimizer(), loss, partitioned, dtype="float32")
        return problem.train("cpu", batches(2, rows=13))

    expected = with_whole_tables(train)
    assert_same_bits(train, expected, layouts)
    assert_same_bits(lambda: train(partitioned=True), expected, layouts)


@pytest.mark.filterwarnings("ignore:.*cannot be split")
@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def test_training(case):
    check_training(case, LAYOUTS[3:4])


@pytest.mark.slow
@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore:.*cannot be split")
@pytest.mark.parametrize("case", CASES)
def test_training_in_each_layout(case):
    check_training(case, LAYOUTS)


def by_the_tree(terms, ids, length, rows):
    if len(rows) > 1:
        first, second = (by_the_tree(terms, ids, length, half) for half in halves(rows))
        return first + second
    table = np.zeros((length, *terms.shape[2:]), terms.dtype)
    np.add.at(table, ids[rows[0]], terms[rows[0]])
    return table


def gradient_program(terms, ids, length, partitioned=False):
    """The gradient goes through the table, so that a partitioned one is added up at its owners."""

    def program():
        layer = kd.layers.Layer()
        table = layer.add_weight([length, *terms.shape[2:]], "zeros", partitioned=partitioned)
        feeds = {kd.placeholder(x.dtype, [None, *x.shape[1:]]): x for x in (terms, ids)}
        fed_terms, fed_ids = feeds
        (gradient,) = kd.gradients(kd.gather(table, fed_ids), [table], fed_terms)
        kd.Session(device="cpu").run(kd.group(kd.assign(table, gradient)), feeds)
        return table.numpy()

    return program


@pytest.mark.parametrize(
    ("length", "partitioned"),
    [(7, False), (500, False), (7, True)],
    ids=["dense", "rows", "owners"],
)
def test_repeated_ids_are_added_by_the_batchs_tree(length, partitioned):
    rng = np.random.default_rng(0)
    ids, terms = rng.integers(6, size=(43, 3)), rng.normal(size=(43, 3, 300)).astype("float32")
    terms[:, :, 0] = -0.0
    expected = by_the_tree(terms, ids, length, range(43))
    assert_same_bits(gradient_program(terms, ids, length, partitioned), expected)


@pytest.mark.parametrize("length", [1, 50], ids=["dense", "rows"])
@pytest.mark.parametrize("rows", [(0, 1), (0, 3)])
def test_a_sum_that_underflows_is_not_minus_zero(length, rows):
    terms = np.zeros((4, 1, 2), "float32")
    terms[rows[0]], terms[rows[1]] = -1.5e-38, 1.4e-38
    program = gradient_program(terms, np.zeros((4, 1), "int64"), length)
    assert_same_bits(program, np.zeros((length, 2), "float32"), LAYOUTS[:2])


def sums_program(values, partitioned, device="cpu"):
    def program():
        layer = kd.layers.Layer(dtype=values.dtype)
        table = layer.add_weight(values.shape, "zeros", partitioned=partitioned)
        table.set_value(values)
        others = kd.reduce_sum(table), kd.reduce_sum(kd.transpose(table)), kd.gather(table, [0])
        return kd.Session(device=device).run([kd.reduce_sum(table, 0), *others])

    return program


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_sums_over_a_table_are_the_same_and_accurate(dtype):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(1001, 4)) * 10.0 ** rng.integers(-4, 4, (1001, 4))).astype(dtype)
    values *= np.array([1, 1e-25, 1e25, 0], dtype)
    (expected,) = run_on_threads(sums_program(values, False), 1)
    exact = np.array([math.fsum(column) for column in values.T])
    np.testing.assert_allclose(expected[0], exact, rtol=np.finfo(dtype).eps)
    assert_same_bits(sums_program(values, True), expected, LAYOUTS[1:4:2])


def test_sums_over_a_table_keep_infinities_and_exact_results(device):
    inf, nan = np.inf, np.nan
    columns = [[1, 2, -3], [3e38, 1, -1e38], [inf, 1, 2], [1, -inf, 2], [inf, -inf, 0], [1, 2, nan]]
    values = np.array(columns, "float32").T
    got, *_ = run_on_threads(sums_program(values, True, device), 2)[0]
    np.testing.assert_allclose(got, [0, 2e38, inf, -inf, nan, nan], rtol=2e-7)


@pytest.mark.parametrize(
    ("optimizer", "is_divided_by_id"),
    [
        (lambda: kd.optimizers.Adagrad(0.1), True),
        pytest.param(lambda: kd.optimizers.SGD(0.1, clipnorm=0.1), False, marks=pytest.mark.slow),
    ],
    ids=["by id", "by place"],
)
def test_a_machines_ranks_share_out_the_rows_of_two_tables(optimizer, is_divided_by_id):
    batch = (5000 ** np.random.default_rng(0).random((90, 16))).astype(np.int64)
    shares = set()

    def program():
        ids, tables = (
            kd.placeholder("int64", [None, 16]),
            [kd.layers.Embedding(5000, 32) for _ in "ab"],
        )
        bags, rows = kd.reduce_sum(tables[0](ids), 1, keepdims=True), tables[1](ids[:, ::-1])
        step, session = optimizer().minimize(kd.reduce_sum(bags * rows)), kd.Session(device="cpu")
        session.run(step, {ids: batch})
        with pytest.raises(OutOfRangeError, match="index 5000"):
            session.run(step, {ids: np.where(batch == batch.max(), 5000, batch)})
        session.run(step, {ids: batch[::-1]})
        shares.update(x.node.attrs["share"] for x in calls_of(last_plan_of(session), "distinct"))
        return [table.get_weights() for table in tables]

    (expected,) = run_on_threads(program, 1)
    assert_same_bits(program, expected, [(0, 0, 0), (0, 1, 0, 1)])
    assert shares - {(0, 1)} == (
        {(0, 3), (1, 3), (2, 3), (0, 2), (1, 2)} if is_divided_by_id else set()
    )
