"""HDF5, NetCDF and Zarr arrays: the same results as from memory, and no row read unasked."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import ArrayDataset, DataLoader, stored
from kelpdist.errors import DataError, DTypeError
from tests.support.array_files import LIBRARIES, opened, write
from tests.support.ranks import assert_identical

X = np.random.default_rng(0).normal(size=(40, 3, 2)).astype("float32")
Y = np.arange(40) % 3

pytestmark = pytest.mark.usefixtures("lazily")


@pytest.fixture
def lazily(monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_TO_HOLD", 0)


@pytest.fixture(params=LIBRARIES)
def path(request, tmp_path):
    return tmp_path / f"data{request.param}"


@pytest.fixture
def reads(monkeypatch):
    """The rows of ``x`` that each call took from its file."""
    calls, in_order = [], stored._Stored._in_order

    def recording(self, rows):
        calls.extend([rows.tolist()] * (self._name == "x"))
        return in_order(self, rows)

    monkeypatch.setattr(stored._Stored, "_in_order", recording)
    return calls


def work(x, y):
    kd.set_seed(0)
    model = kd.Sequential([kd.layers.Flatten(), kd.layers.Dense(3)])
    model.compile("sgd", kd.losses.SparseCategoricalCrossentropy(from_logits=True), device="numpy")
    logs = model.fit(x, y, 8, 2, 0, validation_split=0.2, class_weight={1: 3}).history
    return logs, model.evaluate(x, y, 8), model.predict(x, 8)


def test_fit_evaluate_and_predict_read_a_rank_s_rows_of_a_batch(path, reads):
    with opened(write(path, x=X, y=Y)) as file:
        got = run_on_threads(lambda: work(file["x"], file["y"]), 2)
    assert_identical(got, run_on_threads(lambda: work(X, Y), 2))
    assert max(map(len, reads)) == 4


def test_rows_come_in_any_order_also_after_the_file_was_closed(path):
    with opened(write(path, x=X)) as file:
        dataset = ArrayDataset(file["x"])
        windows = kd.data.timeseries_dataset_from_array(file["x"], None, 3, 2, start_index=1)
    batches = [[7, 2, 3, 7, 39, 0], [4, 5], [9]]
    for workers in 0, 2:
        loader = DataLoader(dataset, batch_sampler=batches, num_workers=workers)
        for (xs,), rows in zip(loader, batches, strict=True):
            assert_array_equal(np.asarray(xs), X[rows], strict=True)
    assert_array_equal(dataset[-1][0], X[-1], strict=True)
    assert_array_equal(next(iter(windows))[0][:2], [X[1:4], X[3:6]])


def test_what_the_file_marks_as_missing_is_refused(path, monkeypatch):
    x = X.copy()
    x[13, 1, 1] = -999
    with opened(write(path, {"x": {"missing_value": -999.0}}, x=x, y=Y)) as file:
        first, second = DataLoader(ArrayDataset(file["x"]), batch_sampler=[[12, 14], [20, 13]])
        assert_array_equal(first[0], X[[12, 14]])
        with pytest.raises(DTypeError, match="Row 13 of the array 'x' has masked entries"):
            np.asarray(second[0])
        if hasattr(file["x"], "__len__"):  # Then it is a data set in itself.
            with pytest.raises(DTypeError, match="Row 13"):
                list(map(np.asarray, DataLoader(file["x"], 8)))
        monkeypatch.undo()  # It is now small enough to be read at once.
        with pytest.raises(DTypeError, match="Row 13"):
            work(file["x"], file["y"])


def test_the_byte_255_is_data(path):
    with opened(write(path, x=np.uint8([[0, 255]]))) as file:
        assert_array_equal(ArrayDataset(file["x"])[0][0], np.uint8([0, 255]), strict=True)


def test_a_file_that_is_gone(tmp_path):
    with opened(path := write(tmp_path / "data.h5", x=X)) as file:
        dataset = ArrayDataset(file["x"])
    path.unlink()
    with pytest.raises(DataError, match="Cannot read the array 'x'"):
        dataset[0]
