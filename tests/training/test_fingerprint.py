import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32(7)


def of(*arrays):
    return kd.fingerprint(kd.Variable(array) for array in arrays)


def test_the_default_is_the_graphs_variables_and_names_do_not_count():
    kd.Variable(A, name="first"), kd.Variable(B, trainable=False)
    assert re.fullmatch("[0-9a-f]{16}", found := kd.fingerprint())
    assert found == of(A, B)


def test_each_bit_the_shape_the_type_and_the_order_count():
    last_bit, negative_zero = A.copy(), A.copy()
    last_bit[1, 2], negative_zero[0, 0] = np.nextafter(A[1, 2], np.float32(9)), -0.0
    firsts = [A, last_bit, negative_zero, A.reshape(3, 2), A.view(np.int32), A[:0]]
    assert len({of(B, A), *(of(first, B) for first in firsts)}) == 7


def test_all_nans_are_alike():
    nan = np.float32([np.nan, 1])
    assert of(nan) == of(np.copysign(nan, np.float32([-1, 1])))


def test_a_partitioned_table_counts_whole():
    def program():
        ids = kd.placeholder("int64", [None])
        table = kd.layers.Embedding(11, 2, partitioned=True)
        train = kd.optimizers.SGD(0.5).minimize(kd.reduce_sum(table(ids)))
        kd.Session(device="numpy").run(train, {ids: np.arange(6)})
        return kd.fingerprint(table.weights), of(table.weights[0].numpy())

    ((expected, _),) = run_on_threads(program, 1)
    assert run_on_threads(program, 3) == [(expected, expected)] * 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "no variables"),
        (lambda: kd.Variable(A), "list of variables"),
        (lambda: kd.Sequential([]), "model.weights"),
        (lambda: [A], "got a ndarray"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ArgumentError, match=message):
        kd.fingerprint(make())
