"""Whatever is computed from a table's gradient, keeping to its rows does not change the result."""

import random

import numpy as np
import pytest

import kelpdist as kd
from tests.compiler.spmd.sparse.test_training import assert_all_match, with_whole_tables

ROWS = 23
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (2 + kd.abs(b)),
    lambda a, b: 0.5 * kd.tanh(a),
    lambda a, b: kd.cos(a),
    lambda a, b: kd.where(a > 0, a, b),
    lambda a, b: kd.add_n([a, b, a]),
    lambda a, b: a / (1 + kd.norm(b)),
    lambda a, b: a * kd.reduce_max(b),
    lambda a, b: a * kd.reduce_sum(b, 0),
    lambda a, b: a * kd.reduce_sum(b, range(1, b.ndim), keepdims=True),
    lambda a, b: a * kd.reduce_max(b, -1, keepdims=True),
    lambda a, b: kd.reshape(kd.reshape(a, [ROWS, -1]) * 2, a.shape),
    lambda a, b: kd.reverse(a, [0]),
]


def program(seed, device):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    shape = choose([(ROWS,), (ROWS, 1), (ROWS, 3), (ROWS, 2, 3)])
    layer, ids = kd.layers.Layer(dtype="float64"), kd.placeholder("int64", [None, 2])
    tables = [layer.add_weight(shape, "random_normal", partitioned=choose([0, 1])) for _ in "ab"]
    lookups = [ids, ids[:, 0], kd.transpose(ids), np.array([3, 3, 0]), np.array(7)]
    looked_up = (kd.gather(table, choose(lookups)) for table in [*tables, choose(tables)])
    gradients = kd.gradients([kd.sin(9 * rows) for rows in looked_up], tables)
    values = list(gradients)
    for _ in range(4):
        values.append(choose(STEPS)(choose(values), choose(values + tables)))
    updates = kd.group([kd.assign(table, table - 0.1 * choose(values)) for table in tables])
    fetches, session = (
        [kd.reduce_sum(choose(values)), choose(values + tables)],
        kd.Session(device=device),
    )
    runs = [
        session.run([updates, fetches[:count]], {ids: rng.integers(ROWS, size=(5, 2))})[1]
        for count in (1, 2)
    ]
    return runs, layer.get_weights()


def check(seed, device, sizes):
    expected = with_whole_tables(lambda: program(seed, "numpy"))
    assert_all_match(lambda: program(seed, device), expected, sizes)


@pytest.mark.filterwarnings("ignore:.*cannot be split")
@pytest.mark.parametrize("seed", range(10))
def test_random_updates(seed):
    check(seed, "numpy", [1, 2 + seed % 3])


@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore:.*cannot be split")
def test_random_updates_on_each_device(device):
    for seed in range(10, 30):
        check(seed, device, [1, 2 + seed % 4])
