import copy
import io
import pickle
from collections import deque

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.data import ArrayDataset, DataLoader
from tests.support.ranks import assert_close

X, Y = np.arange(24, dtype=np.float32).reshape(6, 4), np.array([2, 0, 1, 1, 0, 2])
ROWS = [4, 1, 5]


@pytest.fixture(params=["arrays", "examples"])
def batch(request):
    dataset = ArrayDataset(X, Y) if request.param == "arrays" else list(zip(X, Y, strict=True))
    return next(iter(DataLoader(dataset, batch_sampler=[ROWS])))


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


USES = {
    "operators": lambda x, y: (x / 255, 1 - x, -x, x**2, x @ x.T, y % 2, y == 0, X[:3] > x),
    "methods": lambda x, y: (x.reshape(3, 2, 2), x.astype(int), x.mean(0), x.T, x.size, y.tolist()),
    "indexing": lambda x, y: (x[0], x[:, ::2], x[y], x[y == 0], np.eye(3)[y], y[-1]),
    "functions": lambda x, y: (np.concatenate([x, x]), np.where(x > 9, x, 0), np.bincount(y)),
    "other sequences": lambda x, y: np.concatenate(deque([x, x])),
    "ufuncs": lambda x, y: (np.add.reduce(x), np.exp(x), np.multiply(x, 2, out=x), x),
    "functions that write": lambda x, y: (np.copyto(x, 1), np.putmask(y, y > 0, 7), x, y),
    "iteration": lambda x, y: (list(x), list(reversed(y)), sum(y), 17 in x, 0 in x),
    "text": lambda x, y: (str(x), repr(x), f"{y}"),
    "copies": lambda x, y: (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))),
    "files": lambda x, y: saved(x),
    "dlpack": lambda x, y: np.from_dlpack(x),
}


@pytest.mark.parametrize("use", USES)
def test_any_other_use_gives_what_the_array_would(batch, use):
    assert_close(USES[use](*batch), USES[use](X[ROWS], Y[ROWS]))


def test_length_shape_and_type_do_not_load_it(batch):
    xs, _ = batch
    assert (len(xs), xs.shape, xs.ndim, xs.dtype) == (3, (3, 4), 2, np.float32)
    assert (np.shape(xs), np.ndim(xs)) == ((3, 4), 2)
    assert not xs.is_loaded


def test_writes_are_fed_and_leave_the_data_set_alone(batch):
    xs, _ = batch
    xs[0] = -1
    np.array(xs)[1] = -2
    x = kd.placeholder("float32", [None, 4])
    fed = kd.Session(device="numpy").run(x + 0, {x: xs})
    assert fed[:, 0].tolist() == [-1, 4, 20]
    assert X.min() == 0


def test_an_operator_with_a_tensor_builds_a_node(batch):
    xs, _ = batch
    assert_close(kd.Session(device="numpy").run(xs * kd.constant(2.0)), X[ROWS] * 2)
