"""What a step allocates, touches and sends, read off its plan."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.compiler.plan import Call, RowMap
from kelpdist.ops.guards import require_finite
from kelpdist.optimizers import SGD, Adagrad, Adam, RMSprop
from tests.compiler.spmd.sparse import models
from tests.compiler.spmd.sparse.models import WIDTH, Problem, batches
from tests.support.plans import collectives_of, plan_of

LARGE = 1_000_000
ROW_WISE = {
    "sgd": (lambda: SGD(), models.bag),
    "schedule": (lambda: SGD(lambda step: 1 / kd.cast(step + 1, "float32")), models.bag),
    "adagrad": (lambda: Adagrad(), models.twice),
    "lazy adam": (lambda: Adam(lazy=True, amsgrad=True, weight_decay=0.1), models.bag),
    "lazy rmsprop": (lambda: RMSprop(momentum=0.5, lazy=True), models.bag),
    "clipvalue": (lambda: SGD(clipvalue=1), models.bag),
    "clipnorm": (lambda: Adagrad(clipnorm=1), models.bag),
    "global clipnorm": (lambda: Adam(lazy=True, global_clipnorm=1), models.sampled),
}


def plan_for(problem, size, alike=True, rows=7):
    guard = require_finite(problem.loss, [gradient for gradient, _ in problem.pairs])
    return plan_of([*problem.step, guard], {problem.ids: batches(1, rows)[0]}, 0, size, alike)


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(("size", "alike"), [(1, True), (3, True), (3, False)])
@pytest.mark.parametrize("case", ROW_WISE)
def test_nothing_is_as_large_as_the_table(case, size, alike, partitioned):
    optimizer, loss = ROW_WISE[case]
    plan = plan_for(Problem(optimizer(), loss, partitioned, LARGE), size, alike)
    assert plan.arena_bytes < 50_000
    for step in plan.steps:
        if any(view.size > 10_000 for view in (*step.inputs, *step.outputs)):
            looks_up = isinstance(step, Call) and step.node.primitive.name in (
                "gather",
                "take_rows",
            )
            assert looks_up or isinstance(step, RowMap)
    assert any(isinstance(step, RowMap) for step in plan.phases[-1].steps)


@pytest.mark.parametrize("partitioned", [False, True])
def test_exact_adam_moves_every_row_but_sends_only_some(partitioned):
    plan = plan_for(Problem(Adam(), partitioned=partitioned, rows=LARGE), 2)
    assert not any(isinstance(step, RowMap) for step in plan.steps)
    assert all(each.message.size < 10_000 for phase in plan.phases for each in phase.collectives)


def test_the_plan_sends_whichever_is_fewer_bytes():
    # With 32 bytes for a row and its id, 152 of them outweigh the 101 rows that go round twice.
    assert "all_to_all" in collectives_of(plan_for(Problem(SGD()), 2, rows=37))
    assert collectives_of(plan_for(Problem(SGD()), 2, rows=38)) == ["all_reduce"]


def test_the_look_ups_of_a_tied_table_still_travel_as_rows():
    plan = plan_for(Problem(SGD(), models.tied, rows=1000), 2)
    assert collectives_of(plan) == ["all_reduce", "all_to_all"]
    assert sum(x.size for each in plan.collectives for x in each.parts) < 1.1 * 1000 * WIDTH


def bytes_of_a_step(ids, size, partitioned=False, loss=models.bag):
    def program():
        problem, session = Problem(SGD(), loss, partitioned, 5000), kd.Session(device="numpy")
        session.run(problem.step, {problem.ids: ids})
        before = kd.comm.world().meter.bytes_sent
        session.run(problem.step, {problem.ids: ids})
        return kd.comm.world().meter.bytes_sent - before

    return run_on_threads(program, size)


def test_a_repeated_id_travels_once():
    different, same = np.arange(400).reshape(100, 4), np.zeros((100, 4), np.int64)
    saved = np.subtract(bytes_of_a_step(different, 2), bytes_of_a_step(same, 2))
    assert saved.tolist() == [199 * (8 * WIDTH + 8)] * 2


def test_a_large_bag_travels_as_its_ids_and_one_row():
    ids = np.arange(768).reshape(192, 4)
    few, many = (bytes_of_a_step(ids[:rows], 2, loss=models.large_bag)[0] for rows in (64, 192))
    assert many - few == 64 * (8 * WIDTH + 8 * 8)


def test_several_large_bags_travel_as_one_row_each():
    def loss(layer, ids):
        return models.large_bag(layer, ids) + models.large_bag(layer, ids + 1)

    ids = np.arange(768).reshape(192, 4)
    few, many = (bytes_of_a_step(ids[:rows], 2, loss=loss)[0] for rows in (64, 192))
    assert many - few == 2 * 64 * (8 * WIDTH + 8 * 8)


def test_a_ranks_bytes_hardly_grow_with_the_ranks():
    def most(size):
        ids = np.random.default_rng(0).permutation(5000)[: 400 * size].reshape(-1, 4)
        return max(bytes_of_a_step(ids, size, partitioned=True))

    assert most(8) < 2 * most(2)
